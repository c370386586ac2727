package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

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
		s.want(id)
		defer s.want("")
		s.leaveStep(ctx)
		notice := &store.Notice{
			Cause:      "The session was restored to a checkpoint.",
			State:      string(StateRewound),
			FilesOlder: true,
			Left:       fmt.Sprintf("Variables and files are as they were after cell #%d.", src.Execution),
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
	fresh.box.heir.Store(s)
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
			record.Sandbox, record.Notice = &fresh.plan, arrivalNotice(notice, &got)
			record.Generation++
			record.Saved = rewound(record, src, len(travel.Uploads) > 0)
			record.Saved.Travel = *travel
		})
	}
	if err != nil {
		pool.drop(fresh, err)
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

// arrivalNotice adds to a restore's own notice, which may be nil, all that the checkpoint lacks.
func arrivalNotice(own *store.Notice, got *loaded) *store.Notice {
	if len(got.missing) > 0 {
		own = cmp.Or(own, &store.Notice{Cause: "The session was moved to this point of the conversation.", Left: "Its variables and files are as they were then."})
		own = revised(own, StateRestored, sentences(own.Left, describeMissing(got.missing)))
	}
	if own == nil {
		return got.source.untold()
	}
	return following(got.source.untold(), *own)
}

// untold is the loss that the model had not heard of at the checkpoint. src may be nil.
func (src *source) untold() *store.Notice {
	if src == nil || src.Untold == nil || ownState(src.Untold) == StateRewound && src.Untold.Earlier == "" {
		return nil
	}
	notice := *src.Untold
	notice.ToldIn, notice.ToldShell = 0, false
	return &notice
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
