package session

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kernelboxd/kernelboxd/internal/store"
)

const (
	keyLifetime = 24 * time.Hour
	maxKeyBytes = 256
	// maxEarlierRuns bounds a receipt, whose key runs again after each rewind.
	maxEarlierRuns = 64
)

var errKeyReused = fmt.Errorf("%w. Send a new key with new code", ErrKeyReused)

// journalLocked notes a cell in the history and, if it has a key, on a receipt.
// The replies are nil until it ends.
func (s *session) journalLocked(c *cell, reply, slimReply json.RawMessage) {
	s.unsaved.addExecution(store.Execution{
		Number:         c.Number,
		ID:             c.ExecutionID,
		Source:         c.source,
		Language:       string(c.language),
		Code:           c.code,
		IdempotencyKey: c.IdempotencyKey,
		StartedAt:      c.StartedAt,
		Reply:          reply,
	})
	if c.IdempotencyKey != "" {
		s.keys.add(c.IdempotencyKey)
		s.unsaved.addReceipt(store.Receipt{
			Key:         c.IdempotencyKey,
			Fingerprint: c.Fingerprint,
			ExecutionID: c.ExecutionID,
			Number:      c.Number,
			ExpiresAt:   c.StartedAt.Add(keyLifetime),
			Reply:       slimReply,
			Earlier:     c.Earlier,
		})
	}
	s.saveSoonLocked()
}

// replayEarly spares a finished call's repeat the wait behind other cells.
func (s *session) replayEarly(ctx context.Context, request *Request, fingerprint string) (*Reply, error) {
	key := request.IdempotencyKey
	s.mu.Lock()
	wouldWait := request.Step == nil && s.queue.running != nil && s.queue.withKey(key) == nil
	s.mu.Unlock()
	if !wouldWait {
		return nil, nil //nolint:nilnil // as from replay
	}
	runs, err := s.runsOf(ctx, key)
	if err != nil {
		return nil, err
	}
	return s.replay(ctx, runs, fingerprint, false)
}

// runsOf lists the cells that had this key, newest first.
func (s *session) runsOf(ctx context.Context, key string) ([]store.Receipt, error) {
	receipt, err := s.receipt(ctx, key)
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	runs := append([]store.Receipt{receipt}, receipt.Earlier...)
	runs[0].Earlier = nil
	return runs, nil
}

// asEarlier makes the runs of a key fit for the receipt of its next one.
func asEarlier(runs []store.Receipt) []store.Receipt {
	var earlier []store.Receipt
	for _, run := range runs[:min(len(runs), maxEarlierRuns)] {
		run.Reply = nil
		earlier = append(earlier, run)
	}
	return earlier
}

// receiptBefore is what the key of a cell that will not run goes back to.
func receiptBefore(c *cell) store.Receipt {
	if len(c.Earlier) == 0 {
		return store.Receipt{Key: c.IdempotencyKey, ExpiresAt: c.StartedAt}
	}
	receipt := c.Earlier[0]
	receipt.Earlier = c.Earlier[1:]
	return receipt
}

// replay returns the reply of the run that no restore has taken back, or nil if the
// code has yet to run. In its own turn a job knows that no other will finish that run.
func (s *session) replay(ctx context.Context, runs []store.Receipt, fingerprint string, ownTurn bool) (*Reply, error) {
	undone := s.snapshot().Saved.Undone
	i := slices.IndexFunc(runs, func(run store.Receipt) bool { return !isUndone(undone, run.Number) })
	if i < 0 {
		return nil, nil //nolint:nilnil // a new key is no failure
	}
	receipt := runs[i]
	switch {
	case receipt.Fingerprint != fingerprint:
		return nil, errKeyReused
	case receipt.Reply == nil && !ownTurn:
		return nil, nil //nolint:nilnil // it may be running
	}
	stored := receipt.Reply
	if entry, err := s.execution(ctx, receipt.Number); err == nil && entry.ID == receipt.ExecutionID && entry.Reply != nil {
		stored = entry.Reply
	}
	if stored == nil {
		failure := unknownOutcome()
		reply := s.bareReply(StatusAborted, StateKept, failure.Name, failure.Value)
		reply.ExecutionID = receipt.ExecutionID
		return reply.asReplay(), nil
	}
	var reply Reply
	if err := json.Unmarshal(stored, &reply); err != nil {
		return nil, fmt.Errorf("read the stored reply: %w", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.record.Notice != nil && s.record.Notice.ToldIn == receipt.Number {
		s.record.Notice = nil
		s.saveSoonLocked()
	}
	return reply.asReplay(), nil
}

func (s *session) receipt(ctx context.Context, key string) (store.Receipt, error) {
	s.mu.Lock()
	unsaved, known := s.unsaved.receipts[key], exists(&s.record) && s.keys.mayHold(key)
	s.mu.Unlock()
	switch {
	case key == "", !known, unsaved != nil && !time.Now().Before(unsaved.ExpiresAt):
		return store.Receipt{}, store.ErrNotFound
	case unsaved != nil:
		return *unsaved, nil
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	return s.manager.config.Store.Receipt(ctx, s.key, key)
}
