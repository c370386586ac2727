package jupyter

import (
	"context"
	"sync"
	"time"

	"github.com/gorilla/websocket"

	"github.com/kernelboxd/kernelboxd/internal/session"
	"github.com/kernelboxd/kernelboxd/jupyterproto"
)

// lingerTime is how long a client with no socket and no cell is waited for.
const lingerTime = 5 * time.Minute

// client is one Jupyter session's use of a kernel, over any number of sockets in turn.
type client struct {
	kernel       kernelRef
	sessionID    string // without one, it cannot come back
	admitCell    func(code string) error
	explain      func(error) string
	outbox       *outbox
	ctx          context.Context // ends with the client
	cancel       context.CancelFunc
	urgent       chan *request // control and stdin, which never wait for a cell
	queueChanged signal
	left         signal        // a socket has ended
	done         chan struct{} // closed when it has let go of the session

	mu          sync.Mutex // guards the rest; taken under the session's lock, so never held during a call to it
	socket      *socket
	served      bool // it has had a socket
	absentSince time.Time
	queue       queue
	cell        *cell               // the one that the session has
	awaited     map[string]*request // other requests that the kernel has, by msg_id
	lastHeard   *jupyterproto.Message
	restart     restart
}

// restart is how far a client has been led from one kernel to the next.
type restart struct {
	expected bool // the client has asked for one
	underWay bool
	untold   []*jupyterproto.Message // statuses that wait for the end of its cell
}

func newClient(kernel kernelRef, sessionID string, admitCell func(string) error, explain func(error) string) *client {
	c := &client{
		kernel:       kernel,
		sessionID:    sessionID,
		admitCell:    admitCell,
		explain:      explain,
		outbox:       newOutbox(),
		urgent:       make(chan *request, maxUrgent),
		queueChanged: newSignal(),
		left:         newSignal(),
		done:         make(chan struct{}),
		absentSince:  time.Now(),
		awaited:      map[string]*request{},
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	return c
}

// run serves the client until it has ended, its cell is over and its socket is closed.
func (c *client) run(closing context.Context, notebook *session.Notebook) {
	defer notebook.Close()
	var workers sync.WaitGroup
	workers.Go(func() { c.serveQueue(notebook) })
	workers.Go(func() { c.serveUrgent(notebook) })
	linger := time.NewTicker(lingerTime)
	defer linger.Stop()
	for c.ctx.Err() == nil {
		select {
		case <-closing.Done():
			c.end(websocket.CloseServiceRestart, "The daemon is shutting down; the session is kept.")
		case <-notebook.Done():
			c.end(websocket.CloseServiceRestart, "This daemon no longer serves the session; connect again.")
		case <-c.left:
			linger.Reset(lingerTime)
			if c.sessionID == "" {
				c.endIfAbandoned()
			}
		case <-linger.C:
			c.endIfAbandoned()
		case <-c.ctx.Done():
		}
	}
	workers.Wait()
	for c.connected() {
		<-c.left
	}
}

// serve makes s the client's socket, and returns when it has ended.
func (c *client) serve(s *socket, kernelIdle bool) {
	c.mu.Lock()
	previous := c.socket
	if c.served && kernelIdle && c.cell == nil {
		// JupyterLab forgets the status when it connects again, and a sleeping session would send none.
		c.outbox.add(jupyterproto.IOPub, c.statusLocked(nil, stateIdle))
	}
	c.socket, c.served = s, true
	if c.ctx.Err() != nil {
		s.closeWithin(closeGrace)
	}
	c.mu.Unlock()
	if previous != nil {
		previous.stop(websocket.CloseNormalClosure, "Another connection has taken over this session_id.")
		previous.closeWithin(takeoverGrace)
		<-previous.done
	}
	c.outbox.rewind()
	s.run(c.outbox, c.accept)

	c.mu.Lock()
	if c.socket == s {
		c.socket, c.absentSince = nil, time.Now()
	}
	c.mu.Unlock()
	c.left.raise()
}

func (c *client) connected() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.socket != nil
}

func (c *client) idleAndAbsentSince() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.socket != nil || c.cell != nil || len(c.queue.requests) > 0 {
		return time.Time{}
	}
	return c.absentSince
}

