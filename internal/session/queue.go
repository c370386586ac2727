package session

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"
)

// job is a turn with the kernel. It belongs to the session and not to its
// caller, so it can outlast a request.
type job struct {
	work   func(*job) error
	ctx    context.Context
	cancel context.CancelCauseFunc
	done   chan struct{}
	err    error // set before done is closed
	madeAt time.Time

	yields bool // it is upkeep, and any other job cancels it

	warmsUp bool // it only starts a kernel

	// For cells only.
	begun            bool // the code is in the kernel, so a cancellation must be carried out and not just reported
	key, fingerprint string
	reply            *Reply // set before done is closed
	resumes          bool   // it sees out a cell that was left running
	left             error  // why it left its cell running, if it did

	// Guarded by the session's mu.
	waiters  int
	patience *time.Timer // ends the wait for a turn
}

// queue holds the jobs that have not ended. One goroutine serves it while there are any.
type queue struct {
	running *job
	waiting []*job
}

func (q *queue) find(match func(*job) bool) *job {
	if q.running != nil && match(q.running) {
		return q.running
	}
	if i := slices.IndexFunc(q.waiting, match); i >= 0 {
		return q.waiting[i]
	}
	return nil
}

func (q *queue) withKey(key string) *job {
	return q.find(func(j *job) bool { return key != "" && j.key == key })
}

func (s *session) newJob(work func(*job) error) *job {
	j := &job{work: work, done: make(chan struct{}), madeAt: time.Now()}
	j.ctx, j.cancel = context.WithCancelCause(s.ctx)
	return j
}

// enqueueLocked adds a job, ahead of the waiting ones if it is urgent.
func (s *session) enqueueLocked(j *job, urgent bool) (err error) {
	defer func() {
		if err != nil {
			j.cancel(err)
		}
	}()
	m := s.manager
	if len(s.queue.waiting) >= m.config.MaxQueue && !urgent {
		return fmt.Errorf("%w: the limit is %d. Wait for them, or interrupt the running cell", ErrQueueFull, m.config.MaxQueue)
	}
	if err := m.admitJob(); err != nil {
		return err
	}
	if running := s.queue.running; running != nil && running.yields {
		running.cancel(ErrBusy)
	}
	switch {
	case s.queue.running == nil:
		if !s.spawn(func() { s.serve(j) }) {
			m.jobs.Done()
			return ErrDraining
		}
		s.queue.running = j
	case urgent:
		s.queue.waiting = slices.Insert(s.queue.waiting, 0, j)
	default:
		s.queue.waiting = append(s.queue.waiting, j)
		j.patience = time.AfterFunc(m.config.QueueTimeout, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.withdrawLocked(j, fmt.Errorf("%w: another cell has kept the session busy for %s. Try again, or interrupt that cell",
				ErrQueueTimeout, m.config.QueueTimeout))
		})
	}
	return nil
}

func (m *Manager) admitJob() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.draining {
		return ErrDraining
	}
	m.jobs.Add(1)
	return nil
}

func (s *session) serve(j *job) {
	for j != nil {
		if j.isCell() && !j.resumes {
			s.manager.config.Observer.CellQueued(time.Since(j.madeAt))
		}
		err := context.Cause(j.ctx)
		if err == nil || j.begun {
			err = j.work(j)
		}
		if err != nil && j.ctx.Err() != nil && !j.begun {
			err = context.Cause(j.ctx) // whatever failed, this is why
		}
		s.mu.Lock()
		s.endLocked(j, err)
		j = s.nextLocked(j)
		s.queue.running = j
		s.mu.Unlock()
	}
}

// nextLocked lets no job overtake a cell that was left running, whose outcome
// would then be lost. Each try to reach that cell that fails, fails one job too.
func (s *session) nextLocked(ended *job) *job {
	if s.cellLeftLocked() && ended.resumes && len(s.queue.waiting) > 0 {
		s.withdrawLocked(s.queue.waiting[0], cmp.Or(ended.err, ended.left, ErrSandbox))
	}
	if len(s.queue.waiting) == 0 {
		return nil
	}
	if s.cellLeftLocked() {
		s.manager.jobs.Add(1) // even in a drain, which is waiting for the others
		return s.resumeJobLocked()
	}
	next := s.queue.waiting[0]
	s.queue.waiting = slices.Delete(s.queue.waiting, 0, 1)
	return next
}

func (s *session) endLocked(j *job, err error) {
	if j.patience != nil {
		j.patience.Stop()
	}
	j.err = err
	j.cancel(nil)
	close(j.done)
	s.manager.jobs.Done()
}

// withdrawLocked ends a job that has not had its turn, and no other.
func (s *session) withdrawLocked(j *job, cause error) {
	if i := slices.Index(s.queue.waiting, j); i >= 0 {
		s.queue.waiting = slices.Delete(s.queue.waiting, i, i+1)
		s.endLocked(j, cause)
	}
}

// cancelLocked ends a waiting job, or tells a running one to end.
func (s *session) cancelLocked(j *job, cause error) {
	s.withdrawLocked(j, cause)
	j.cancel(cause)
}

// await waits for a job that counts the caller among its waiters. A caller who
// leaves cancels it, unless a key lets them come back for it.
func (s *session) await(ctx context.Context, j *job) error {
	select {
	case <-j.done:
		return j.err
	case <-ctx.Done():
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	j.waiters--
	if j.key == "" {
		s.cancelLocked(j, errInterrupted)
	}
	return context.Cause(ctx)
}

// inTurn runs work when the jobs before it have ended.
func (s *session) inTurn(ctx context.Context, work func(context.Context) error) error {
	j := s.newJob(func(j *job) error { return work(j.ctx) })
	s.mu.Lock()
	s.resumeLocked()
	err := s.enqueueLocked(j, false)
	s.mu.Unlock()
	if err != nil {
		return err
	}
	return s.await(ctx, j)
}

// Interrupt stops the call with the given idempotency key, queued or running,
// or with no key whichever cell is running. It reports whether there was one,
// and returns once that has ended.
func (h *Handle) Interrupt(ctx context.Context, idempotencyKey string) (bool, error) {
	s := h.session
	s.mu.Lock()
	s.resumeLocked()
	j := s.queue.withKey(idempotencyKey)
	if idempotencyKey == "" && s.queue.running != nil && s.queue.running.isCell() {
		j = s.queue.running
	}
	if j != nil {
		s.cancelLocked(j, errInterrupted)
	}
	known := exists(&s.record)
	s.mu.Unlock()
	switch {
	case j == nil && !known:
		return false, ErrNotFound
	case j == nil:
		return false, nil
	}
	select {
	case <-j.done:
		if j.begun {
			return true, j.err // it could not be reached
		}
		return true, nil
	case <-ctx.Done():
		return true, context.Cause(ctx)
	}
}

func (j *job) isCell() bool { return j.fingerprint != "" }
