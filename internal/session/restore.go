package session

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/kernelboxd/kernelboxd/internal/guest"
	"github.com/kernelboxd/kernelboxd/internal/store"
)

// maxUndone bounds the record. The keys of spans that drop out replay, and so never run twice.
const maxUndone = 256

// Restore puts variables and files back to a checkpoint, in its turn. If it
// fails, the session is as it was.
func (h *Handle) Restore(ctx context.Context, id string) (Info, error) {
	s := h.session
	if _, err := h.Info(); err != nil {
		return Info{}, err
	}
	defer s.use()()
	err := s.inTurn(ctx, func(ctx context.Context) error {
		src, err := s.openCheckpoint(ctx, id)
		if err != nil {
			return err
		}
		if _, err := h.sandbox(ctx, Options{}); err != nil {
			return err
		}
		s.leaveStep(ctx)
		notice := &store.Notice{
			Cause: "The session was restored to a checkpoint.",
			State: string(StateRewound),
			Left:  fmt.Sprintf("Variables and files are as they were after cell #%d.", src.Execution),
		}
		travel := s.snapshot().Saved.Travel
		travel.Uploads = nil
		return h.replace(ctx, src, &travel, notice)
	})
	if err != nil {
		return Info{}, err
	}
	return h.Info()
}

// replace moves the session to a new sandbox that holds a checkpoint, or
// nothing if src is nil, and the uploads of the given travel. The notice may be
// nil. Only the running job may call it.
func (h *Handle) replace(ctx context.Context, src *source, travel *store.Travel, notice *store.Notice) error {
	s := h.session
	pool := s.manager.pool
	if err := s.life.acquire(ctx); err != nil {
		return err
	}
	defer s.life.release()
	old, err := s.attach()
	if err != nil {
		return err
	}
	record := s.snapshot()
	profile, err := s.manager.profileFor(h.tenant, record.Profile)
	if err != nil {
		return err
	}
	fresh, err := pool.take(ctx, profile, record.Env, func(store.Sandbox) error { return nil })
	if err != nil {
		return err
	}
	var got loaded
	if src != nil {
		got, err = s.loadInto(ctx, fresh, src, false)
	}
	if err == nil && got.harmful {
		err = fmt.Errorf("%w: its variables crash the kernel", ErrCheckpointFailed)
	}
	if err == nil {
		err = carry(ctx, old, fresh.box, travel.Uploads)
	}
	if err == nil {
		err = s.commit(ctx, 0, func(record *store.Record) {
			record.Sandbox, record.Notice = &fresh.plan, withMissing(notice, got.missing)
			record.Generation++
			record.Saved = rewound(record, src, len(travel.Uploads) > 0)
			record.Saved.Travel = *travel
		})
	}
	if err != nil {
		pool.destroy(fresh)
		return err
	}
	s.swap(old, fresh)
	return nil
}

func (s *session) swap(old *sandbox, fresh *spare) {
	s.manager.pool.forget(fresh.plan.ID)
	s.disconnect()
	s.mu.Lock()
	s.late, s.remarks = nil, nil
	s.announceDeathLocked()
	s.mu.Unlock()
	s.own(fresh.box)
	s.announceKernel()
	s.manager.spawn(func() { s.manager.remove(old.id) })
	s.emit(Event{Type: EventRestored})
}

func carry(ctx context.Context, from, to *sandbox, paths []string) error {
	for _, path := range paths {
		_, content, err := from.guest.ReadFile(ctx, path)
		if _, refused := errors.AsType[*guest.Error](err); refused {
			continue // it has been removed since
		}
		if err == nil {
			_, err = to.guest.WriteFile(ctx, path, content)
			_ = content.Close()
		}
		if err != nil {
			return fmt.Errorf("carry an upload over: %w", err)
		}
	}
	return nil
}

func withMissing(notice *store.Notice, missing []Skipped) *store.Notice {
	if len(missing) == 0 {
		return notice
	}
	partial := store.Notice{Cause: "The session was moved to this point of the conversation.", Left: "Its variables and files are as they were then."}
	if notice != nil {
		partial = *notice
	}
	partial.State, partial.Left = string(StateRestored), sentences(partial.Left, describeMissing(missing))
	return &partial
}

// rewound returns the index with src as its head, and all since then undone.
func rewound(record *store.Record, src *source, dirty bool) store.Saved {
	saved := record.Saved
	saved.Head, saved.Dirty, saved.FilesOnly, saved.Undone = "", dirty, false, nil
	since := store.Span{First: 1, Last: record.Executions}
	if src != nil {
		saved.Head, saved.Undone, since.First = src.ID, slices.Clone(src.Undone), src.Execution+1
	}
	if since.First <= since.Last {
		saved.Undone = append(saved.Undone, since)
	}
	saved.Undone = saved.Undone[max(0, len(saved.Undone)-maxUndone):]
	return saved
}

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
			record.Hibernated, record.Notice = true, nil
			record.Saved = store.Saved{Checkpoints: []store.Checkpoint{src.Checkpoint}, Head: src.ID}
		})
	}
	if err != nil {
		if undoErr := s.destroyCheckpoints(ctx); undoErr == nil {
			_ = s.erase(context.WithoutCancel(ctx)) // else its notice says what happened
		}
		return fmt.Errorf("copy the checkpoint: %w", err)
	}
	s.emit(Event{Type: EventHibernated})
	return nil
}
