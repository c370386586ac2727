package jupyter

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/kernelboxd/kernelboxd/internal/session"
	"github.com/kernelboxd/kernelboxd/jupyterproto"
)

const (
	maxQueued      = 4096
	maxQueuedBytes = 32 << 20
	maxUrgent      = 8
	maxAwaited     = 1024
)

// queue holds shell messages in their order, which matters between a widget and a cell too.
type queue struct {
	requests []*request
	bytes    int
	// overflowed lasts until the queue is empty, or cells would run with one missing between them.
	overflowed bool
}

func (q *queue) push(r *request) bool {
	size := sizeOf(r.Message)
	q.overflowed = len(q.requests) > 0 && (q.overflowed || len(q.requests) >= maxQueued || q.bytes+size > maxQueuedBytes)
	if !q.overflowed {
		q.requests, q.bytes = append(q.requests, r), q.bytes+size
	}
	return !q.overflowed
}

func (q *queue) pop() *request {
	r := q.requests[0]
	q.requests[0], q.requests = nil, q.requests[1:]
	q.bytes -= sizeOf(r.Message)
	return r
}

// accept never blocks, so that a socket is always read.
func (c *client) accept(r *request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		return
	}
	if r.channel != jupyterproto.Shell || r.Type == "interrupt_request" || r.Type == "shutdown_request" {
		select {
		case c.urgent <- r:
		default:
			c.refuseLocked(r, "Too many control requests are waiting.")
		}
		return
	}
	if c.queue.push(r) {
		c.queueChanged.raise()
	} else {
		c.refuseLocked(r, fmt.Sprintf("This notebook's queue is full (%d requests or %d MiB), so the request was not run.", maxQueued, maxQueuedBytes>>20))
	}
}

func (c *client) serveQueue(notebook *session.Notebook) {
	var cells sync.WaitGroup
	defer cells.Wait()
	for {
		switch r, cell := c.next(); {
		case cell != nil:
			cells.Go(func() { c.runCell(notebook, cell) })
		case r != nil:
			c.passOn(notebook, r)
		default:
			select {
			case <-c.queueChanged:
			case <-c.ctx.Done():
				return
			}
		}
	}
}

// next returns what may go to the session now, if anything. A cell waits for the
// end of the last one. Other messages wait only for its start, since it may be
// awaiting a widget.
func (c *client) next() (*request, *cell) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.queue.requests) > 0 {
		if c.cell != nil && (!c.cell.started || c.queue.requests[0].cell != nil) {
			break
		}
		switch r := c.queue.pop(); {
		case r.cell == nil:
			return r, nil
		case r.aborted:
			c.abortLocked(r)
		default:
			c.cell = newCell(r)
			return nil, c.cell
		}
	}
	return nil, nil
}

func (c *client) serveUrgent(notebook *session.Notebook) {
	for {
		select {
		case r := <-c.urgent:
			c.handleUrgent(notebook, r)
		case <-c.ctx.Done():
			return
		}
	}
}

// handleUrgent keeps interrupts and shutdowns from the kernel. The session must
// know of them, and can stop a kernel that no longer listens.
func (c *client) handleUrgent(notebook *session.Notebook, r *request) {
	switch r.Type {
	case "interrupt_request":
		c.conclude(r, content{"status": "ok"}, notebook.Interrupt(c.ctx))
	case "shutdown_request":
		c.conclude(r, content{"status": "ok", "restart": true}, notebook.Restart(c.ctx))
	case "input_reply":
		if c.takePrompt() {
			r.channel = jupyterproto.Stdin
			c.send(r, notebook.Send)
		}
	case "kernel_info_request":
		r.channel = jupyterproto.Control
		c.send(r, notebook.SendIfAwake)
	default:
		c.unsupported(r)
	}
}

// passOn sends only known kinds of message: the launcher has others, which are the daemon's.
func (c *client) passOn(notebook *session.Notebook, r *request) {
	switch r.Type {
	case "complete_request", "inspect_request", "is_complete_request", "comm_msg":
		c.send(r, notebook.Send)
	case "kernel_info_request", "comm_info_request", "history_request", "comm_open", "comm_close":
		// Clients send these whenever they connect, as they do on hearing that the session has expired.
		c.send(r, notebook.SendIfAwake)
	default:
		c.unsupported(r)
	}
}

func (c *client) send(r *request, send func(context.Context, jupyterproto.Channel, *jupyterproto.Message) error) {
	if !c.await(r) {
		return
	}
	err := send(c.ctx, r.channel, r.Message)
	if err == nil || c.ctx.Err() != nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if r.replyType() != "" && c.awaited[r.ID] == nil {
		return // it was answered when the kernel was lost
	}
	delete(c.awaited, r.ID)
	if errors.Is(err, session.ErrExpired) || errors.Is(err, session.ErrHibernated) {
		c.refuseLocked(r, "The session has no kernel until its next cell.")
	} else {
		c.refuseLocked(r, c.explain(err))
	}
}

// await registers a request before it is sent, or refuses it.
func (c *client) await(r *request) bool {
	if r.replyType() == "" {
		return true
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.awaited) >= maxAwaited {
		c.refuseLocked(r, fmt.Sprintf("%d requests of this notebook have no reply yet.", maxAwaited))
		return false
	}
	c.awaited[r.ID] = &request{Message: &jupyterproto.Message{ID: r.ID, Type: r.Type, Header: r.Header}, channel: r.channel, sender: r.sender}
	return true
}

func (c *client) conclude(r *request, reply content, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.ctx.Err() != nil:
	case err != nil:
		c.refuseLocked(r, c.explain(err))
	default:
		c.answerLocked(r, reply)
	}
}

func (c *client) unsupported(r *request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.refuseLocked(r, fmt.Sprintf("kernelboxd does not support %s on the %s channel.", r.Type, r.channel))
}
