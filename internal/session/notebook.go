package session

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/kernelboxd/kernelboxd/internal/store"
	"github.com/kernelboxd/kernelboxd/jupyterproto"
	"github.com/kernelboxd/kernelboxd/kernel"
)

const (
	maxViewers = 32
	// maxAwaited bounds the requests of one notebook that still await a reply.
	maxAwaited = 4096
)

// ErrTooManyViewers means that a session has all the notebooks it may have.
var ErrTooManyViewers = fmt.Errorf("%w: it has %d notebook connections", ErrQueueFull, maxViewers)

// Viewer is told what the kernel says. Its functions run under the session's
// lock, so they must neither block nor call back.
type Viewer struct {
	// OnMessage gets every iopub message, and the replies to this viewer's requests.
	OnMessage func(jupyterproto.Channel, *jupyterproto.Message)
	// OnKernelLost is called when the kernel has died, and OnKernelReady when there is one again.
	OnKernelLost, OnKernelReady func()
	// OnDeleted is the last call.
	OnDeleted func()
}

// Notebook is a Jupyter client's share of a session's kernel.
type Notebook struct {
	handle  Handle
	viewer  Viewer
	awaited map[string]struct{} // ids of its requests; guarded by the session's mu
}

// Watch adds a viewer to a session that exists. It does not renew the session.
// The notebook outlives the handle, and must be closed.
func (h *Handle) Watch(viewer Viewer) (*Notebook, error) {
	s := h.session
	s.mu.Lock()
	defer s.mu.Unlock()
	if !exists(&s.record) {
		return nil, ErrNotFound
	}
	if len(s.viewers) >= maxViewers {
		return nil, ErrTooManyViewers
	}
	if s.viewers == nil {
		s.viewers = map[*Notebook]struct{}{}
	}
	n := &Notebook{handle: *h, viewer: viewer, awaited: map[string]struct{}{}}
	s.viewers[n] = struct{}{}
	s.manager.mu.Lock()
	s.pins++
	s.manager.mu.Unlock()
	return n, nil
}

// Close ends the viewing, and does nothing to the session.
func (n *Notebook) Close() {
	s := n.handle.session
	s.mu.Lock()
	delete(s.viewers, n)
	s.mu.Unlock()
	n.handle.Close()
}

// Done is closed when this replica has let go of the session.
func (n *Notebook) Done() <-chan struct{} { return n.handle.session.ctx.Done() }

// Execute runs an execute_request in its turn among the session's cells. The
// kernel's own messages go to the viewers. answered is false if the kernel's
// reply was not among them, so that the caller must make one up from the result.
func (n *Notebook) Execute(ctx context.Context, request *jupyterproto.Message) (reply *Reply, answered bool, err error) {
	h, s := &n.handle, n.handle.session
	var content jupyterproto.ExecuteRequest
	if err := json.Unmarshal(request.Content, &content); err != nil {
		return nil, false, invalid("execute_request", "has content that cannot be read: %v", err)
	}
	c := newCell(store.Running{ExecutionID: request.ID, Fingerprint: rand.Text(), Timeout: s.manager.config.MaxTimeout}, sourceNotebook, Python, content.Code)
	c.request = func(k *kernel.Kernel) (*jupyterproto.Message, error) {
		if content.AllowStdin {
			if err := k.Open(s.ctx, jupyterproto.Stdin); err != nil {
				return nil, err
			}
		}
		return withTimeout(request, c)
	}
	j := s.newJob(func(j *job) error { return h.run(j, c, Options{}) })
	j.fingerprint = c.Fingerprint

	s.mu.Lock()
	s.resumeLocked()
	if err = n.expectLocked(request); err == nil {
		err = s.enqueueLocked(j, false)
	}
	s.mu.Unlock()
	if err == nil {
		err = s.await(ctx, j)
	}
	s.mu.Lock()
	_, unanswered := n.awaited[request.ID]
	delete(n.awaited, request.ID)
	s.mu.Unlock()
	if err != nil {
		return nil, false, err
	}
	return j.reply, !unanswered, nil
}

// withTimeout gives the guest the cell's deadline. It also turns stop_on_error
// off, or a notebook's failure would abort the agent's next cell.
func withTimeout(request *jupyterproto.Message, c *cell) (*jupyterproto.Message, error) {
	metadata, content := map[string]json.RawMessage{}, map[string]json.RawMessage{}
	if err := errors.Join(json.Unmarshal(request.Metadata, &metadata), json.Unmarshal(request.Content, &content)); err != nil {
		return nil, err
	}
	metadata["kernelbox"] = mustMarshal(cellMetadata{Timeout: c.Timeout.Seconds()})
	content["stop_on_error"] = mustMarshal(false)
	changed := *request
	changed.Metadata, changed.Content = mustMarshal(metadata), mustMarshal(content)
	return &changed, nil
}

// Send passes on a message that is not a cell. It does not wait in the queue,
// unless there is no kernel yet.
func (n *Notebook) Send(ctx context.Context, channel jupyterproto.Channel, msg *jupyterproto.Message) error {
	h, s := &n.handle, n.handle.session
	defer s.use()()
	var k *kernel.Kernel
	s.mu.Lock()
	box := s.box
	s.mu.Unlock()
	if box != nil {
		k = box.liveKernel()
	}
	if k == nil {
		found := make(chan *kernel.Kernel, 1)
		err := s.inTurn(ctx, func(ctx context.Context) error {
			_, k, err := h.kernel(ctx, Options{})
			found <- k
			return err
		})
		if err != nil {
			return err
		}
		k = <-found
	}
	// Not ctx: half a message would cost everyone the connection.
	sendCtx, cancel := context.WithTimeout(s.ctx, answerTimeout)
	defer cancel()
	if err := k.Open(sendCtx, channel); err != nil {
		return sandboxError("reach its kernel", err)
	}
	s.mu.Lock()
	err := n.expectLocked(msg)
	s.mu.Unlock()
	if err != nil {
		return err
	}
	if err := k.Send(sendCtx, channel, msg); err != nil {
		return sandboxError("reach its kernel", err)
	}
	return nil
}

func (n *Notebook) expectLocked(msg *jupyterproto.Message) error {
	if _, watching := n.handle.session.viewers[n]; !watching {
		return ErrNotFound
	}
	if len(n.awaited) >= maxAwaited {
		return fmt.Errorf("%w: %d requests of this notebook have no reply yet", ErrQueueFull, maxAwaited)
	}
	if strings.HasSuffix(msg.Type, "_request") {
		n.awaited[msg.ID] = struct{}{}
	}
	return nil
}

func (n *Notebook) routeLocked(channel jupyterproto.Channel, msg *jupyterproto.Message) {
	if channel != jupyterproto.IOPub {
		if _, ours := n.awaited[msg.ParentID]; !ours {
			return
		}
		if channel != jupyterproto.Stdin {
			delete(n.awaited, msg.ParentID)
		}
	}
	n.viewer.OnMessage(channel, msg)
}

func (s *session) announceDeathLocked() {
	for n := range s.viewers {
		n.viewer.OnKernelLost()
	}
}

func (s *session) announceKernel() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for n := range s.viewers {
		n.viewer.OnKernelReady()
	}
}

func (s *session) closeViewersLocked() {
	for n := range s.viewers {
		n.viewer.OnDeleted()
	}
	clear(s.viewers)
}
