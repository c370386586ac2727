package session

import (
	"cmp"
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
	if err := s.commit(ctx, 0, func(record *store.Record) { record.Sandbox, record.Hibernated = nil, true }); err != nil {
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

// editedLocked notes that the state may no longer be the head's.
func (s *session) editedLocked() {
	s.edits++
	if s.record.Sandbox != nil && !s.record.Saved.Dirty {
		s.record.Saved.Dirty = true
		s.saveSoonLocked()
	}
}

func (s *session) edited() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.editedLocked()
}

// saveRetryAfter spares a session that cannot be saved from being read again and again.
const saveRetryAfter = time.Minute

func (s *session) savableLocked() bool {
	return s.manager.config.Checkpoints != nil && s.quietLocked() && time.Since(s.saveFailedAt) > saveRetryAfter
}

func (s *session) wantsCheckpointLocked() bool {
	return s.record.Saved.Dirty && s.savableLocked() && time.Since(s.record.LastUsedAt) >= s.manager.config.CheckpointDelay
}

// checkpointInBackground holds the queue only until the state is fixed.
func (s *session) checkpointInBackground() {
	m := s.manager
	if m.saves.acquire(s.ctx) != nil {
		return
	}
	defer m.saves.release()
	s.mu.Lock()
	wanted := s.wantsCheckpointLocked()
	s.mu.Unlock()
	if !wanted {
		return
	}
	var c *capture
	err := s.whileQuiet(func(ctx context.Context) (err error) {
		c, err = s.beginCapture(ctx, kindAuto)
		return err
	})
	if c != nil {
		_, err = c.finish()
	}
	if err != nil {
		pause(s.ctx, saveRetryDelay) // what failed has been logged
	}
}

// hibernateIdle frees an idle session's sandbox. If the fault is the state's
// own, the session falls back on its last checkpoint, or expires without one.
func (s *session) hibernateIdle(cause string) error {
	m := s.manager
	if err := m.saves.acquire(s.ctx); err != nil {
		return err
	}
	defer m.saves.release()
	if _, due := s.expiry(); !due {
		return nil
	}
	err := s.whileQuiet(s.hibernate)
	if !s.pastSaving(err) {
		return err
	}
	if err := s.life.acquire(s.ctx); err != nil {
		return err
	}
	defer s.life.release()
	if _, due := s.expiry(); !due {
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

// evictOne hibernates the least recently used session that is idle and can be saved.
func (m *Manager) evictOne(tried map[*session]bool) (found bool) {
	var victim *session
	var oldest time.Time
	for _, s := range m.resident() {
		s.mu.Lock()
		if !tried[s] && s.savableLocked() && (victim == nil || s.record.LastUsedAt.Before(oldest)) {
			victim, oldest = s, s.record.LastUsedAt
		}
		s.mu.Unlock()
	}
	if victim != nil {
		tried[victim] = true
		_ = victim.whileQuiet(victim.hibernate) // if it fails, it keeps its place and another is tried
	}
	return victim != nil
}

// wake tries the checkpoints from the newest, and then the newest one's files
// alone. Each try takes a sandbox of its own, since a failed one leaves files.
func (st *starter) wake() (*sandbox, error) {
	record := st.snapshot()
	if err := st.manager.checkpointsOn(); err != nil {
		return nil, fmt.Errorf("%w, so this hibernated session cannot be woken. Delete it, or turn them on", err)
	}
	ids := lineage(&record.Saved)
	for i, id := range append(ids, record.Saved.Head) {
		src, err := st.openCheckpoint(st.ctx, id)
		var box *sandbox
		if err == nil {
			box, err = st.attempt(st.waker(&record, src, i == len(ids)))
		}
		if !isAny(err, checkpoint.ErrCorrupt, ErrNoCheckpoint) {
			return box, err
		}
		st.log.Warn("a checkpoint is damaged", "checkpoint", id, "err", err)
	}
	return st.attempt(func(*spare) (func(*store.Record), error) {
		return func(record *store.Record) {
			record.Saved.Head = ""
			record.Notice = &store.Notice{Cause: "The session could not be woken, because its checkpoints are damaged.", FilesLost: true}
		}, nil
	})
}

func (st *starter) waker(asleep *store.Record, src *source, variablesDamaged bool) filler {
	return func(fresh *spare) (func(*store.Record), error) {
		got, err := st.loadInto(st.ctx, fresh, src, variablesDamaged || asleep.Saved.FilesOnly)
		if err != nil {
			return nil, err
		}
		notice := st.wakeNotice(asleep, &got, variablesDamaged)
		return func(record *store.Record) {
			record.Saved.Head, record.Saved.Dirty, record.Saved.FilesOnly = src.ID, false, !got.variables
			record.Notice = notice
		}, nil
	}
}

// wakeNotice is the pending one if nothing was left out.
func (s *session) wakeNotice(asleep *store.Record, got *loaded, variablesDamaged bool) *store.Notice {
	pending, src := asleep.Notice, got.source
	behind := asleep.Saved.Dirty || src.ID != asleep.Saved.Head
	notice := store.Notice{Cause: "The session was saved and has been woken.", State: string(StateRestored)}
	switch {
	case got.harmful:
		notice.State, notice.Left = string(StateLost), leftHarmful
	case variablesDamaged:
		notice.State, notice.Left = string(StateLost), leftDamaged
	case !got.variables && (behind || pending != nil):
		notice.State, notice.Left = string(StateLost), "Variables and imports were lost; files are back as of the last checkpoint."
	case behind, pending != nil && pending.Left == leftToCheckpoint:
		notice.Left = "Variables and files were restored from the last checkpoint."
	case len(got.missing) == 0:
		return pending
	case pending != nil:
		notice.State, notice.Left = cmp.Or(pending.State, string(StateLost)), whatIsLeft(pending)
	default:
		notice.Left = "Its variables and files are back."
	}
	if pending != nil {
		notice.Cause = pending.Cause
	}
	notice.Left = sentences(notice.Left, damagedNewer(asleep, src),
		s.laterCells(s.ctx, asleep, src, "The effects of these later cells are lost:"), describeMissing(got.missing))
	return &notice
}
