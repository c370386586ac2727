package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kernelboxd/kernelboxd/internal/guest"
	"github.com/kernelboxd/kernelboxd/internal/store"
)

// expiryInterval is how late a session can be in expiring when nobody asks about it.
const expiryInterval = 500 * time.Millisecond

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
	if err := s.erase(ctx); err != nil {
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

// end removes the sandbox and keeps the record, with a notice of the cause. A
// cell that is in it is aborted; waiting ones start afresh. The caller holds
// the life lock.
func (s *session) end(ctx context.Context, cause string) error {
	sandbox := s.snapshot().Sandbox
	err := s.commit(ctx, 0, func(record *store.Record) {
		record.Sandbox, record.Running = nil, nil
		record.Notice = &store.Notice{Cause: cause, FilesLost: true}
	})
	if err != nil {
		return err
	}
	s.mu.Lock()
	if s.cell != nil {
		s.abortRunningLocked(&abortError{cause: cause})
	}
	s.announceDeathLocked()
	s.mu.Unlock()
	s.discard(sandbox)
	s.log.Info("session expired", "cause", cause)
	s.emit(Event{Type: EventExpired, Detail: cause})
	return nil
}

// expiryLocked says why the session must end now, if it must.
func (s *session) expiryLocked() (cause string, due bool) {
	record, now := &s.record, time.Now()
	if record.Sandbox == nil || !record.Sandbox.Started {
		return "", false
	}
	if !record.ExpiresAt.IsZero() && !now.Before(record.ExpiresAt) {
		return fmt.Sprintf("The session expired at the end of its %s time limit.", describeDuration(record.TTL)), true
	}
	idleTTL := cmp.Or(record.IdleTTL, s.manager.config.IdleTTL)
	if idleTTL > 0 && s.users == 0 && s.queue.running == nil && now.Sub(record.LastUsedAt) >= idleTTL {
		return fmt.Sprintf("The session expired after %s without use.", describeDuration(idleTTL)), true
	}
	return "", false
}

func (s *session) expiry() (cause string, due bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.expiryLocked()
}

// expireIfDue reports false if the session is due and could not be ended.
func (s *session) expireIfDue(ctx context.Context) bool {
	if _, due := s.expiry(); !due {
		return true
	}
	if s.life.acquire(ctx) != nil {
		return false
	}
	defer s.life.release()
	cause, due := s.expiry()
	if !due {
		return true
	}
	// While the engine is down, callers cannot keep their sessions in use.
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	err := s.manager.config.Runtime.Ping(ctx)
	if err == nil {
		err = s.end(ctx, cause)
	}
	if err != nil {
		s.log.Debug("could not expire the session yet", "err", err)
	}
	return err == nil
}

func (m *Manager) expireDue() {
	for _, s := range m.resident() {
		s.mu.Lock()
		if _, due := s.expiryLocked(); due && !s.ending {
			s.ending = s.spawn(func() {
				if !s.expireIfDue(s.ctx) {
					pause(s.ctx, saveRetryDelay)
				}
				s.mu.Lock()
				defer s.mu.Unlock()
				s.ending = false
			})
		}
		s.mu.Unlock()
	}
}

// Restart replaces the kernel and keeps the files. A running cell is aborted,
// and waiting ones run in the new kernel.
func (h *Handle) Restart(ctx context.Context) (Info, error) {
	s := h.session
	if _, err := h.Info(); err != nil {
		return Info{}, err
	}
	defer s.use()()
	j := s.newJob(func(j *job) error { return h.restartKernel(j.ctx) })
	s.mu.Lock()
	running := s.queue.running
	err := s.enqueueLocked(j, true)
	if err == nil && running != nil && running.isCell() {
		running.cancel(&abortError{cause: causeRestarted})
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

func (h *Handle) restartKernel(ctx context.Context) error {
	s := h.session
	box, err := s.existing(ctx)
	if errors.Is(err, ErrExpired) {
		_, err = h.sandbox(ctx, Options{})
		return err
	}
	if err != nil {
		return err
	}
	if sandbox := s.snapshot().Sandbox; sandbox != nil {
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
