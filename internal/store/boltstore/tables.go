package boltstore

import (
	"errors"
	"slices"

	bolt "go.etcd.io/bbolt"

	"github.com/kernelboxd/kernelboxd/internal/store"
)

// tables is the stored format, seen through a transaction. A session is known
// by its name, or by its id, which is the digest of the name.
type tables struct {
	tx       *bolt.Tx
	meta     *bolt.Bucket
	records  *bolt.Bucket // name -> last use, JSON
	live     *bolt.Bucket // name, if it has a sandbox
	unused   *bolt.Bucket // last use, name, if it has none
	deadline *bolt.Bucket // name -> expiry, if it is hibernated and has one
	overdue  *bolt.Bucket // that expiry, name
	history  *bolt.Bucket // id, number -> JSON
	totals   *bolt.Bucket // id -> entries and bytes in the history
	receipts *bolt.Bucket // id, digest of the idempotency key -> expiry, JSON
	expiries *bolt.Bucket // expiry, key in receipts
}

// present is the value in a bucket that is only a set of keys.
var present = []byte{1}

func openTables(tx *bolt.Tx) (*tables, error) {
	var errs []error
	bucket := func(name string) *bolt.Bucket {
		b, err := tx.CreateBucketIfNotExists([]byte(name))
		errs = append(errs, err)
		return b
	}
	t := &tables{
		tx:       tx,
		meta:     bucket(metaBucket),
		records:  bucket("records"),
		live:     bucket("live"),
		unused:   bucket("unused"),
		deadline: bucket("deadline"),
		overdue:  bucket("overdue"),
		history:  bucket("history"),
		totals:   bucket("totals"),
		receipts: bucket("receipts"),
		expiries: bucket("expiries"),
	}
	return t, errors.Join(errs...)
}

func (t *tables) number(key string) int64 { return decodeInt(t.meta.Get([]byte(key))) }

func (t *tables) setNumber(key string, n int64) error { return t.meta.Put([]byte(key), encodeInt(n)) }

func (t *tables) apply(c change) error {
	if err := errors.Join(t.setNumber(sequenceKey, c.Sequence), t.unindex(c.Name)); err != nil {
		return err
	}
	if c.Save == nil {
		return t.deleteSession(c.Name)
	}
	id := digest(c.Name)
	return errors.Join(
		t.putRecord(c.Name, c.Save),
		t.putExecutions(id, c.Save.Executions),
		t.putReceipts(id, c.Save.Receipts),
	)
}

func (t *tables) unindex(name []byte) error {
	old := t.records.Get(name)
	if old == nil {
		return nil
	}
	err := errors.Join(t.live.Delete(name), t.unused.Delete(slices.Concat(old[:intBytes], name)))
	if deadline := t.deadline.Get(name); deadline != nil {
		err = errors.Join(err, t.overdue.Delete(slices.Concat(deadline, name)), t.deadline.Delete(name))
	}
	return err
}

func (t *tables) putRecord(name []byte, save *store.Encoded) error {
	lastUsed := encodeInt(save.LastUsed)
	if err := t.records.Put(name, slices.Concat(lastUsed, save.Record)); err != nil {
		return err
	}
	if save.Live {
		return t.live.Put(name, present)
	}
	err := t.unused.Put(slices.Concat(lastUsed, name), present)
	if save.Deadline != 0 {
		deadline := encodeInt(save.Deadline)
		err = errors.Join(err, t.deadline.Put(name, deadline), t.overdue.Put(slices.Concat(deadline, name), present))
	}
	return err
}

func (t *tables) putExecutions(id []byte, executions []store.EncodedExecution) error {
	if len(executions) == 0 {
		return nil
	}
	var entries, size int64
	if totals := t.totals.Get(id); totals != nil {
		entries, size = decodeInt(totals), decodeInt(totals[intBytes:])
	}
	for _, execution := range executions {
		key := slices.Concat(id, encodeInt(execution.Number))
		old := t.history.Get(key)
		if old == nil {
			entries++
		}
		size += int64(len(execution.Value) - len(old))
		if err := t.history.Put(key, execution.Value); err != nil {
			return err
		}
	}
	for entries > 1 && (entries > store.MaxHistoryEntries || size > store.MaxHistoryBytes) {
		oldest, value := t.history.Cursor().Seek(id)
		entries--
		size -= int64(len(value))
		if err := t.history.Delete(oldest); err != nil {
			return err
		}
	}
	return t.totals.Put(id, slices.Concat(encodeInt(entries), encodeInt(size)))
}

func (t *tables) putReceipts(id []byte, receipts []store.EncodedReceipt) error {
	for _, receipt := range receipts {
		key, expiry := slices.Concat(id, digest(receipt.Key)), encodeInt(receipt.Expires)
		err := errors.Join(
			t.deleteReceipt(key),
			t.receipts.Put(key, slices.Concat(expiry, receipt.Value)),
			t.expiries.Put(slices.Concat(expiry, key), present),
		)
		if err != nil {
			return err
		}
	}
	return nil
}

func (t *tables) deleteReceipt(key []byte) error {
	old := t.receipts.Get(key)
	if old == nil {
		return nil
	}
	return errors.Join(t.expiries.Delete(slices.Concat(old[:intBytes], key)), t.receipts.Delete(key))
}

func (t *tables) deleteSession(name []byte) error {
	id := digest(name)
	for _, key := range keysUnder(t.history, id) {
		if err := t.history.Delete(key); err != nil {
			return err
		}
	}
	for _, key := range keysUnder(t.receipts, id) {
		if err := t.deleteReceipt(key); err != nil {
			return err
		}
	}
	return errors.Join(t.totals.Delete(id), t.records.Delete(name))
}

// sweep removes up to limit receipts that have expired, and counts them.
func (t *tables) sweep(now int64, limit int) (int, error) {
	var expired [][]byte
	for key := range scan(t.expiries, nil, nil) {
		if len(expired) == limit || decodeInt(key) > now {
			break
		}
		expired = append(expired, key[intBytes:])
	}
	for _, key := range expired {
		if err := t.deleteReceipt(key); err != nil {
			return 0, err
		}
	}
	return len(expired), nil
}

// overQuota reports whether a sandbox for the session would be one too many.
func (t *tables) overQuota(key store.Key, quota int) bool {
	if quota <= 0 || t.live.Get(sessionName(key)) != nil {
		return false
	}
	return len(keysUnder(t.live, tenantPrefix(key.Tenant))) >= quota
}
