// Package boltstore keeps sessions in a bbolt file, for a single daemon.
//
// A bbolt commit waits for the disk twice, which takes longer than a cell does.
// So writes gather in one open transaction, which also serves reads and is
// committed every second. Until then each is also in a journal beside the
// file, which is written but not synced. A killed daemon loses nothing. A power
// cut loses about the last second, in whole updates, and cannot corrupt the file.
package boltstore

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/kernelboxd/kernelboxd/internal/store"
)

const (
	lockTimeout     = 500 * time.Millisecond
	commitInterval  = time.Second
	maxJournalBytes = 8 << 20
	sweepBatch      = 1024 // expired receipts removed by one tick
)

var errClosed = errors.New("it is closed")

// Store is a store.Store in one file and its journal.
type Store struct {
	db   *bolt.DB
	id   string
	now  func() time.Time
	stop context.CancelFunc
	wg   sync.WaitGroup

	mu           sync.Mutex // guards all below
	journal      *journal
	pending      *tables // the file plus the journal; nil until it is next needed
	commitFailed bool
	closed       bool
	replicas     map[string]heartbeat
	leases       map[store.Key]store.Lease
	epoch        int64 // the last one granted
	epochCeiling int64 // the highest that the file knows may have been granted
}

var _ store.Store = (*Store)(nil)

// Open opens the store at path, or creates it. The journal is path + ".journal".
func Open(path string) (*Store, error) {
	s, err := open(path, time.Now)
	if err != nil {
		return nil, fmt.Errorf("open store %s: %w", path, err)
	}
	ctx, stop := context.WithCancel(context.Background())
	s.stop = stop
	s.wg.Go(func() { s.maintain(ctx) })
	return s, nil
}

func open(path string, now func() time.Time) (*Store, error) {
	db, err := bolt.Open(path, 0o600, &bolt.Options{Timeout: lockTimeout, FreelistType: bolt.FreelistMapType})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, errors.New("another kernelboxd is using it: stop that one, use another data directory, or share a Redis")
	}
	if err != nil {
		return nil, err
	}
	s := &Store{
		db:       db,
		now:      now,
		stop:     func() {},
		replicas: map[string]heartbeat{},
		leases:   map[store.Key]store.Lease{},
	}
	if err := db.Update(s.initialize); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	if s.journal, err = openJournal(path+".journal", s.id); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	// Committing here also folds in the journal of a daemon that was killed.
	if err := s.reserveEpochs(); err != nil {
		return nil, errors.Join(err, s.journal.close(), db.Close())
	}
	return s, nil
}

func (s *Store) initialize(tx *bolt.Tx) error {
	if meta := tx.Bucket([]byte(metaBucket)); meta != nil {
		if version := decodeInt(meta.Get([]byte(versionKey))); version > store.FormatVersion {
			return &store.VersionError{Found: int(version)}
		}
	}
	t, err := openTables(tx)
	if err != nil {
		return err
	}
	// The clock keeps epochs rising if the file was restored from a backup.
	s.epoch = max(t.number(epochKey), s.now().UnixMicro())
	if s.id = string(t.meta.Get([]byte(idKey))); s.id != "" {
		return nil
	}
	s.id = strings.ToLower(rand.Text())
	return errors.Join(t.meta.Put([]byte(idKey), []byte(s.id)), t.setNumber(versionKey, store.FormatVersion))
}

// ID implements store.Store.
func (s *Store) ID(context.Context) (string, error) { return s.id, nil }

// Close commits what is pending and unlocks the file.
func (s *Store) Close() error {
	s.stop()
	s.wg.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil
	}
	err := s.commit()
	s.closed = true
	return errors.Join(err, s.journal.close(), s.db.Close())
}

func (s *Store) maintain(ctx context.Context) {
	ticker := time.NewTicker(commitInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			_ = s.tick() // nothing is lost; the next write commits first, and reports a failure
		}
	}
}

func (s *Store) tick() error {
	return s.with(func(t *tables) error {
		swept, err := t.sweep(s.now().UnixMicro(), sweepBatch)
		if err != nil {
			return s.abandon(err)
		}
		if swept == 0 && s.journal.size == 0 {
			return nil
		}
		return s.commit()
	})
}

// with calls fn under the lock. Bytes that fn reads do not outlive it.
func (s *Store) with(fn func(*tables) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.begin(); err != nil {
		return err
	}
	return fn(s.pending)
}

// begin makes sure of an open transaction that holds all of the journal.
func (s *Store) begin() error {
	if s.closed {
		return unavailable(errClosed)
	}
	if s.pending != nil {
		return nil
	}
	tx, err := s.db.Begin(true)
	if err != nil {
		return unavailable(err)
	}
	t, err := openTables(tx)
	if err == nil {
		err = s.journal.replay(t.number(sequenceKey), t.apply)
	}
	if err != nil {
		return unavailable(errors.Join(err, tx.Rollback()))
	}
	s.pending = t
	return nil
}

// write applies a change and journals it, or does neither.
func (s *Store) write(c change) error {
	if s.commitFailed || s.journal.size > maxJournalBytes {
		if err := s.commit(); err != nil {
			return err
		}
	}
	if err := s.begin(); err != nil {
		return err
	}
	c.Sequence = s.pending.number(sequenceKey) + 1
	if err := s.pending.apply(c); err != nil {
		return s.abandon(err)
	}
	if err := s.journal.append(c); err != nil {
		return s.abandon(err)
	}
	return nil
}

// abandon drops a half-changed transaction. The journal rebuilds it.
func (s *Store) abandon(cause error) error {
	tx := s.pending.tx
	s.pending = nil
	return unavailable(errors.Join(cause, tx.Rollback()))
}

func (s *Store) commit() error {
	if err := s.begin(); err != nil {
		return err
	}
	err := s.pending.tx.Commit()
	s.pending = nil
	if err == nil {
		err = s.journal.clear()
	}
	if s.commitFailed = err != nil; s.commitFailed {
		return unavailable(err)
	}
	return nil
}

func unavailable(err error) error {
	return &store.UnavailableError{Backend: "the embedded store", Err: err}
}
