package redisstore

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/kernelboxd/kernelboxd/internal/store"
)

// Save implements store.Store.
func (s *Store) Save(ctx context.Context, lease store.Lease, update store.Update) error {
	encoded, err := store.Encode(lease.Key, update)
	if err != nil {
		return err
	}
	args := []any{
		token(lease), s.writes.Add(1), lease.Key.Thread, encoded.Record, encoded.Live, encoded.LastUsed, encoded.Deadline, update.Quota,
		store.MaxHistoryEntries, store.MaxHistoryBytes, time.Now().UnixMicro(),
		len(encoded.Executions), len(encoded.Receipts),
	}
	for _, execution := range encoded.Executions {
		args = append(args, execution.Number, execution.Value)
	}
	for _, receipt := range encoded.Receipts {
		args = append(args, receipt.Key, receipt.Expires, receipt.Value)
	}
	_, err = s.call(ctx, "save", lease.Key, args...)
	return err
}

// Delete implements store.Store.
func (s *Store) Delete(ctx context.Context, lease store.Lease) error {
	_, err := s.call(ctx, "delete", lease.Key, token(lease), s.writes.Add(1), lease.Key.Thread)
	return err
}

// Get implements store.Store.
func (s *Store) Get(ctx context.Context, key store.Key) (store.Record, error) {
	reply, err := s.call(ctx, "get", key)
	if err != nil {
		return store.Record{}, err
	}
	return store.DecodeRecord(key, []byte(reply[0]))
}

// List implements store.Store.
func (s *Store) List(ctx context.Context, tenant, after string, limit int) ([]store.Record, error) {
	if limit < 1 {
		return nil, store.ErrLimit
	}
	reply, err := s.call(ctx, "list", store.Key{Tenant: tenant}, after, limit)
	if err != nil {
		return nil, err
	}
	return decodeRecords(reply)
}

// Live implements store.Store.
func (s *Store) Live(ctx context.Context) ([]store.Record, error) {
	reply, err := s.call(ctx, "live", store.Key{})
	if err != nil {
		return nil, err
	}
	return decodeRecords(reply)
}

// decodeRecords decodes a reply in which each record follows its name.
func decodeRecords(reply []string) ([]store.Record, error) {
	records := make([]store.Record, 0, len(reply)/2)
	for pair := range slices.Chunk(reply, 2) {
		key, err := parseName(pair[0])
		if err != nil {
			return nil, err
		}
		record, err := store.DecodeRecord(key, []byte(pair[1]))
		if err != nil {
			return nil, err
		}
		records = append(records, record)
	}
	return records, nil
}

func parseName(name string) (store.Key, error) {
	tenant, thread, _ := strings.Cut(name, ":")
	tenant, tenantErr := url.QueryUnescape(tenant)
	thread, threadErr := url.QueryUnescape(thread)
	if err := errors.Join(tenantErr, threadErr); err != nil {
		return store.Key{}, fmt.Errorf("decode session name %q: %w", name, err)
	}
	return store.Key{Tenant: tenant, Thread: thread}, nil
}

// Keys implements store.Store.
func (s *Store) Keys(ctx context.Context) ([]store.Key, error) { return s.keys(ctx, "keys") }

// Unused implements store.Store.
func (s *Store) Unused(ctx context.Context, before time.Time, limit int) ([]store.Key, error) {
	return s.earliest(ctx, "unused", before, limit)
}

// Overdue implements store.Store.
func (s *Store) Overdue(ctx context.Context, before time.Time, limit int) ([]store.Key, error) {
	return s.earliest(ctx, "overdue", before, limit)
}

func (s *Store) earliest(ctx context.Context, operation string, before time.Time, limit int) ([]store.Key, error) {
	if limit < 1 {
		return nil, store.ErrLimit
	}
	return s.keys(ctx, operation, before.UnixMicro(), limit)
}

// keys runs an operation that lists sessions by name.
func (s *Store) keys(ctx context.Context, operation string, args ...any) ([]store.Key, error) {
	reply, err := s.call(ctx, operation, store.Key{}, args...)
	if err != nil {
		return nil, err
	}
	keys := make([]store.Key, len(reply))
	for i, name := range reply {
		if keys[i], err = parseName(name); err != nil {
			return nil, err
		}
	}
	return keys, nil
}

// Executions implements store.Store. It loads about store.MaxPageBytes at most.
func (s *Store) Executions(ctx context.Context, key store.Key, after int64, limit int) ([]store.Execution, error) {
	if limit < 1 {
		return nil, store.ErrLimit
	}
	reply, err := s.call(ctx, "executions", key, after, limit, store.MaxPageBytes)
	if err != nil {
		return nil, err
	}
	return store.DecodeExecutions(reply)
}

// Receipt implements store.Store.
func (s *Store) Receipt(ctx context.Context, key store.Key, idempotencyKey string) (store.Receipt, error) {
	reply, err := s.call(ctx, "receipt", key, idempotencyKey)
	if err != nil {
		return store.Receipt{}, err
	}
	receipt, err := store.DecodeReceipt(idempotencyKey, []byte(reply[0]))
	if err == nil && !time.Now().Before(receipt.ExpiresAt) {
		return store.Receipt{}, store.ErrNotFound
	}
	return receipt, err
}
