package session

import (
	"context"
	"errors"

	"github.com/kernelboxd/kernelboxd/internal/store"
)

// cellLeftLocked reports, between jobs, whether there is a cell that nobody
// follows: an earlier daemon started it, or the engine went away while it ran.
func (s *session) cellLeftLocked() bool { return s.record.Running != nil && s.record.Sandbox != nil }

// resumeLocked queues a job that sees out such a cell. A busy queue does that by itself.
func (s *session) resumeLocked() {
	if s.queue.running == nil && s.cellLeftLocked() {
		_ = s.enqueueLocked(s.resumeJobLocked(), true) // refused only at shutdown, and then the next daemon does it
	}
}

func (s *session) resumeJobLocked() *job {
	running := *s.record.Running
	j := s.newJob(func(j *job) error { return s.resume(j, running) })
	j.key, j.fingerprint, j.begun, j.resumes = running.IdempotencyKey, running.Fingerprint, true, true
	return j
}

func (s *session) resume(j *job, running store.Running) error {
	defer s.use()()
	entry, err := s.execution(j.ctx, running.Number)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return err
	}
	c := newCell(running, entry.Source, Language(entry.Language), entry.Code)
	s.mu.Lock()
	if s.record.Sandbox == nil {
		s.mu.Unlock()
		return ErrExpired
	}
	s.enterLocked(c)
	s.mu.Unlock()

	if running.Streamed { // its caller has gone with the earlier call
		j.cancel(errInterrupted)
	}
	ctx, cancel := context.WithDeadlineCause(j.ctx, c.StartedAt.Add(c.Timeout), errCellTimeout)
	defer cancel()
	end, err := s.settle(ctx, c, nil)
	return s.conclude(j, c, end, err)
}
