package session

import (
	"context"
	"errors"
	"slices"

	"github.com/kernelboxd/kernelboxd/internal/guest"
	"github.com/kernelboxd/kernelboxd/internal/store"
)

// Delete removes the session, its sandbox and its history, and aborts its
// calls. It reports whether there was one. If the engine or the store is down,
// it removes nothing.
func (h *Handle) Delete(ctx context.Context) (bool, error) {
	return h.session.deleteIf(ctx, func(*store.Record) bool { return true })
}

func (s *session) deleteIf(ctx context.Context, wanted func(*store.Record) bool) (bool, error) {
	if err := s.life.acquire(ctx); err != nil {
		return false, err
	}
	defer s.life.release()
	record := s.snapshot()
	if !exists(&record) || !wanted(&record) {
		return false, nil
	}
	if record.Sandbox != nil {
		if err := s.manager.config.Runtime.Ping(ctx); err != nil {
			return false, err
		}
	}
	if err := s.eraseWithCheckpoints(ctx); err != nil {
		return false, err
	}
	abort := &abortError{cause: "The session was deleted.", deleted: true}
	s.mu.Lock()
	for _, j := range slices.Clone(s.queue.waiting) {
		s.cancelLocked(j, abort)
	}
	s.abortRunningLocked(abort)
	s.closeViewersLocked()
	s.mu.Unlock()
	s.discard(record.Sandbox)
	s.log.Info("session deleted")
	s.emit(Event{Type: EventDeleted})
	return true, nil
}

func (s *session) abortRunningLocked(abort *abortError) {
	if s.queue.running != nil {
		s.queue.running.cancel(abort)
	}
}

// discard removes a sandbox that the record no longer names.
func (s *session) discard(sandbox *store.Sandbox) {
	s.disconnect()
	s.mu.Lock()
	s.late, s.remarks = nil, nil
	s.mu.Unlock()
	if sandbox != nil {
		s.manager.remove(sandbox.ID)
	}
	s.manager.vacate(s)
}

// Restart replaces the kernel and keeps the files. A running cell is aborted,
// and waiting ones run in the new kernel.
func (h *Handle) Restart(ctx context.Context) (Info, error) {
	s := h.session
	if _, err := h.Info(); err != nil {
		return Info{}, err
	}
	if err := s.manager.config.Runtime.Ping(ctx); err != nil {
		return Info{}, err // before a cell is reported as stopped that cannot be
	}
	defer s.use()()
	j := s.newJob(func(j *job) error { return h.restartKernel(j.ctx) })
	s.mu.Lock()
	running := s.queue.running
	err := s.enqueueLocked(j, true)
	if err == nil && running != nil && (running.isCell() || running.warmsUp) {
		running.cancel(&abortError{cause: causeRestarted})
		s.stopSavingLocked() // it may be past its cell, and loading variables
	}
	s.mu.Unlock()
	if err != nil {
		return Info{}, err
	}
	select { // it goes on without the caller, since the aborted cell is still running
	case <-j.done:
	case <-ctx.Done():
		return Info{}, context.Cause(ctx)
	}
	if j.err != nil {
		return Info{}, j.err
	}
	return h.Info()
}

// restartAsleep reports whether the session is hibernated, and if so has it wake with its files alone.
func (s *session) restartAsleep(ctx context.Context) (bool, error) {
	if err := s.life.acquire(ctx); err != nil {
		return false, err
	}
	defer s.life.release()
	s.mu.Lock()
	defer s.mu.Unlock()
	asleep := s.record.Hibernated && !s.record.Saved.Dirty
	if asleep {
		s.record.Saved.FilesOnly = true
		s.record.Notice = following(s.record.Notice, store.Notice{Cause: causeRestarted})
		s.saveSoonLocked()
	}
	return asleep, nil
}

func (h *Handle) restartKernel(ctx context.Context) error {
	s := h.session
	asleep, err := s.restartAsleep(ctx)
	if err != nil {
		return err
	}
	box, err := h.awake(ctx)
	if errors.Is(err, ErrExpired) {
		_, err = h.sandbox(ctx, Options{})
		return err
	}
	if err != nil || asleep {
		return err
	}
	s.mu.Lock()
	sandbox := s.record.Sandbox
	s.record.Saved.FilesOnly = true
	s.editedLocked()
	s.mu.Unlock()
	if sandbox != nil {
		s.noteLoss(sandbox.KernelRun, causeRestarted)
	}
	if err := box.killKernel(ctx, guest.StopRestart); err != nil {
		if err := s.forceRestart(ctx); err != nil {
			return err
		}
		if box, err = s.existing(ctx); err != nil {
			return err
		}
	}
	_, err = s.kernelOf(ctx, box)
	return err
}
