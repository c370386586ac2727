package session

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/kernelboxd/kernelboxd/internal/store"
)

const (
	keyLifetime = 24 * time.Hour
	maxKeyBytes = 256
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
	return s.replay(ctx, key, fingerprint, false)
}

// replay returns the reply of the call that had this key, or nil if the code has
// yet to run. In its own turn a job knows that no other will finish that call.
func (s *session) replay(ctx context.Context, key, fingerprint string, ownTurn bool) (*Reply, error) {
	receipt, err := s.receipt(ctx, key)
	switch {
	case errors.Is(err, store.ErrNotFound):
		return nil, nil //nolint:nilnil // a new key is no failure
	case err != nil:
		return nil, err
	case isUndone(s.snapshot().Saved.Undone, receipt.Number):
		return nil, nil //nolint:nilnil // what it did has been taken back
	case receipt.Fingerprint != fingerprint:
		return nil, errKeyReused
	case receipt.Reply == nil && !ownTurn:
		return nil, nil //nolint:nilnil // it may be running
	case receipt.Reply == nil:
		failure := unknownOutcome()
		reply := s.bareReply(StatusAborted, StateKept, failure.Name, failure.Value)
		reply.ExecutionID = receipt.ExecutionID
		return reply.asReplay(), nil
	}
	stored := receipt.Reply
	if entry, err := s.execution(ctx, receipt.Number); err == nil && entry.ID == receipt.ExecutionID && entry.Reply != nil {
		stored = entry.Reply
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
