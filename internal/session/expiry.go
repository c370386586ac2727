package session

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/kernelboxd/kernelboxd/internal/store"
)

// tendInterval is how late a session can be in expiring, or in being saved, when nobody asks about it.
const tendInterval = 500 * time.Millisecond

// tend starts whatever upkeep each session is due.
func (m *Manager) tend() {
	for _, s := range m.resident() {
		s.mu.Lock()
		s.resumeLocked() // a cell left behind in an outage would keep the session busy for ever
		if termOver(&s.record) {
			s.oneAtATimeLocked(&s.expiring, s.tendTerm)
		} else if _, due := s.expiryLocked(); due {
			s.oneAtATimeLocked(&s.expiring, s.expire)
		} else if s.wantsCheckpointLocked() {
			s.oneAtATimeLocked(&s.checkpointing, s.checkpointInBackground)
		}
		s.mu.Unlock()
	}
}

func (s *session) oneAtATimeLocked(underWay *bool, task func()) {
	if *underWay {
		return
	}
	*underWay = s.spawn(func() {
		task()
		s.mu.Lock()
		defer s.mu.Unlock()
		*underWay = false
	})
}

func outOfTime(record *store.Record) bool {
	alive := record.Hibernated || record.Sandbox != nil && record.Sandbox.Started
	return alive && !record.ExpiresAt.IsZero() && !time.Now().Before(record.ExpiresAt)
}

// expiryLocked says why the session must give up its sandbox now, if it must.
func (s *session) expiryLocked() (cause string, due bool) {
	record := &s.record
	if outOfTime(record) {
		return fmt.Sprintf("The session expired at the end of its %s time limit.", describeDuration(record.TTL)), true
	}
	idleTTL := cmp.Or(record.IdleTTL, s.manager.config.IdleTTL)
	if s.quietLocked() && !termRuns(record) && time.Since(record.LastUsedAt) >= idleTTL {
		return fmt.Sprintf("The session expired after %s without use.", describeDuration(idleTTL)), true
	}
	return "", false
}

func (s *session) due() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, due := s.expiryLocked()
	return due
}

// mustEnd is false for an idle session that can be saved instead.
func (s *session) mustEnd() (cause string, due bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	cause, due = s.expiryLocked()
	return cause, due && (s.manager.config.Checkpoints == nil || outOfTime(&s.record))
}

func (s *session) expire() {
	var err error
	if cause, ends := s.mustEnd(); ends {
		err = s.endIfDue(s.ctx)
	} else {
		err = s.hibernateIdle(cause)
	}
	if err != nil {
		s.log.Debug("could not free the session's sandbox yet", "err", err)
		pause(s.ctx, min(saveRetryAfter, s.manager.config.ReapInterval))
	}
}

func (s *session) endIfDue(ctx context.Context) error {
	if _, due := s.mustEnd(); !due {
		return nil
	}
	if err := s.life.acquire(ctx); err != nil {
		return err
	}
	defer s.life.release()
	cause, due := s.mustEnd()
	if !due {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	// While the engine is down, callers cannot keep their sessions in use.
	if err := s.manager.config.Runtime.Ping(ctx); err != nil {
		return err
	}
	return s.end(ctx, cause)
}

// end removes the sandbox and keeps the record, with a notice of the cause. The
// session falls back on its last checkpoint, unless its time is up. A cell that
// is in it is aborted; waiting ones go on. The caller holds the life lock.
func (s *session) end(ctx context.Context, cause string) error {
	before := s.snapshot()
	final := outOfTime(&before)
	err := s.commit(ctx, 0, func(record *store.Record) {
		if final {
			record.Saved = store.Saved{}
		}
		record.Sandbox, record.Running = nil, nil
		loss := store.Notice{Cause: cause, FilesLost: true}
		if record.Hibernated = record.Saved.Head != ""; record.Hibernated {
			loss = store.Notice{Cause: cause, State: string(StateRestored), Left: leftToCheckpoint, FilesOlder: true}
		}
		record.Notice = following(record.Notice, loss)
	})
	if err != nil {
		return err
	}
	s.mu.Lock()
	if s.cell != nil {
		s.abortRunningLocked(&abortError{cause: cause})
	}
	s.announceDeathLocked()
	event := Event{Type: EventExpired, Detail: cause}
	if s.record.Hibernated {
		event.Type = EventHibernated
	}
	s.mu.Unlock()
	s.discard(before.Sandbox)
	if final && s.manager.config.Checkpoints != nil {
		s.collectLater()
	}
	s.log.Info("session lost its sandbox", "cause", deathOf(cause)) // the whole of it can quote the kernel
	s.emit(event)
	return nil
}
