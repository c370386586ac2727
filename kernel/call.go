package kernel

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"

	"github.com/kernelboxd/kernelboxd/jupyterproto"
)

// Call is a shell request in flight. It is complete once both its reply and its
// idle status have arrived, which they do in either order.
type Call struct {
	kernel  *Kernel
	id      string
	replied chan struct{}
	done    chan struct{}

	mu       sync.Mutex // held while onOutput runs, so that Close can wait for it
	onOutput func(*jupyterproto.Message)
	reply    *jupyterproto.Message
	idle     bool
}

// Start sends a request on the shell channel. If onOutput is set, it gets the
// request's iopub messages other than status, in order, and must not block.
// The caller must close the call.
func (k *Kernel) Start(ctx context.Context, request *jupyterproto.Message, onOutput func(*jupyterproto.Message)) (*Call, error) {
	call := &Call{
		kernel:   k,
		id:       request.ID,
		replied:  make(chan struct{}),
		done:     make(chan struct{}),
		onOutput: onOutput,
	}
	k.mu.Lock()
	_, taken := k.calls[call.id]
	if !taken {
		k.calls[call.id] = call
	}
	k.mu.Unlock()
	if taken {
		return nil, fmt.Errorf("a request with the id %q is already in flight", call.id)
	}
	if err := k.Send(ctx, jupyterproto.Shell, request); err != nil {
		call.Close()
		return nil, err
	}
	return call, nil
}

// Wait returns the reply once the call is complete.
func (c *Call) Wait(ctx context.Context) (*jupyterproto.Message, error) {
	err := c.kernel.await(ctx, c.done)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.idle && c.reply != nil {
		return c.reply, nil
	}
	return nil, err
}

// Close stops following the request, and does not stop the kernel's work on it.
// No output is delivered after it returns.
func (c *Call) Close() {
	c.kernel.mu.Lock()
	if c.kernel.calls[c.id] == c {
		delete(c.kernel.calls, c.id)
	}
	c.kernel.mu.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.onOutput = nil
}

// expects reports whether a message on the channel can still be part of the
// call. Output after idle is from background work that the request began.
func (c *Call) expects(channel jupyterproto.Channel) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return channel == jupyterproto.IOPub && !c.idle || channel == jupyterproto.Shell && c.reply == nil
}

func (c *Call) deliver(channel jupyterproto.Channel, msg *jupyterproto.Message) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case channel == jupyterproto.Shell:
		c.reply = msg
		close(c.replied)
	case msg.Type == "status":
		var status jupyterproto.Status
		c.idle = json.Unmarshal(msg.Content, &status) == nil && status.ExecutionState == "idle"
	case c.onOutput != nil:
		c.onOutput(msg)
	}
	if c.idle && c.reply != nil {
		close(c.done)
	}
}
