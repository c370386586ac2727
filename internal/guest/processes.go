package guest

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kernelboxd/kernelboxd/internal/guest/wire"
)

// The operations on processes.
const (
	OpStartProcess   Op = "start_process"
	OpFollowProcess  Op = "follow_process"
	OpListProcesses  Op = "list_processes"
	OpSignalProcess  Op = "signal_process"
	OpWriteInput     Op = "write_input"
	OpCloseInput     Op = "close_input"
	OpResizeTerminal Op = "resize_terminal"
	OpListBackground Op = "list_background"
)

// CodeOverflow means that a reader fell too far behind a process or a watcher.
const CodeOverflow = "overflow"

// Bounds on processes.
const (
	MaxCommands    = 32          // at once, processes included
	maxArgument    = 128<<10 - 1 // Linux's
	maxProcessSize = 256 << 10   // of all its strings
)

// Process is a program that runs beside the kernel. Unlike a [Command], it
// outlives its stream and the daemon. It ends when it has exited and nothing
// holds its output open. Calls name it by PID, or else by Tag.
type Process struct {
	PID      int               `json:"pid,omitempty"`
	Tag      string            `json:"tag,omitempty"`
	Argv     wire.List[string] `json:"argv,omitempty"`
	Dir      string            `json:"dir,omitempty"`
	Env      map[string]string `json:"env,omitempty"`
	Stdin    bool              `json:"stdin,omitempty"`    // a pipe, not /dev/null
	Terminal *TerminalSize     `json:"terminal,omitempty"` // for its input and all its output
	Timeout  time.Duration     `json:"timeout,omitempty"`  // zero is none
}

// TerminalSize is in characters.
type TerminalSize struct {
	Columns uint16 `json:"columns"`
	Rows    uint16 `json:"rows"`
}

// ProcessEnd says how a process ended.
type ProcessEnd struct {
	CommandResult
	Signaled bool `json:"signaled,omitempty"` // ExitCode is 128 and the signal's number
	OOM      bool `json:"oom,omitempty"`
}

func (p *Process) valid() bool {
	size := len(p.Tag) + len(p.Dir)
	for _, argument := range p.Argv {
		size += len(argument) + 1
	}
	for name, value := range p.Env {
		size += len(name) + len(value) + 1
	}
	return p.PID >= 0 && p.PID < 1<<31 && size <= maxProcessSize && len(p.Argv) <= wire.MaxList &&
		all(p.Argv, func(argument string) bool { return len(argument) <= maxArgument })
}

// ProcessOutput is one reader's hold on a process. It ends with the context that
// began it, and must be closed. Neither does anything to the process.
type ProcessOutput struct {
	PID      int
	Terminal bool
	Dropped  int64 // bytes that were written while nobody read, and did not fit
	call     *call
}

// StartProcess starts p, with env under its own variables, and a pid that is not among retired.
func (c *Client) StartProcess(ctx context.Context, p Process, env map[string]string, retired []int) (*ProcessOutput, error) {
	if !p.valid() {
		return nil, &Error{Code: CodeTooLarge, Message: fmt.Sprintf(
			"a command may have at most %d bytes, and %d with its variables; put a longer script in a file", maxArgument, maxProcessSize)}
	}
	if err := checkPath(p.Dir); err != nil {
		return nil, err
	}
	return c.follow(ctx, Request{Op: OpStartProcess, Process: p, Env: env, Retired: retired})
}

// FollowProcess reads a process's output, from the first byte that no reader has had.
func (c *Client) FollowProcess(ctx context.Context, which Process) (*ProcessOutput, error) {
	return c.follow(ctx, Request{Op: OpFollowProcess, Process: which})
}

func (c *Client) follow(ctx context.Context, req Request) (*ProcessOutput, error) {
	call, reply, err := c.beginAgreed(ctx, req)
	if err != nil {
		return nil, err
	}
	return &ProcessOutput{PID: reply.Process.PID, Terminal: reply.Process.Terminal != nil, Dropped: reply.Dropped, call: call}, nil
}

// Wait passes on the output until the process ends. onOutput must not keep data.
// If the context has ended by the time that it returns, the next reader gets that data again.
func (o *ProcessOutput) Wait(onOutput func(stderr bool, data []byte)) (ProcessEnd, error) {
	reply, err := o.call.replyAfterOutput(func(stderr bool, data []byte) {
		if o.call.ctx.Err() == nil && onOutput != nil {
			onOutput(stderr, data)
		}
		if o.call.ctx.Err() == nil {
			_, _ = o.call.Write([]byte{1}) // acknowledges it; the next read meets any fault
		}
	})
	return reply.End, err
}

// Close lets go of the process.
func (o *ProcessOutput) Close() { o.call.end() }

// ListProcesses returns those that have not ended, oldest first.
func (c *Client) ListProcesses(ctx context.Context) (running []Process, err error) {
	err = c.eachPage(ctx, Request{Op: OpListProcesses}, func(page Reply) error {
		if len(running) > MaxCommands {
			return errOutOfBounds
		}
		if page.More {
			running = append(running, page.Process)
		}
		return nil
	})
	return running, err
}

// ListBackground returns the pids of all that StartProcess led to and that still
// runs, including what a process left behind when it ended.
func (c *Client) ListBackground(ctx context.Context) ([]int, error) {
	reply, err := c.ask(ctx, Request{Op: OpListBackground})
	return reply.PIDs, err
}

// SignalProcess signals a process and all that it started. After SIGKILL it waits for the end.
func (c *Client) SignalProcess(ctx context.Context, which Process, signal int) error {
	_, err := c.ask(ctx, Request{Op: OpSignalProcess, Process: which, Signal: signal})
	return err
}

// WriteInput writes to a process's stdin or terminal, and waits while that is full.
func (c *Client) WriteInput(ctx context.Context, which Process, data []byte) error {
	pieces := slices.Collect(slices.Chunk(data, MaxScript))
	if len(pieces) == 0 {
		pieces = [][]byte{nil} // which still tells whether the process takes input
	}
	for _, piece := range pieces {
		if _, err := c.ask(ctx, Request{Op: OpWriteInput, Process: which}, wire.Frame(wire.Data, piece)...); err != nil {
			return err
		}
	}
	return nil
}

// CloseInput ends a process's stdin.
func (c *Client) CloseInput(ctx context.Context, which Process) error {
	_, err := c.ask(ctx, Request{Op: OpCloseInput, Process: which})
	return err
}

// ResizeTerminal changes the size of a process's terminal.
func (c *Client) ResizeTerminal(ctx context.Context, which Process, size TerminalSize) error {
	which.Terminal = &size
	_, err := c.ask(ctx, Request{Op: OpResizeTerminal, Process: which})
	return err
}
