package session

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/kernelboxd/kernelboxd/internal/store"
)

const (
	// saveDelay keeps the store off the path of a cell. A daemon that is killed
	// loses this much history, and nothing that a promise rests on.
	saveDelay      = 200 * time.Millisecond
	saveRetryDelay = time.Second
)

// journal is what the store has yet to be told. An entry stays until it is
// saved, so a reader who looks here first never misses one.
type journal struct {
	changes, saved int // the record is unsaved while these differ
	doubted        int // the lease is in doubt until this change is saved
	saving         bool
	executions     map[int64]*store.Execution
	receipts       map[string]*store.Receipt
	bytes          int // of executions
}

func executionBytes(execution *store.Execution) int {
	return len(execution.Code) + len(execution.Reply)
}

// addExecution keeps to the history's own bounds while the store is down.
func (j *journal) addExecution(execution store.Execution) {
	if j.executions == nil {
		j.executions = map[int64]*store.Execution{}
	}
	j.dropExecution(execution.Number)
	j.executions[execution.Number] = &execution
	j.bytes += executionBytes(&execution)
	for len(j.executions) > store.MaxHistoryEntries || j.bytes > store.MaxHistoryBytes && len(j.executions) > 1 {
		j.dropExecution(slices.Min(slices.Collect(maps.Keys(j.executions))))
	}
}

func (j *journal) dropExecution(number int64) {
	if execution := j.executions[number]; execution != nil {
		j.bytes -= executionBytes(execution)
		delete(j.executions, number)
	}
}

func (j *journal) addReceipt(receipt store.Receipt) {
	if j.receipts == nil {
		j.receipts = map[string]*store.Receipt{}
	}
	j.receipts[receipt.Key] = &receipt
}

// addTo puts the entries in an update, and returns what to call once it is saved.
func (j *journal) addTo(update *store.Update) (saved func()) {
	changes := j.changes
	executions, receipts := maps.Clone(j.executions), maps.Clone(j.receipts)
	for _, number := range slices.Sorted(maps.Keys(executions)) {
		update.Executions = append(update.Executions, *executions[number])
	}
	for _, receipt := range receipts {
		update.Receipts = append(update.Receipts, *receipt)
	}
	return func() {
		j.saved = changes
		for number, execution := range executions {
			if j.executions[number] == execution {
				j.dropExecution(number)
			}
		}
		maps.DeleteFunc(j.receipts, func(key string, receipt *store.Receipt) bool { return receipts[key] == receipt })
	}
}

func (j *journal) clear() { *j = journal{saving: j.saving} }

// saveSoonLocked has the record and the journal saved in the background.
func (s *session) saveSoonLocked() {
	s.unsaved.changes++
	if !s.unsaved.saving {
		s.unsaved.saving = s.spawn(s.saveUntilClean)
	}
}

func (s *session) saveUntilClean() {
	delay := saveDelay
	for pause(s.ctx, delay) {
		if err := s.flush(s.ctx); err != nil {
			if delay != saveRetryDelay && s.ctx.Err() == nil {
				s.log.Warn("could not save the session; trying until it works", "err", err)
			}
			delay = saveRetryDelay
			continue
		}
		delay = saveDelay
		s.mu.Lock()
		clean := s.unsaved.changes == s.unsaved.saved
		s.unsaved.saving = !clean
		s.mu.Unlock()
		if clean {
			return
		}
	}
}

// flush saves what is unsaved.
func (s *session) flush(ctx context.Context) error {
	s.mu.Lock()
	clean := s.unsaved.changes == s.unsaved.saved
	s.mu.Unlock()
	if clean {
		return nil
	}
	return s.proveLease(ctx)
}

// commit changes the record if, and only if, the change could be saved. It runs
// change twice, on a copy and then on the record.
func (s *session) commit(ctx context.Context, quota int, change func(*store.Record)) error {
	if err := s.write.acquire(ctx); err != nil {
		return err
	}
	defer s.write.release()

	s.mu.Lock()
	update := store.Update{Record: s.record, Quota: quota}
	saved := s.unsaved.addTo(&update)
	s.mu.Unlock()
	change(&update.Record)
	if exists(&update.Record) {
		err := s.fenced(ctx, func(ctx context.Context, lease store.Lease) error {
			return s.manager.config.Store.Save(ctx, lease, update)
		})
		if storeIsDown(err) { // it may have been applied all the same, so it is written over
			s.mu.Lock()
			s.saveSoonLocked()
			s.mu.Unlock()
		}
		if err != nil {
			return fmt.Errorf("save the session: %w", err)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	saved()
	change(&s.record)
	return nil
}

// erase deletes all that the store holds about the session.
func (s *session) erase(ctx context.Context) error {
	if err := s.write.acquire(ctx); err != nil {
		return err
	}
	defer s.write.release()
	if err := s.fenced(ctx, s.manager.config.Store.Delete); err != nil {
		return fmt.Errorf("delete the session: %w", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.record = store.Record{}
	s.unsaved.clear()
	return nil
}
