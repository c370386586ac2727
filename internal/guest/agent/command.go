//go:build linux

package agent

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kernelboxd/kernelboxd/internal/guest"
	"github.com/kernelboxd/kernelboxd/internal/guest/wire"
)

const (
	// The script comes through a pipe. That lifts the limit on an argument's
	// size, and holds the shell back until it is marked and has its OOM score.
	runScript = `eval "$(</dev/fd/3)" 3<&-`
)

// Why a command is stopped, if not by cancellation.
var (
	errTimedOut = errors.New("timed out")
	errDiskFull = errors.New("over the disk limit")
)

type command struct {
	id      string
	owner   owner
	retired []int // pids that its shell must not have
	stop    context.CancelCauseFunc
	ended   chan struct{} // closed when it can no longer be cancelled
}

func (a *agent) runCommand(stream net.Conn, spec guest.Command) (guest.CommandResult, error) {
	_, script, err := wire.Read(stream, nil, guest.MaxScript)
	if err != nil {
		return guest.CommandResult{}, err
	}
	if bytes.IndexByte(script, 0) >= 0 {
		return guest.CommandResult{}, refuse(guest.CodeInvalidRequest, "a command cannot contain NUL")
	}
	ctx, stop := context.WithCancelCause(untilHangUp(stream))
	defer stop(nil)
	c := &command{id: spec.ID, stop: stop, ended: make(chan struct{})}
	if err := a.addCommand(c); err != nil {
		return guest.CommandResult{}, err
	}
	var output sync.WaitGroup
	defer output.Wait()
	defer a.removeCommand(c)

	var stdout, stderr outlet
	if err := newOutlets(&stdout, &stderr); err != nil {
		return guest.CommandResult{}, err
	}
	thinnings := a.thinnings.Load()
	shell, err := a.spawnShell(c, spec.Dir, script, childFiles{stdout: stdout.w, stderr: stderr.w}, spec.Env)
	if err != nil {
		closeOutlets(&stdout, &stderr)
		return guest.CommandResult{}, err
	}
	stdout.follow(shell)
	stderr.follow(shell)
	output.Go(func() { forward(stream, wire.Data, &stdout) })
	output.Go(func() { forward(stream, wire.Stderr, &stderr) })
	if spec.Timeout > 0 {
		defer time.AfterFunc(spec.Timeout, func() { stop(errTimedOut) }).Stop()
	}
	result := a.awaitShell(ctx, c.owner, shell, shell.exited)
	result.Thinned = a.thinnings.Load() > thinnings
	a.memory.kills() // so that they are not counted for the next cell
	return result, nil
}

func (a *agent) addCommand(c *command) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.commands) >= guest.MaxCommands {
		return refuse(guest.CodeTooManyCommands, "%d commands are already running", guest.MaxCommands)
	}
	if a.findCommand(c.id) != nil {
		return refuse(guest.CodeInvalidRequest, "a command with the id %.100q is already running", c.id)
	}
	c.owner |= a.newOwner()
	a.commands[c.owner] = c
	a.wakeMonitor()
	return nil
}

func (a *agent) removeCommand(c *command) {
	a.mu.Lock()
	delete(a.commands, c.owner)
	betweenCells := !a.cellRunning()
	a.mu.Unlock()
	if betweenCells {
		a.changes.collect(workspace, time.Now()) // its files are not the next cell's
	}
	close(c.ended)
}

// findCommand needs a.mu.
func (a *agent) findCommand(id string) *command {
	for _, c := range a.commands {
		if c.id == id && id != "" {
			return c
		}
	}
	return nil
}

func (a *agent) cancelCommand(id string) error {
	a.mu.Lock()
	c := a.findCommand(id)
	a.mu.Unlock()
	if c == nil {
		return refuse(guest.CodeUnknownCommand, "no command with the id %.100q is running", id)
	}
	c.stop(nil)
	<-c.ended
	return nil
}

// spawnShell leaves the caller to close files.
func (a *agent) spawnShell(c *command, workDir string, script []byte, files childFiles, variables ...map[string]string) (*child, error) {
	dir := absolute(workDir)
	if workDir == "" {
		unlock(dir) // or no command could undo a chmod of the workspace
	}
	if err := unix.Access(dir+"/.", unix.X_OK); err != nil {
		return nil, fileError(dir, err)
	}
	env, err := environment(variables...)
	if err != nil {
		return nil, err
	}
	a.makeRoom(commandPIDs)
	var input outlet
	if err := newOutlets(&input); err != nil {
		return nil, err
	}
	files.extra = input.r
	argv := []string{a.bash, "-c", runScript}
	shell, err := a.children.spawn(c.owner, dir, argv, env, files)
	for err == nil && slices.Contains(c.retired, shell.pid) {
		a.children.signal(shell, unix.SIGKILL) // it has had no script
		<-shell.exited
		shell, err = a.children.spawn(c.owner, dir, argv, env, files)
	}
	if err != nil {
		closeOutlets(&input)
		return nil, err
	}
	_ = input.r.Close()
	go feed(input.w, script)
	return shell, nil
}

func feed(pipe *os.File, script []byte) {
	_, _ = pipe.Write(script)
	_ = pipe.Close()
}

// awaitShell waits for over, which the shell's exit comes before, or kills all that it started when ctx ends.
func (a *agent) awaitShell(ctx context.Context, o owner, shell *child, over <-chan struct{}) (result guest.CommandResult) {
	select {
	case <-over:
		result.ExitCode = shell.exitCode()
	case <-ctx.Done():
		result = a.killShell(o, shell, context.Cause(ctx))
	}
	overran := a.disk.settle(shell.written, result.DiskFull) || errors.Is(context.Cause(ctx), errDiskFull)
	result.DiskFull = overran && result.ExitCode != 0
	return result
}

func (a *agent) killShell(o owner, shell *child, cause error) guest.CommandResult {
	leads := !isClosed(shell.exited) // or its pid may be another's by now
	a.children.signal(shell, unix.SIGKILL)
	sweep(sweepPatience, func(t table) []process {
		return t.living(func(p process) bool { return leads && p.session == shell.pid || t.ownerOf(p) == o })
	})
	<-shell.exited
	return guest.CommandResult{
		ExitCode:  shell.exitCode(),
		TimedOut:  errors.Is(cause, errTimedOut),
		DiskFull:  errors.Is(cause, errDiskFull),
		Cancelled: errors.Is(cause, context.Canceled),
	}
}

var outputFrames = sync.Pool{New: func() any { return new([wire.HeaderSize + 64<<10]byte) }}

func forward(stream io.Writer, kind wire.Kind, from *outlet) {
	defer from.abandon()
	frame := outputFrames.Get().(*[wire.HeaderSize + 64<<10]byte)
	defer outputFrames.Put(frame)
	for {
		n, err := from.Read(frame[wire.HeaderSize:])
		if n > 0 {
			_, err = stream.Write(wire.Seal(kind, frame[:wire.HeaderSize+n]))
		}
		if err != nil {
			return
		}
	}
}
