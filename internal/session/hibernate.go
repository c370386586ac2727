package session

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kernelboxd/kernelboxd/internal/checkpoint"
	"github.com/kernelboxd/kernelboxd/internal/store"
)

// Hibernate saves the session and removes its sandbox. The next cell, command
// or file call wakes it.
func (h *Handle) Hibernate(ctx context.Context) (Info, error) {
	s := h.session
	if err := s.manager.checkpointsOn(); err != nil {
		return Info{}, err
	}
	if err := s.inTurn(ctx, s.hibernate); err != nil && !errors.Is(err, ErrHibernated) {
		return Info{}, err
	}
	return h.Info()
}

// hibernate is a job's work. It takes a checkpoint even if no call has changed
// anything, since a background process may have.
func (s *session) hibernate(ctx context.Context) error {
	if _, err := s.takeCheckpoint(ctx, kindAuto); err != nil {
		return err
	}
	if err := s.life.acquire(ctx); err != nil {
		return err
	}
	defer s.life.release()
	s.mu.Lock()
	sandbox, busy := s.record.Sandbox, s.users > 0 || s.record.Saved.Dirty
	s.mu.Unlock()
	switch {
	case sandbox == nil:
		return ErrExpired
	case busy:
		return ErrBusy
	}
	if err := s.commit(ctx, 0, func(record *store.Record) { record.Sandbox, record.Running, record.Hibernated = nil, nil, true }); err != nil {
		return err
	}
	s.mu.Lock()
	s.announceDeathLocked()
	s.mu.Unlock()
	s.discard(sandbox)
	s.log.Info("session hibernated")
	s.emit(Event{Type: EventHibernated})
	return nil
}

// whileQuiet runs work as a job that gives way to any caller's. It returns
// [ErrBusy] if the session is in use, or comes to be.
func (s *session) whileQuiet(work func(context.Context) error) error {
	j := s.newJob(func(j *job) error { return work(j.ctx) })
	j.yields = true
	s.mu.Lock()
	err := ErrBusy
	if s.quietLocked() {
		err = s.enqueueLocked(j, false)
	}
	s.mu.Unlock()
	if err != nil {
		j.cancel(err)
		return err
	}
	<-j.done
	return j.err
}

func (s *session) quietLocked() bool {
	record := &s.record
	return record.Sandbox != nil && record.Sandbox.Started && record.Running == nil && s.users == 0 && s.queue.running == nil
}

// hibernateIdle frees an idle session's sandbox. If the fault is the state's
// own, the session falls back on its last checkpoint, or expires without one.
func (s *session) hibernateIdle(cause string) error {
	release, err := s.manager.saveSlot(s.ctx)
	if err != nil {
		return err
	}
	defer release()
	if !s.due() {
		return nil
	}
	err = s.whileQuiet(s.hibernate)
	if !s.pastSaving(err) {
		return err
	}
	if err := s.life.acquire(s.ctx); err != nil {
		return err
	}
	defer s.life.release()
	if !s.due() {
		return nil
	}
	return s.end(s.ctx, fmt.Sprintf("%s Its state could not be saved: %s.", cause, describeFailure(err)))
}

// maxHibernateFailures keeps a passing fault, such as a lost stream, from costing a session its state.
const maxHibernateFailures = 3

// pastSaving counts a try at hibernating, and reports whether another would fail as well.
func (s *session) pastSaving(err error) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if isAny(err, ErrCheckpointFailed, ErrSandbox) {
		s.hibernateFailures++
	} else {
		s.hibernateFailures = 0
	}
	return s.hibernateFailures >= maxHibernateFailures || errors.Is(err, checkpoint.ErrTooLarge)
}

// evictionTimeout is how long a newcomer waits for one session to be saved.
const evictionTimeout = 30 * time.Second

func (s *session) hibernatePromptly(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, evictionTimeout)
	defer cancel()
	err := s.hibernate(ctx)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.saveFailedAt = time.Now()
	}
	return err
}

// evictOne hibernates the least recently used session that is idle and can be saved.
func (m *Manager) evictOne(tried map[*session]bool) (found bool) {
	var victim *session
	var oldest time.Time
	for _, s := range m.resident() {
		s.mu.Lock()
		if !tried[s] && s.savableLocked() && !termRuns(&s.record) && (victim == nil || s.record.LastUsedAt.Before(oldest)) {
			victim, oldest = s, s.record.LastUsedAt
		}
		s.mu.Unlock()
	}
	if victim != nil {
		tried[victim] = true
		_ = victim.whileQuiet(victim.hibernatePromptly) // if it fails, it keeps its place and another is tried
	}
	return victim != nil
}
