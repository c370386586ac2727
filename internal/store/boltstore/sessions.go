package boltstore

import (
	"bytes"
	"context"
	"slices"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/kernelboxd/kernelboxd/internal/store"
)

// Save implements store.Store.
func (s *Store) Save(_ context.Context, lease store.Lease, update store.Update) error {
	encoded, err := store.Encode(lease.Key, update)
	if err != nil {
		return err
	}
	return s.with(func(t *tables) error {
		if !s.holds(lease) {
			return store.ErrFenced
		}
		if encoded.Live && t.overQuota(lease.Key, update.Quota) {
			return store.ErrQuota
		}
		// However fast receipts arrive, expired ones leave as fast.
		if _, err := t.sweep(s.now().UnixMicro(), len(encoded.Receipts)); err != nil {
			return s.abandon(err)
		}
		return s.write(change{Name: sessionName(lease.Key), Save: &encoded})
	})
}

// Delete implements store.Store.
func (s *Store) Delete(_ context.Context, lease store.Lease) error {
	return s.with(func(*tables) error {
		if !s.holds(lease) {
			return store.ErrFenced
		}
		return s.write(change{Name: sessionName(lease.Key)})
	})
}

// Get implements store.Store.
func (s *Store) Get(_ context.Context, key store.Key) (store.Record, error) {
	records, err := s.records(func(*tables) [][]byte { return [][]byte{sessionName(key)} })
	if err != nil {
		return store.Record{}, err
	}
	return records[0], nil
}

// List implements store.Store.
func (s *Store) List(_ context.Context, tenant, after string, limit int) ([]store.Record, error) {
	if limit < 1 {
		return nil, store.ErrLimit
	}
	return s.records(func(t *tables) (names [][]byte) {
		for name := range scan(t.records, tenantPrefix(tenant), []byte(after+"\x00")) {
			if names = append(names, name); len(names) == limit {
				break
			}
		}
		return names
	})
}

// Live implements store.Store.
func (s *Store) Live(context.Context) ([]store.Record, error) {
	return s.records(func(t *tables) [][]byte { return keysUnder(t.live, nil) })
}

// records loads the sessions that choose names. It decodes outside the lock.
func (s *Store) records(choose func(*tables) [][]byte) ([]store.Record, error) {
	var keys []store.Key
	var values [][]byte
	err := s.with(func(t *tables) error {
		for _, name := range choose(t) {
			value := t.records.Get(name)
			if value == nil {
				return store.ErrNotFound
			}
			keys, values = append(keys, parseName(name)), append(values, bytes.Clone(value[intBytes:]))
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	records := make([]store.Record, len(keys))
	for i, key := range keys {
		if records[i], err = store.DecodeRecord(key, values[i]); err != nil {
			return nil, err
		}
	}
	return records, nil
}

// Keys implements store.Store.
func (s *Store) Keys(context.Context) (keys []store.Key, err error) {
	err = s.with(func(t *tables) error {
		for _, name := range keysUnder(t.records, nil) {
			keys = append(keys, parseName(name))
		}
		return nil
	})
	return keys, err
}

// Unused implements store.Store.
func (s *Store) Unused(_ context.Context, before time.Time, limit int) ([]store.Key, error) {
	return s.earliest(func(t *tables) *bolt.Bucket { return t.unused }, before, limit)
}

// Overdue implements store.Store.
func (s *Store) Overdue(_ context.Context, before time.Time, limit int) ([]store.Key, error) {
	return s.earliest(func(t *tables) *bolt.Bucket { return t.overdue }, before, limit)
}

// earliest reads an index whose keys are a time and a name.
func (s *Store) earliest(index func(*tables) *bolt.Bucket, before time.Time, limit int) ([]store.Key, error) {
	if limit < 1 {
		return nil, store.ErrLimit
	}
	var keys []store.Key
	err := s.with(func(t *tables) error {
		for entry := range scan(index(t), nil, nil) {
			if len(keys) == limit || decodeInt(entry) >= before.UnixMicro() {
				break
			}
			keys = append(keys, parseName(entry[intBytes:]))
		}
		return nil
	})
	return keys, err
}

// Executions implements store.Store. It loads about store.MaxPageBytes at most.
func (s *Store) Executions(_ context.Context, key store.Key, after int64, limit int) ([]store.Execution, error) {
	if limit < 1 {
		return nil, store.ErrLimit
	}
	var values [][]byte
	err := s.with(func(t *tables) error {
		size := 0
		for _, value := range scan(t.history, digest(sessionName(key)), append(encodeInt(after), 0)) {
			size += len(value)
			if len(values) == limit || len(values) > 0 && size > store.MaxPageBytes {
				break
			}
			values = append(values, bytes.Clone(value))
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return store.DecodeExecutions(values)
}

// Receipt implements store.Store.
func (s *Store) Receipt(_ context.Context, key store.Key, idempotencyKey string) (store.Receipt, error) {
	var value []byte
	err := s.with(func(t *tables) error {
		value = bytes.Clone(t.receipts.Get(slices.Concat(digest(sessionName(key)), digest([]byte(idempotencyKey)))))
		return nil
	})
	if err != nil {
		return store.Receipt{}, err
	}
	if value == nil || decodeInt(value) <= s.now().UnixMicro() {
		return store.Receipt{}, store.ErrNotFound
	}
	return store.DecodeReceipt(idempotencyKey, value[intBytes:])
}
