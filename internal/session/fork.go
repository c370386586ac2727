package session

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/kernelboxd/kernelboxd/internal/store"
)

// Fork makes a new session, which must not exist, from a checkpoint of this
// one, or from its present state if id is empty. The fork has the same
// settings, no history, and no sandbox until its first call.
func (h *Handle) Fork(ctx context.Context, to ThreadID, id string) (Info, error) {
	s := h.session
	if _, err := h.Info(); err != nil {
		return Info{}, err
	}
	target, err := s.manager.Open(ctx, h.tenant, to)
	if _, elsewhere := errors.AsType[*RemoteError](err); elsewhere {
		return Info{}, ErrExists
	}
	if err != nil {
		return Info{}, err
	}
	defer target.Close()
	if _, err := target.Info(); err == nil {
		return Info{}, ErrExists
	}
	if id == "" {
		if id, err = h.presentCheckpoint(ctx); err != nil {
			return Info{}, err
		}
	}
	src, err := s.openCheckpoint(ctx, id)
	if err != nil {
		return Info{}, err
	}
	if err := target.session.becomeForkOf(ctx, s, src); err != nil {
		return Info{}, err
	}
	return target.Info()
}

// presentCheckpoint leaves a hibernated session asleep.
func (h *Handle) presentCheckpoint(ctx context.Context) (string, error) {
	if record := h.session.snapshot(); record.Hibernated && !record.Saved.Dirty && !record.Saved.FilesOnly {
		return record.Saved.Head, nil
	}
	taken, err := h.Checkpoint(ctx)
	return taken.ID, err
}

func (s *session) becomeForkOf(ctx context.Context, parent *session, src *source) error {
	if err := s.life.acquire(ctx); err != nil {
		return err
	}
	defer s.life.release()
	if record := s.snapshot(); exists(&record) {
		return ErrExists
	}
	from, now := parent.snapshot(), time.Now()
	fork := store.Record{
		Version: store.FormatVersion, Key: s.key, KernelID: uuid.NewString(), Profile: from.Profile, Generation: 1,
		CreatedAt: now, StartedAt: now, LastUsedAt: now,
		// The count goes on from the parent's, so that no saved output is written over.
		Executions: src.Execution,
		Notice:     &store.Notice{Cause: "The fork that made this session did not finish.", FilesLost: true},
	}
	Options{Env: from.Env, Labels: from.Labels, TTL: from.TTL, IdleTTL: from.IdleTTL}.applyTo(&fork)
	// The record comes first, so that a crash leaves no chunks that nothing leads to.
	if err := s.commit(ctx, 0, func(record *store.Record) { *record = fork }); err != nil {
		return err
	}
	copyCtx, cancel := context.WithTimeout(ctx, saveTimeout)
	defer cancel()
	err := parent.shelf(&from).CopyTo(copyCtx, s.shelf(&fork), src.ID)
	if err == nil {
		err = s.commit(ctx, 0, func(record *store.Record) {
			record.Hibernated, record.Notice = true, src.untold()
			record.Saved = store.Saved{Checkpoints: []store.Checkpoint{src.Checkpoint}, Head: src.ID}
		})
	}
	if err != nil {
		_ = s.eraseWithCheckpoints(ctx) // if it stays, its notice says what happened
		return fmt.Errorf("copy the checkpoint: %w", err)
	}
	s.emit(Event{Type: EventHibernated})
	return nil
}