func (c *client) endIfAbandoned() {
	c.mu.Lock()
	defer c.mu.Unlock()
	idle := c.cell == nil && len(c.queue.requests) == 0
	if c.socket == nil && (idle || c.cell != nil && c.cell.prompting) {
		c.endLocked(websocket.CloseTryAgainLater, "The client was away for too long.", false)
	}
}

// end closes the socket with a code that says whether to connect again.
func (c *client) end(code int, reason string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.endLocked(code, reason, false)
}

// dismiss ends a client for which there is no longer a kernel.
func (c *client) dismiss(reason string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.endLocked(websocket.CloseNormalClosure, reason, true)
}

// endLocked answers whatever the client is waiting for. Its cell goes on, unless
// that needs an answer from it.
func (c *client) endLocked(code int, reason string, dead bool) {
	if c.ctx.Err() != nil {
		return
	}
	c.cancel()
	if c.cell != nil {
		c.failLocked(c.cell.request, errorAborted, reason)
		if c.cell.prompting {
			c.cell.interrupt()
		}
	}
	c.dropAwaitedLocked(reason)
	c.dropQueueLocked(reason)
	if dead {
		c.outbox.add(jupyterproto.IOPub, c.statusLocked(nil, stateDead))
	}
	c.outbox.close(farewell{code, reason})
	if c.socket != nil {
		c.socket.closeWithin(closeGrace)
	}
}

func (c *client) dropAwaitedLocked(cause string) {
	for _, r := range c.awaited {
		c.refuseLocked(r, cause)
	}
	clear(c.awaited)
}

func (c *client) dropQueueLocked(cause string) {
	for len(c.queue.requests) > 0 {
		if r := c.queue.pop(); r.cell != nil {
			c.abortLocked(r)
		} else {
			c.refuseLocked(r, cause)
		}
	}
}

func (c *client) expectRestart(expected bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.restart.expected = expected
}

func (c *client) viewer() session.Viewer {
	return session.Viewer{
		OnMessage:      c.onMessage,
		OnReply:        c.onMessage,
		OnKernelLost:   c.onKernelLost,
		OnKernelReady:  c.onKernelReady,
		OnDisconnected: c.onDisconnected,
		OnDeleted:      func() { c.dismiss("The session was deleted.") },
	}
}

// onMessage passes on all that is published, and the replies that are this client's.
func (c *client) onMessage(channel jupyterproto.Channel, msg *jupyterproto.Message) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastHeard = &jupyterproto.Message{Header: msg.Header}
	switch r := c.awaited[msg.ParentID]; {
	case c.cell != nil && c.cell.request.isParentOf(msg):
		c.followCellLocked(channel, msg)
	case channel == jupyterproto.IOPub:
		c.outbox.add(channel, msg)
	case r != nil && r.isParentOf(msg):
		delete(c.awaited, r.ID)
		c.outbox.add(channel, msg)
	}
}

func (c *client) onDisconnected() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dropAwaitedLocked("The connection to the kernel broke before it answered.")
}

// onKernelLost gives up what was meant for the old kernel, as Jupyter Server does.
func (c *client) onKernelLost() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dropAwaitedLocked(causeLost)
	if c.cell != nil {
		c.cell.kernelLost = true // its queue goes when it has ended
	} else {
		c.dropQueueLocked(causeLost)
	}
	// JupyterLab takes this status for a crash, and says so in a dialog, unless a request caused it.
	var parent *jupyterproto.Message
	if c.restart.expected {
		parent = makeUp(c.lastHeard, nil, "shutdown_request", nil)
	}
	c.restart.underWay = true
	c.announceLocked(c.statusLocked(parent, stateRestarting))
}

func (c *client) onKernelReady() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.restart.underWay {
		c.restart.underWay = false
		c.announceLocked(c.statusLocked(nil, stateStarting))
		c.announceLocked(c.statusLocked(nil, stateIdle))
	}
}

// announceLocked lets the error of a cell that lost its kernel go first, since a
// client forgets its requests when it hears of a restart.
func (c *client) announceLocked(status *jupyterproto.Message) {
	if c.cell != nil && c.cell.kernelLost {
		c.restart.untold = append(c.restart.untold, status)
		return
	}
	c.outbox.add(jupyterproto.IOPub, status)
}

// signal wakes one waiter, now or when it next waits.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}
