package session

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kernelboxd/kernelboxd/internal/store"
)

// pauseCaptures bounds how often a pause begins again for a call that ended while it saved.
const pauseCaptures = 3

// Pause saves a session with a term, removes its sandbox and stops its clock.
// It interrupts a running cell. If it fails, the session goes on running.
func (h *Handle) Pause(ctx context.Context, filesOnly bool) error {
	return h.withTerm(ctx, func(info TermInfo) error {
		if info.Paused {
			return ErrPaused
		}
		return h.session.pauseTerm(filesOnly)
	})
}

// pauseTerm goes ahead of waiting cells, and on without its caller. That holds the term's lock.
func (s *session) pauseTerm(filesOnly bool) error {
	if err := s.manager.checkpointsOn(); err != nil {
		return err
	}
	s.term.pausing.Store(true)
	defer s.term.pausing.Store(false)
	j := s.newJob(func(j *job) error { return s.saveAndPause(j.ctx, filesOnly) })
	s.mu.Lock()
	s.resumeLocked()
	running := s.queue.running
	err := s.enqueueLocked(j, true)
	if err == nil && running != nil && running.isCell() {
		running.cancel(errInterrupted)
	}
	s.mu.Unlock()
	if err != nil {
		return err
	}
	<-j.done
	return j.err
}

// saveAndPause differs from hibernate in that no command or transfer can hold it up.
func (s *session) saveAndPause(ctx context.Context, filesOnly bool) error {
	for range pauseCaptures {
		if _, err := s.takeCheckpoint(ctx, kindAuto); err != nil && !errors.Is(err, ErrHibernated) {
			return err
		}
		if !s.snapshot().Saved.Dirty {
			break
		}
	}
	if err := s.life.acquire(ctx); err != nil {
		return err
	}
	defer s.life.release()
	s.mu.Lock()
	before, now := s.record, time.Now()
	cutShort := before.Sandbox != nil && (before.Saved.Dirty || s.users > 0)
	s.mu.Unlock()
	if before.Sandbox == nil && !before.Hibernated {
		return whyNoSandbox(&before)
	}
	err := s.commit(ctx, 0, func(record *store.Record) {
		record.Sandbox, record.Running, record.Hibernated, record.LastUsedAt = nil, nil, true, now
		if cutShort {
			record.Notice = following(record.Notice, store.Notice{
				Cause: "The sandbox was paused while calls to it were under way.", Left: "What they changed last may be missing.",
				State: string(StateRestored), FilesOlder: true,
			})
		}
		if filesOnly {
			dropVariables(record)
		}
		withChangedTerm(record, func(term *store.Term) { term.Paused, term.EndsAt = true, now })
	})
	if err != nil || before.Sandbox == nil {
		return err
	}
	s.mu.Lock()
	s.announceDeathLocked()
	s.mu.Unlock()
	s.discard(before.Sandbox)
	s.log.Info("session paused")
	s.emit(Event{Type: EventHibernated})
	return nil
}

// dropVariables has a hibernated session wake with its files alone.
func dropVariables(record *store.Record) {
	if !record.Saved.FilesOnly {
		record.Saved.FilesOnly = true
		record.Notice = following(record.Notice, store.Notice{Cause: causeRestarted})
	}
}

// pauseAtEnd puts the end off after a failure that may pass. A session that can
// never be saved falls back on its last checkpoint, or ends without one.
func (s *session) pauseAtEnd(ctx context.Context, filesOnly bool) error {
	failure := s.pauseTerm(filesOnly)
	if !s.pastSaving(failure) && !errors.Is(failure, ErrCheckpointsOff) {
		if failure == nil || errors.Is(failure, ErrDraining) {
			return failure
		}
		s.remark(fmt.Sprintf("The sandbox could not be paused at its timeout, and is still running: %s.", describeFailure(failure)))
		end := time.Now().Add(saveRetryAfter)
		return s.commitTerm(ctx, func(term *store.Term) { term.EndsAt = end })
	}
	if err := s.life.acquire(ctx); err != nil {
		return err
	}
	defer s.life.release()
	if err := s.end(ctx, fmt.Sprintf("The session's time was up, and its state could not be saved: %s.", describeFailure(failure))); err != nil {
		return err
	}
	return s.commitTerm(ctx, func(term *store.Term) { term.Paused = true })
}

// Resume wakes a paused session, with its files alone if so asked, and sees
// that its term lasts for at least length from now.
func (h *Handle) Resume(ctx context.Context, length time.Duration, filesOnly bool) (TermInfo, error) {
	s := h.session
	err := h.withTerm(ctx, func(info TermInfo) error {
		switch {
		case info.Paused && filesOnly && info.Phase == PhaseHibernated:
			if err := s.commit(ctx, 0, dropVariables); err != nil {
				return err
			}
		case !info.Paused && time.Until(info.EndsAt) >= length:
			return nil
		}
		return h.resume(ctx, length)
	})
	if err != nil {
		return TermInfo{}, err
	}
	return h.Term()
}

// resume needs the term's lock.
func (h *Handle) resume(ctx context.Context, length time.Duration) error {
	defer h.session.use()()
	waker := Handle{session: h.session, tenant: h.tenant} // with no secret, since the session is still paused
	if _, err := waker.awake(ctx); err != nil {
		return err
	}
	return h.session.renewTerm(context.WithoutCancel(ctx), length)
}
