package session

import (
	"context"
	"fmt"

	"github.com/kernelboxd/kernelboxd/internal/guest"
)

// A process outlives the call that started it, and the daemon. It is for sessions
// with a term: nothing here keeps any other from being idle while one runs.

// ProcessReader is told what a process does, in the caller's goroutine.
type ProcessReader struct {
	OnStart  func(pid int, terminal bool)
	OnOutput func(stderr bool, data []byte) // must not keep data
	// OnNotice is given whole sentences about what the output cannot show.
	OnNotice func(text string)
}

// StartProcess starts a process, with the session's env under its own, and reads
// it until it ends. Ending ctx does nothing to the process.
func (h *Handle) StartProcess(ctx context.Context, process guest.Process, reader ProcessReader) (guest.ProcessEnd, error) {
	if err := validateEnv(process.Env); err != nil {
		return guest.ProcessEnd{}, err
	}
	return h.readProcess(ctx, reader, func(box *sandbox) (*guest.ProcessOutput, error) {
		record := h.session.snapshot()
		return box.guest.StartProcess(ctx, process, overlay(box.manager.profile(box.profile).Env, record.Env), retiredPIDs(&record))
	})
}

// FollowProcess reads a process from the first byte that no reader has had.
func (h *Handle) FollowProcess(ctx context.Context, which guest.Process, reader ProcessReader) (guest.ProcessEnd, error) {
	return h.readProcess(ctx, reader, func(box *sandbox) (*guest.ProcessOutput, error) {
		output, err := box.guest.FollowProcess(ctx, which)
		return output, h.session.explainPID(which, err)
	})
}

// readProcess counts as use only until the output begins, since a server that
// is read for hours must not put off the session's checkpoints.
func (h *Handle) readProcess(ctx context.Context, reader ProcessReader, open func(*sandbox) (*guest.ProcessOutput, error)) (guest.ProcessEnd, error) {
	s := h.session
	notice := s.attendCommand()
	output, err := withGuest(ctx, h, access{changes: true}, open)
	if err != nil {
		notice(false)
		return guest.ProcessEnd{}, err
	}
	defer output.Close()
	reader.OnStart(output.PID, output.Terminal)
	if text := s.tellLostProcesses(); text != "" {
		reader.OnNotice(text)
	}
	if output.Dropped > 0 {
		reader.OnNotice(fmt.Sprintf("%d bytes of earlier output were dropped while nobody was connected.", output.Dropped))
	}
	end, err := output.Wait(reader.OnOutput)
	s.edited()
	if text := sentences(notice(err == nil), s.killCause(end)); text != "" {
		reader.OnNotice(text)
	}
	return end, s.explain(err)
}

// killCause names the limit that ended a process, if one did.
func (s *session) killCause(end guest.ProcessEnd) string {
	switch box := s.snapshot().Sandbox; {
	case box == nil:
		return ""
	case end.DiskFull:
		return fmt.Sprintf("The command was stopped for writing past the disk limit of %s.", describeBytes(box.Limits.Disk))
	case end.OOM:
		return fmt.Sprintf("The command ran out of memory and was killed (the memory limit is %s).", describeBytes(box.Limits.Memory))
	}
	return ""
}

// ListProcesses returns those that have not ended, oldest first.
func (h *Handle) ListProcesses(ctx context.Context) ([]guest.Process, error) {
	return withGuest(ctx, h, access{}, func(box *sandbox) ([]guest.Process, error) { return box.guest.ListProcesses(ctx) })
}

// SignalProcess signals a process and all that it started.
func (h *Handle) SignalProcess(ctx context.Context, which guest.Process, signal int) error {
	return h.tellProcess(ctx, which, func(g *guest.Client) error { return g.SignalProcess(ctx, which, signal) })
}

// WriteInput writes to a process's stdin or terminal, and waits while that is full.
func (h *Handle) WriteInput(ctx context.Context, which guest.Process, data []byte) error {
	return h.tellProcess(ctx, which, func(g *guest.Client) error { return g.WriteInput(ctx, which, data) })
}

// CloseInput ends a process's stdin.
func (h *Handle) CloseInput(ctx context.Context, which guest.Process) error {
	return h.tellProcess(ctx, which, func(g *guest.Client) error { return g.CloseInput(ctx, which) })
}

// ResizeTerminal changes the size of a process's terminal.
func (h *Handle) ResizeTerminal(ctx context.Context, which guest.Process, size guest.TerminalSize) error {
	return h.tellProcess(ctx, which, func(g *guest.Client) error { return g.ResizeTerminal(ctx, which, size) })
}

// tellProcess makes a call with no result, which may lead a process to change files.
func (h *Handle) tellProcess(ctx context.Context, which guest.Process, call func(*guest.Client) error) error {
	_, err := withGuest(ctx, h, access{changes: true}, func(box *sandbox) (struct{}, error) { return struct{}{}, call(box.guest) })
	return h.session.explainPID(which, err)
}
