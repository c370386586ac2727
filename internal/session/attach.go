package session

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kernelboxd/kernelboxd/container"
	"github.com/kernelboxd/kernelboxd/internal/guest"
	"github.com/kernelboxd/kernelboxd/internal/store"
)

const (
	dialAttempts = 6
	redialDelay  = 200 * time.Millisecond
)

// existing returns the session's sandbox, and never makes one.
func (s *session) existing(ctx context.Context) (*sandbox, error) {
	if err := s.life.acquire(ctx); err != nil {
		return nil, err
	}
	defer s.life.release()
	return s.attach()
}

// attach returns a working stream to the sandbox, at the least cost to its
// state: the old stream, a new one, or a restart that keeps the files. The
// caller holds the life lock.
func (s *session) attach() (*sandbox, error) {
	if err := context.Cause(s.ctx); err != nil {
		return nil, err
	}
	s.mu.Lock()
	record, box := s.record, s.box
	s.mu.Unlock()
	switch {
	case record.Sandbox == nil:
		return nil, whyNoSandbox(&record)
	case box != nil && box.connected():
		return box, nil
	}
	s.disconnect()
	box, err := s.redial(&record)
	switch {
	case err == nil:
		s.own(box)
		return box, nil
	case s.ctx.Err() != nil:
		return nil, context.Cause(s.ctx)
	case errors.Is(err, container.ErrUnavailable):
		return nil, err
	case errors.Is(err, guest.ErrVersion):
		return nil, sandboxError("it was made by a later release; upgrade this daemon", err)
	case errors.Is(err, container.ErrOutOfMemory):
		return s.revive(exitCause(&guest.Exit{OOM: true}, "", record.Sandbox.Limits))
	case errors.Is(err, container.ErrGone), errors.Is(err, container.ErrStopped):
		s.log.Info("the sandbox is not running", "err", err)
		return s.revive("The sandbox's container was stopped or removed from outside.")
	default: // a stale epoch too: only the store, which revive asks, can say that the lease has passed
		s.log.Warn("the sandbox does not answer", "err", err)
		return s.revive(causeSandboxStuck)
	}
}

// reconnect tries once to replace a lost stream that no call has missed. It
// restarts nothing: the session's next call does that, and reports.
func (s *session) reconnect() {
	select {
	case s.life <- struct{}{}:
		defer s.life.release()
	default:
		return // whoever has it attaches
	}
	s.mu.Lock()
	record, box := s.record, s.box
	s.mu.Unlock()
	if record.Sandbox == nil || box != nil && box.connected() {
		return
	}
	if box, err := s.manager.dial(s.ctx, record.Sandbox, record.Profile, s.epoch(), attachTimeout); err == nil {
		s.disconnect()
		s.own(box)
	}
}

func whyNoSandbox(record *store.Record) error {
	switch {
	case !exists(record):
		return ErrNotFound
	case record.Hibernated:
		return ErrHibernated
	default:
		return ErrExpired
	}
}

// redial tries a few times, since a cell can kill or starve the relay.
func (s *session) redial(record *store.Record) (box *sandbox, err error) {
	for attempt := range dialAttempts {
		if !pause(s.ctx, time.Duration(attempt)*redialDelay) {
			return nil, context.Cause(s.ctx)
		}
		box, err = s.manager.dial(s.ctx, record.Sandbox, record.Profile, s.epoch(), attachTimeout)
		if err == nil || isAny(err, guest.ErrStaleEpoch, guest.ErrVersion, container.ErrUnavailable, container.ErrGone, container.ErrStopped) {
			break
		}
	}
	return box, err
}

func isAny(err error, targets ...error) bool {
	for _, target := range targets {
		if errors.Is(err, target) {
			return true
		}
	}
	return false
}

// revive restarts the sandbox, which loses its variables and keeps its files.
// The caller holds the life lock.
func (s *session) revive(cause string) (*sandbox, error) {
	m := s.manager
	ctx, cancel := context.WithTimeout(s.ctx, engineTimeout)
	defer cancel()
	record := s.snapshot()
	if record.Sandbox == nil {
		return nil, whyNoSandbox(&record)
	}
	spec, err := m.spec(ctx, record.Sandbox)
	if err != nil {
		return nil, err
	}
	// A stalled replica must not restart another's sandbox, so nothing slow comes after this.
	if err := s.proveLease(ctx); err != nil {
		return nil, err
	}
	s.disconnect()
	err = m.config.Runtime.Revive(ctx, spec)
	if errors.Is(err, container.ErrGone) {
		if err := s.end(ctx, cause); err != nil {
			return nil, err
		}
		record = s.snapshot()
		return nil, whyNoSandbox(&record)
	}
	if err != nil {
		return nil, sandboxError("restart it", err)
	}
	s.noteLoss(record.Sandbox.KernelRun, cause)
	box, err := s.redial(&record)
	if err != nil {
		return nil, sandboxError("attach to it after a restart", err)
	}
	s.own(box)
	return box, nil
}

// forceRestart is the last resort against a guest that answers pings and nothing else.
func (s *session) forceRestart(ctx context.Context) error {
	if err := s.life.acquire(ctx); err != nil {
		return err
	}
	defer s.life.release()
	if _, err := s.revive(causeSandboxStuck); err != nil {
		return fmt.Errorf("restart the sandbox: %w", err)
	}
	return nil
}
