package guest

import (
	"context"
	"net"
)

// EnsureKernel returns the running kernel with this id, or starts one with env
// and waits until its sockets are bound. Nothing else ever starts a kernel.
func (c *Client) EnsureKernel(ctx context.Context, id string, env map[string]string) (Kernel, error) {
	reply, err := c.ask(ctx, Request{Op: OpEnsureKernel, Kernel: id, Env: env})
	return reply.Kernel, err
}

// KillKernel returns once the kernel and all that it started are dead. It
// succeeds if there is no such kernel.
func (c *Client) KillKernel(ctx context.Context, id string, reason StopReason) error {
	_, err := c.ask(ctx, Request{Op: OpKillKernel, Kernel: id, Reason: reason})
	return err
}

// DialKernel connects to a kernel's shell, control, stdin, iopub or state socket. ctx
// bounds only the dial.
func (c *Client) DialKernel(ctx context.Context, id, channel string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	call, err := c.begin(ctx, Request{Op: OpDialKernel, Kernel: id, Channel: channel})
	if err != nil {
		return nil, err
	}
	if _, err := call.reply(); err != nil {
		call.end()
		return nil, err
	}
	call.release()
	if err := ctx.Err(); err != nil {
		call.close()
		return nil, err
	}
	return call.stream, nil
}

// StopCell interrupts a cell and kills the processes that it started, and the
// kernel too if the cell has not ended after three seconds. When it returns, no
// more signals will be sent. It waits a few seconds for a cell that has not
// begun, and leaves alone one that has ended.
func (c *Client) StopCell(ctx context.Context, kernelID, cell string, reason StopReason) (Outcome, error) {
	reply, err := c.ask(ctx, Request{Op: OpStopCell, Kernel: kernelID, Cell: cell, Reason: reason})
	return reply.Outcome, err
}

// AwaitCell returns the outcome of a recent cell. Only ctx bounds the wait for
// one that is running.
func (c *Client) AwaitCell(ctx context.Context, kernelID, cell string) (Outcome, error) {
	reply, err := c.await(ctx, Request{Op: OpAwaitCell, Kernel: kernelID, Cell: cell})
	return reply.Outcome, err
}

// Usage measures the sandbox.
func (c *Client) Usage(ctx context.Context) (Usage, error) {
	reply, err := c.ask(ctx, Request{Op: OpUsage})
	return reply.Usage, err
}
