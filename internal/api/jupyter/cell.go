package jupyter

import (
	"context"
	"errors"
	"strings"

	"github.com/kernelboxd/kernelboxd/internal/session"
	"github.com/kernelboxd/kernelboxd/jupyterproto"
)

// cell is an execute_request that has left its client's queue. It does not end
// with its client. Its fields are guarded by the client's mu.
type cell struct {
	request   *request
	ctx       context.Context
	interrupt context.CancelFunc

	started    bool
	prompting  bool // it waits for an input_reply
	kernelLost bool
	// These are held back until the session has judged the cell: there may be more
	// to say, and what is sent in answer to a failure must not be aborted for it.
	reply, idle *jupyterproto.Message
}

func newCell(r *request) *cell {
	ctx, cancel := context.WithCancel(context.Background())
	return &cell{request: r, ctx: ctx, interrupt: cancel}
}

func (c *client) runCell(notebook *session.Notebook, cell *cell) {
	defer cell.interrupt()
	var outcome *session.Reply
	err := c.admitCell(cell.request.cell.Content.Code)
	if err == nil {
		outcome, err = notebook.Execute(cell.ctx, *cell.request.cell)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	c.cell = nil
	if c.ctx.Err() != nil {
		return
	}
	c.endCellLocked(cell, outcome, err)
	if sent := &cell.request.cell.Content; (err != nil || outcome.Status != session.StatusOK) && sent.StopOnError && !sent.Silent {
		for _, r := range c.queue.requests {
			r.aborted = true
		}
	}
	if cell.kernelLost {
		c.dropQueueLocked(causeLost)
	}
	for _, status := range c.restart.untold {
		c.outbox.add(jupyterproto.IOPub, status)
	}
	c.restart.untold = nil
	c.queueChanged.raise()
}

func (c *client) followCellLocked(channel jupyterproto.Channel, msg *jupyterproto.Message) {
	cell := c.cell
	if !cell.started {
		cell.started = true
		c.queueChanged.raise()
	}
	switch {
	case channel == jupyterproto.Shell:
		cell.reply = msg
		return
	case channel == jupyterproto.IOPub && stateIn(msg) == stateIdle:
		cell.idle = msg
		return
	case channel == jupyterproto.Stdin && c.ctx.Err() != nil:
		cell.interrupt() // nobody is left to answer
	case channel == jupyterproto.Stdin:
		cell.prompting = true
	}
	c.outbox.add(channel, msg)
}

// takePrompt reports whether the kernel is asking this client for input, and not another.
func (c *client) takePrompt() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.cell == nil || !c.cell.prompting {
		return false
	}
	c.cell.prompting = false
	return true
}

// endCellLocked sends the cell's reply and idle status, and makes up what the kernel did not send.
func (c *client) endCellLocked(cell *cell, outcome *session.Reply, err error) {
	r := cell.request
	switch lost, wasLost := errors.AsType[*session.KernelLostError](err); {
	case wasLost:
		c.failLocked(r, errorAborted, lost.Cause+" The code did not run.")
	case err != nil:
		c.failLocked(r, errorAborted, c.explain(err)+" The code did not run.")
	case cell.reply != nil:
		if outcome.Status == session.StatusTimeout || outcome.Error != nil && outcome.Error.Name == errorDisk {
			c.warnLocked(r, outcome.Error.Value) // to the kernel it was an interrupt like any other
		}
		if cell.idle == nil {
			cell.idle = c.statusLocked(r.Message, stateIdle)
		}
		c.outbox.add(jupyterproto.Shell, cell.reply)
		c.outbox.add(jupyterproto.IOPub, cell.idle)
	case outcome.Error != nil:
		c.failLocked(r, outcome.Error.Name, outcome.Error.Value, strings.FieldsFunc(outcome.Error.Traceback, func(r rune) bool { return r == '\n' })...)
	default:
		c.warnLocked(r, "The connection to the sandbox broke during the cell, so output may be missing here. The session's history has it.")
		c.finishLocked(r, content{"status": "ok", "execution_count": nil, "user_expressions": content{}, "payload": []content{}})
	}
}
