package session

import (
	"context"
	"crypto/rand"
	"fmt"

	"github.com/kernelboxd/kernelboxd/internal/store"
	"github.com/kernelboxd/kernelboxd/jupyterproto"
	"github.com/kernelboxd/kernelboxd/kernel"
)

const maxViewers = 32

// ErrTooManyViewers means that a session has all the notebooks it may have.
var ErrTooManyViewers = fmt.Errorf("%w: it has %d notebook connections", ErrQueueFull, maxViewers)

// KernelLostError means that a cell did not run, since the kernel that it was meant for is gone.
type KernelLostError struct {
	Cause string // a whole sentence
}

func (e *KernelLostError) Error() string { return e.Cause }

// Viewer is told what becomes of a session's kernel. Its functions run under
// the session's lock, so they must neither block nor call back.
type Viewer struct {
	// OnMessage gets every iopub message. OnReply, if set, gets those of the
	// other channels, whoever asked for them.
	OnMessage, OnReply func(jupyterproto.Channel, *jupyterproto.Message)
	// OnKernelLost is called when the kernel has gone. OnKernelReady follows
	// each new connection to a kernel, which need not be a new kernel.
	OnKernelLost, OnKernelReady func()
	// OnDisconnected, if set, says that what was sent by [Notebook.Send] so far will get no reply.
	OnDisconnected func()
	// OnDeleted is the last call.
	OnDeleted func()
}

// Notebook is a Jupyter client's share of a session's kernel.
type Notebook struct {
	handle Handle
	viewer Viewer
	closed chan struct{}

	// Guarded by the session's mu.
	job  *job           // of its latest cell
	lost error          // set if the kernel has gone since that cell was sent
	via  *kernel.Kernel // the connection that it last sent on
	// unfinished is its latest shell message, until the kernel is done with it.
	// endUse is set for as long.
	unfinished string
	endUse     func()
}

// NotebookCell is a client's execute_request.
type NotebookCell struct {
	Request *jupyterproto.Message // of which only the header is sent on
	Content jupyterproto.ExecuteRequest
	CellID  string
}

// Watch adds a viewer to a session that exists. It does not renew the session.
// The notebook outlives the handle. It must be closed once, at the latest once it is
// done: [Manager.Close] waits for that.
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
	closed := make(chan struct{})
	if !s.spawn(func() { <-closed }) {
		return nil, ErrDraining
	}
	if s.viewers == nil {
		s.viewers = map[*Notebook]struct{}{}
	}
	n := &Notebook{handle: *h, viewer: viewer, closed: closed}
	s.viewers[n] = struct{}{}
	return n, nil
}

// Close ends the viewing, and does nothing to the session.
func (n *Notebook) Close() {
	s := n.handle.session
	s.mu.Lock()
	delete(s.viewers, n)
	n.finishLocked()
	s.mu.Unlock()
	close(n.closed)
}

// Done is closed when this replica has let go of the session.
func (n *Notebook) Done() <-chan struct{} { return n.handle.session.ctx.Done() }

// Interrupt stops the running cell, whoever sent it.
func (n *Notebook) Interrupt(ctx context.Context) error {
	_, err := n.handle.Interrupt(ctx, "")
	return err
}

// Restart is [Handle.Restart].
func (n *Notebook) Restart(ctx context.Context) error {
	_, err := n.handle.Restart(ctx)
	return err
}

// Execute runs a cell in its turn among the session's cells, and interrupts it
// if ctx ends. The kernel's own messages go to the viewers. A notebook runs one
// cell at a time.
func (n *Notebook) Execute(ctx context.Context, request NotebookCell) (*Reply, error) {
	h, s := &n.handle, n.handle.session
	running := store.Running{ExecutionID: request.Request.ID, Fingerprint: rand.Text(), Timeout: s.manager.config.MaxTimeout}
	c := newCell(running, sourceNotebook, Python, request.Content.Code)
	j := s.newJob(func(j *job) error { return h.run(j, c, Options{}) })
	j.fingerprint = c.Fingerprint

	s.mu.Lock()
	n.lost = nil
	c.request = func(k *kernel.Kernel) (*jupyterproto.Message, error) {
		if err := n.checkKernel(); err != nil {
			return nil, err
		}
		return s.notebookRequest(k, c, request)
	}
	s.resumeLocked()
	err := n.watchingLocked()
	if err == nil {
		n.job, err = j, s.enqueueLocked(j, false)
	}
	s.mu.Unlock()
	if err != nil {
		j.cancel(err)
		return nil, err
	}
	if err := s.await(ctx, j); err != nil {
		return nil, err
	}
	return j.reply, nil
}

// checkKernel keeps a cell out of a kernel that its author has not heard of yet.
func (n *Notebook) checkKernel() error {
	s := n.handle.session
	s.mu.Lock()
	defer s.mu.Unlock()
	return n.lost
}

// notebookRequest makes the request anew from checked parts. One that the kernel
// could not read would never begin, and would hold the session until its timeout.
func (s *session) notebookRequest(k *kernel.Kernel, c *cell, request NotebookCell) (*jupyterproto.Message, error) {
	if request.Content.AllowStdin {
		ctx, cancel := context.WithTimeout(s.ctx, answerTimeout)
		defer cancel()
		if err := k.Open(ctx, jupyterproto.Stdin); err != nil {
			return nil, sandboxError("reach its kernel", err)
		}
	}
	request.Content.StopOnError = false // or a notebook's failure could abort the agent's next cell
	metadata := struct {
		Launcher cellMetadata `json:"kernelbox"`
		CellID   string       `json:"cellId,omitempty"`
		Nonce    string       `json:"nonce"` // a kernel ignores a message that it has seen before
	}{cellMetadata{Timeout: c.Timeout.Seconds()}, request.CellID, c.Fingerprint}
	return &jupyterproto.Message{
		ID: request.Request.ID, Type: request.Request.Type, Header: request.Request.Header,
		Metadata: mustMarshal(metadata), Content: mustMarshal(request.Content),
	}, nil
}

// watchingLocked keeps a notebook from bringing a deleted session back.
func (n *Notebook) watchingLocked() error {
	if _, watching := n.handle.session.viewers[n]; !watching {
		return ErrNotFound
	}
	return nil
}

func (n *Notebook) routeLocked(channel jupyterproto.Channel, msg *jupyterproto.Message) {
	if n.endUse != nil && msg.ParentID == n.unfinished && msg.Type == "status" {
		decode(msg, func(status jupyterproto.Status) {
			if status.ExecutionState == "idle" {
				n.finishLocked()
			}
		})
	}
	if channel == jupyterproto.IOPub {
		n.viewer.OnMessage(channel, msg)
	} else if n.viewer.OnReply != nil {
		n.viewer.OnReply(channel, msg)
	}
}

func (s *session) announceDeathLocked() {
	lost := &KernelLostError{Cause: "The kernel was replaced."}
	if notice := s.record.Notice; notice != nil && !s.record.Hibernated {
		lost.Cause = notice.Cause
	}
	for n := range s.viewers {
		n.lost = lost
		n.viewer.OnKernelLost()
		s.withdrawLocked(n.job, lost)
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
