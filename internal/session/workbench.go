package session

import (
	"context"
	"errors"
	"io"

	"github.com/kernelboxd/kernelboxd/internal/guest"
)

// Files and commands go straight to the guest, so they never wait for a cell.
// What the guest refuses is a [*guest.Error].

// withGuest counts as use of the session. Given options, it creates the session if need be.
func withGuest[T any](ctx context.Context, h *Handle, create *Options, call func(*sandbox) (T, error)) (result T, err error) {
	s := h.session
	defer s.use()()
	var box *sandbox
	if create == nil {
		box, err = s.existing(ctx)
	} else if err = h.check(*create); err == nil {
		box, err = h.sandbox(ctx, *create)
	}
	if err != nil {
		return result, err
	}
	result, err = call(box)
	return result, s.explain(err)
}

// explain says why a call lost its stream, if the session knows.
func (s *session) explain(err error) error {
	if !errors.Is(err, guest.ErrDisconnected) {
		return err
	}
	switch record := s.snapshot(); {
	case s.ctx.Err() != nil:
		return context.Cause(s.ctx)
	case !exists(&record):
		return ErrNotFound
	case record.Sandbox == nil:
		return ErrExpired
	}
	return sandboxError("the call may have taken effect", err)
}

// WriteFile replaces or makes a file with all of content, or not at all.
func (h *Handle) WriteFile(ctx context.Context, path string, content io.Reader) (guest.FileInfo, error) {
	return withGuest(ctx, h, &Options{}, func(box *sandbox) (guest.FileInfo, error) {
		return box.guest.WriteFile(ctx, path, content)
	})
}

// ReadFile calls read with a regular file, whose content has exactly its size or ends in an error.
func (h *Handle) ReadFile(ctx context.Context, path string, read func(guest.FileInfo, io.Reader) error) error {
	_, err := withGuest(ctx, h, nil, func(box *sandbox) (struct{}, error) {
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
func (h *Handle) RemoveFile(ctx context.Context, path string, recursive bool) error {
	_, err := withGuest(ctx, h, nil, func(box *sandbox) (struct{}, error) {
		return struct{}{}, box.guest.Remove(ctx, path, recursive)
	})
	return err
}

// ListDirectory reads a directory.
func (h *Handle) ListDirectory(ctx context.Context, path string) (guest.Listing, error) {
	return withGuest(ctx, h, nil, func(box *sandbox) (guest.Listing, error) { return box.guest.List(ctx, path) })
}

// RunCommand runs a shell command with the session's env under its own. Ending
// ctx kills it. onOutput must not keep data.
func (h *Handle) RunCommand(ctx context.Context, options Options, command guest.Command, onOutput func(stderr bool, data []byte)) (guest.CommandResult, error) {
	if err := validateEnv(command.Env); err != nil {
		return guest.CommandResult{}, err
	}
	return withGuest(ctx, h, &options, func(box *sandbox) (guest.CommandResult, error) {
		command.Env = overlay(box.manager.profile(box.profile).Env, h.session.snapshot().Env, command.Env)
		return box.guest.RunCommand(ctx, command, onOutput)
	})
}

// CancelCommand kills a running command and all that it started.
func (h *Handle) CancelCommand(ctx context.Context, id string) error {
	_, err := withGuest(ctx, h, nil, func(box *sandbox) (struct{}, error) {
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
