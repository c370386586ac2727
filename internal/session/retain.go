package session

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kernelboxd/kernelboxd/internal/checkpoint"
	"github.com/kernelboxd/kernelboxd/internal/store"
)

// withHead returns the index with a new checkpoint as its head, and within its
// bounds. The one with the id wanted, if any, stays.
func withHead(saved store.Saved, head store.Checkpoint, limit int, wanted string) store.Saved {
	saved.Head, saved.Dirty, saved.FilesOnly = head.ID, false, false
	saved.Checkpoints = append(slices.Clone(saved.Checkpoints), head)
	for {
		counts := map[string]int{}
		for _, c := range saved.Checkpoints {
			counts[c.Kind]++
		}
		candidates := slices.DeleteFunc(slices.Clone(saved.Checkpoints), func(c store.Checkpoint) bool {
			return c.ID == head.ID || c.ID == wanted || counts[kindAuto] > autoKept && c.Kind != kindAuto
		})
		if len(candidates) == 0 || counts[kindAuto] <= autoKept && len(saved.Checkpoints) <= limit {
			return saved
		}
		// The commonest kind gives way, so that a long graph run does not push out those taken by hand.
		oldest := slices.MaxFunc(candidates, func(a, b store.Checkpoint) int { return counts[a.Kind] - counts[b.Kind] })
		saved.Checkpoints = slices.DeleteFunc(saved.Checkpoints, func(c store.Checkpoint) bool { return c.ID == oldest.ID })
	}
}

// want keeps a checkpoint from being pushed out by one that is taken on the way to it.
func (s *session) want(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.wanted = id
}

// collectLater removes the chunks that no checkpoint needs any more.
func (s *session) collectLater() {
	s.spawn(func() {
		if s.saving.acquire(s.ctx) != nil {
			return
		}
		defer s.saving.release()
		err := s.proveLease(s.ctx) // and that the store lists no more than we do
		record := s.snapshot()
		if err == nil && exists(&record) {
			var keep []string
			for _, c := range record.Saved.Checkpoints {
				keep = append(keep, c.ID)
			}
			ctx, cancel := context.WithTimeout(s.ctx, saveTimeout)
			defer cancel()
			err = s.shelf(&record).Guarded(s.proveLease).Collect(ctx, keep)
		}
		if err != nil && s.ctx.Err() == nil {
			s.log.Warn("could not collect unused chunks; the next checkpoint tries again", "err", err)
		}
	})
}

// eraseWithCheckpoints removes the checkpoints before the record, since nothing
// would lead to them after. Once begun, it does not stop for a hang-up. The
// caller holds the life lock.
func (s *session) eraseWithCheckpoints(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), saveTimeout)
	defer cancel()
	if s.manager.config.Checkpoints == nil {
		return s.erase(ctx)
	}
	s.mu.Lock()
	s.stopSavingLocked()
	s.mu.Unlock()
	if err := s.saving.acquire(ctx); err != nil {
		return err
	}
	defer s.saving.release()
	record := s.snapshot()
	if len(record.Saved.Checkpoints) > 0 {
		if err := s.disownCheckpoints(ctx); err != nil {
			return err
		}
	}
	if err := s.shelf(&record).Guarded(s.proveLease).Destroy(ctx); err != nil {
		return fmt.Errorf("remove the checkpoints: %w", err)
	}
	return s.erase(ctx)
}

func (s *session) stopSavingLocked() {
	if s.stopSaving != nil {
		s.stopSaving()
	}
}

// disownCheckpoints changes nothing unless both stores answer. What it leaves
// is truthful, should the rest of the delete fail.
func (s *session) disownCheckpoints(ctx context.Context) error {
	if err := s.manager.config.Checkpoints.Ping(ctx); err != nil && !errors.Is(err, checkpoint.ErrFull) {
		return err
	}
	return s.commit(ctx, 0, func(record *store.Record) {
		if record.Hibernated {
			record.Notice = &store.Notice{Cause: "The session was deleted.", FilesLost: true}
		}
		record.Saved, record.Hibernated = store.Saved{Dirty: record.Sandbox != nil}, false
	})
}
