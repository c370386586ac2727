package guest

import (
	"context"
	"fmt"

	"github.com/kernelboxd/kernelboxd/internal/guest/wire"
)

// RunCommand runs a script and returns when its shell exits; what it left in
// the background lives on. Ending ctx kills all that it started. onOutput is
// called in the caller's goroutine and must not keep data.
func (c *Client) RunCommand(ctx context.Context, cmd Command, onOutput func(stderr bool, data []byte)) (CommandResult, error) {
	if len(cmd.Script) > MaxScript {
		return CommandResult{}, &Error{Code: CodeTooLarge, Message: fmt.Sprintf("a command may have at most %d bytes", MaxScript)}
	}
	if err := checkPath(cmd.Dir); err != nil {
		return CommandResult{}, err
	}
	if cmd.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, max(cmd.Timeout, cmd.Timeout+callTimeout))
		defer cancel()
	}
	call, err := c.begin(ctx, Request{Op: OpRunCommand, Command: cmd}, wire.Frame(wire.Data, []byte(cmd.Script))...)
	if err != nil {
		return CommandResult{}, err
	}
	defer call.end()
	reply, err := call.replyAfterOutput(onOutput)
	return reply.Result, err
}

func (c *call) replyAfterOutput(onOutput func(stderr bool, data []byte)) (Reply, error) {
	var buf []byte
	for {
		kind, body, err := wire.Read(c, buf, wire.ChunkSize)
		if err != nil {
			return Reply{}, blame(c.ctx, err)
		}
		if kind != wire.Data && kind != wire.Stderr {
			return decodeReply(kind, body)
		}
		if buf = body; onOutput != nil {
			onOutput(kind == wire.Stderr, body)
		}
	}
}

// CancelCommand kills a running command and all that it started. If there is
// none with this id, the Error has CodeUnknownCommand.
func (c *Client) CancelCommand(ctx context.Context, id string) error {
	_, err := c.ask(ctx, Request{Op: OpCancelCommand, Command: Command{ID: id}})
	return err
}
