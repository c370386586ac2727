package session

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/kernelboxd/kernelboxd/internal/store"
)

// Execution is a cell in a session's history.
type Execution struct {
	ID        string
	Number    int64
	Source    string // "api" or "notebook"
	Language  Language
	Code      string
	StartedAt time.Time
	Reply     Reply // only its status is set while it runs
}

// Executions returns up to limit cells after the given number, oldest first,
// and whether more follow. It neither wakes the session nor renews it.
func (h *Handle) Executions(ctx context.Context, after int64, limit int) (page []Execution, more bool, err error) {
	s := h.session
	record := s.snapshot()
	if !exists(&record) {
		return nil, false, ErrNotFound
	}
	if err := s.flush(ctx); err != nil {
		return nil, false, err
	}
	entries, err := s.manager.config.Store.Executions(ctx, s.key, after, limit)
	if err != nil {
		return nil, false, fmt.Errorf("read the history: %w", err)
	}
	for _, entry := range entries {
		execution := Execution{
			ID:        entry.ID,
			Number:    entry.Number,
			Source:    entry.Source,
			Language:  Language(entry.Language),
			Code:      entry.Code,
			StartedAt: entry.StartedAt,
			Reply:     Reply{Status: StatusAborted},
		}
		if entry.Reply != nil {
			if err := json.Unmarshal(entry.Reply, &execution.Reply); err != nil {
				return nil, false, fmt.Errorf("read the reply of cell %d: %w", entry.Number, err)
			}
		} else if entry.Number > record.Executions || record.Running != nil && record.Running.Number == entry.Number {
			execution.Reply.Status = StatusRunning
		}
		page = append(page, execution)
	}
	return page, len(page) > 0 && page[len(page)-1].Number < record.Executions, nil
}

func (s *session) execution(ctx context.Context, number int64) (store.Execution, error) {
	s.mu.Lock()
	unsaved := s.unsaved.executions[number]
	s.mu.Unlock()
	if unsaved != nil {
		return *unsaved, nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), storeTimeout)
	defer cancel()
	entries, err := s.manager.config.Store.Executions(ctx, s.key, number-1, 1)
	if err != nil {
		return store.Execution{}, fmt.Errorf("read the history: %w", err)
	}
	if len(entries) == 0 || entries[0].Number != number {
		return store.Execution{}, store.ErrNotFound
	}
	return entries[0], nil
}

// Undone reports whether a restore or a rewind has taken back the effects of a cell in the history.
func (h *Handle) Undone(number int64) bool {
	return isUndone(h.session.snapshot().Saved.Undone, number)
}
