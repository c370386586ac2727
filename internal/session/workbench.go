package session

import (
	"context"
	"errors"
	"io"

	"github.com/kernelboxd/kernelboxd/internal/guest"
)

// Files and commands go straight to the guest, so they never wait for a cell.
// What the guest refuses is a [*guest.Error].

// access is what a call needs of its session.
type access struct {
	step    *Step
	create  *Options // nil if the session must exist
	changes bool     // the call may change the state
}

// withGuest wakes the session, and counts as use of it.
func withGuest[T any](ctx context.Context, h *Handle, need access, call func(*sandbox) (T, error)) (result T, err error) {
	s := h.session
	if err := need.step.Validate(); err != nil {
		return result, err
	}
	defer s.use()()
	reach, options := h.awake, Options{}
	if need.create != nil {
		options = *need.create
		reach = func(ctx context.Context) (*sandbox, error) { return h.sandbox(ctx, options) }
	}
	if err := h.check(options); err != nil {
		return result, err
	}
	if _, err := reach(ctx); err != nil {
		return result, err
	}
	if err := h.place(ctx, need.step, options, need.changes); err != nil {
		return result, err
	}
	box, err := reach(ctx) // the move to a step may have replaced it
	if err != nil {
		return result, err
	}
	if need.changes {
		s.edited()
		defer s.edited() // a checkpoint taken meanwhile has only part of it
	}
	result, err = call(box)
	return result, s.explain(err)
}

// explain says why a call lost its stream, if the session knows.
func (s *session) explain(err error) error {
	if !errors.Is(err, guest.ErrDisconnected) {
		return err
	}
	if record := s.snapshot(); record.Sandbox == nil {
		return whyNoSandbox(&record)
	}
	return sandboxError("the call may have taken effect", err)
}

// WriteFile replaces or makes a file with all of content, or not at all.
func (h *Handle) WriteFile(ctx context.Context, step *Step, path string, content io.Reader) (guest.FileInfo, error) {
	return withGuest(ctx, h, access{step: step, create: &Options{}, changes: true}, func(box *sandbox) (guest.FileInfo, error) {
		info, err := box.guest.WriteFile(ctx, path, content)
		if err == nil {
			h.session.noteUpload(info.Path)
		}
		return info, err
	})
}

// ReadFile calls read with a regular file, whose content has exactly its size or ends in an error.
func (h *Handle) ReadFile(ctx context.Context, step *Step, path string, read func(guest.FileInfo, io.Reader) error) error {
	_, err := withGuest(ctx, h, access{step: step}, func(box *sandbox) (struct{}, error) {
		info, content, err := box.guest.ReadFile(ctx, path)
		if err != nil {
			return struct{}{}, err
		}
		defer content.Close()
		return struct{}{}, read(info, content)
	})
	return err
}

// RemoveFile deletes a file, or a directory that is empty unless recursive is set.
func (h *Handle) RemoveFile(ctx context.Context, step *Step, path string, recursive bool) error {
	_, err := withGuest(ctx, h, access{step: step, changes: true}, func(box *sandbox) (struct{}, error) {
		return struct{}{}, box.guest.Remove(ctx, path, recursive)
	})
	return err
}

// ListDirectory reads a directory.
func (h *Handle) ListDirectory(ctx context.Context, step *Step, path string) (guest.Listing, error) {
	return withGuest(ctx, h, access{step: step}, func(box *sandbox) (guest.Listing, error) { return box.guest.List(ctx, path) })
}

// Command is a shell command to run, with the session's env under its own.
type Command struct {
	guest.Command
	Observe  bool // the output is not for the model, so no notice is spent on it
	Step     *Step
	Session  Options
	OnOutput func(stderr bool, data []byte) // must not keep data
}

// CommandResult says how a command ended.
type CommandResult struct {
	guest.CommandResult
	Notice string
}

// RunCommand creates the session if need be. Ending ctx kills the command.
func (h *Handle) RunCommand(ctx context.Context, command Command) (CommandResult, error) {
	if err := validateEnv(command.Env); err != nil {
		return CommandResult{}, err
	}
	need := access{step: command.Step, create: &command.Session, changes: true}
	return withGuest(ctx, h, need, func(box *sandbox) (result CommandResult, err error) {
		if !command.Observe {
			notice := h.session.attendCommand()
			defer func() {
				if result.Notice = notice(err == nil); result.Thinned {
					result.Notice = sentences(result.Notice, thinned)
				}
			}()
		}
		command.Env = overlay(box.manager.profile(box.profile).Env, h.session.snapshot().Env, command.Env)
		result.CommandResult, err = box.guest.RunCommand(ctx, command.Command, command.OnOutput)
		return result, err
	})
}

// CancelCommand kills a running command and all that it started.
func (h *Handle) CancelCommand(ctx context.Context, id string) error {
	_, err := withGuest(ctx, h, access{}, func(box *sandbox) (struct{}, error) {
		return struct{}{}, box.guest.CancelCommand(ctx, id)
	})
	return err
}

// Usage measures the session's sandbox. It neither wakes the session nor renews it.
func (h *Handle) Usage(ctx context.Context) (guest.Usage, error) {
	box, err := h.session.existing(ctx)
	if err != nil {
		return guest.Usage{}, err
	}
	usage, err := box.guest.Usage(ctx)
	return usage, h.session.explain(err)
}
