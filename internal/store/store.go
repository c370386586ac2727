// Package store defines what the daemon keeps about sessions, and the contract
// of the backends that keep it.
//
// A replica is one daemon. It writes to a session only under that session's
// lease, which lasts for as long as the replica's heartbeat does. Each lease has
// a higher epoch than all before it, so a stalled replica's writes are refused.
package store

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// FormatVersion is the version of all that a backend holds. A backend refuses
// to open a later one.
const FormatVersion = 1

// A session's history keeps its newest executions within both bounds, and
// always the very newest.
const (
	MaxHistoryEntries = 1000
	MaxHistoryBytes   = 32 << 20
)

var (
	// ErrNotFound means that there is no such record or receipt.
	ErrNotFound = errors.New("not in the store")
	// ErrFenced means that the lease was released or has passed to another.
	ErrFenced = errors.New("the lease on the session is no longer held")
	// ErrOusted is an ErrFenced from a store that can lose data, when it knows that another replica took the lease.
	ErrOusted = fmt.Errorf("%w: another replica took it", ErrFenced)
	// ErrQuota means that the tenant has all the live sessions it may have.
	ErrQuota = errors.New("the tenant's session quota is used up")
)

// UnavailableError means that the backend did not answer, or cannot take
// writes for now. A write that fails so may still have been applied.
type UnavailableError struct {
	Backend string // as an operator would name it, such as "Redis"
	Err     error
}

func (e *UnavailableError) Error() string { return e.Backend + " is unavailable: " + e.Err.Error() }
func (e *UnavailableError) Unwrap() error { return e.Err }

// Key names a session. Both parts are arbitrary text.
type Key struct {
	Tenant string `json:"tenant"`
	Thread string `json:"thread"`
}

// Replica is one daemon, and where the others reach it.
type Replica struct {
	ID  string `json:"id"`
	URL string `json:"url"`
}

// Lease names the replica that owns a session.
type Lease struct {
	Key   Key
	Owner Replica
	Epoch int64 // positive and below 2^53
}

// Update is one atomic write to a session. Applying it twice is harmless.
type Update struct {
	Record Record
	// Quota, if positive, refuses an update that would give the tenant more
	// records with a sandbox than this. A record that has one already passes.
	Quota      int
	Executions []Execution // each replaces any with the same number
	Receipts   []Receipt   // each replaces any with the same key
}

// Store is implemented by each backend, and checked by package storetest.
type Store interface {
	// ID returns the random id made when the store was first used. A store
	// that has lost its data has a new one.
	ID(ctx context.Context) (string, error)

	// Heartbeat keeps the replica, and so its leases, alive for ttl. It reports
	// whether the replica was alive until then.
	Heartbeat(ctx context.Context, self Replica, ttl time.Duration) (wasAlive bool, err error)
	// Resign ends the replica's life at once.
	Resign(ctx context.Context, replicaID string) error
	// Replicas lists those that are alive.
	Replicas(ctx context.Context) ([]Replica, error)
	// Acquire returns the lease of another replica that is alive, if one holds
	// it, and otherwise grants a new lease to self. No record need exist.
	Acquire(ctx context.Context, key Key, self Replica) (Lease, error)
	// Release gives a lease up. It does nothing if the lease is no longer held.
	Release(ctx context.Context, lease Lease) error

	// Save applies all of the update or none of it. Make a session's writes one at
	// a time: one that has failed is then never applied after a later one.
	Save(ctx context.Context, lease Lease, update Update) error
	// Delete removes the record, history and receipts, if any. The lease stays.
	Delete(ctx context.Context, lease Lease) error

	Get(ctx context.Context, key Key) (Record, error)
	// List returns a tenant's records whose thread sorts bytewise after the given one.
	List(ctx context.Context, tenant, after string, limit int) ([]Record, error)
	// Live returns every record that has a sandbox.
	Live(ctx context.Context) ([]Record, error)
	// Keys names every record, as of one moment and in no order.
	Keys(ctx context.Context) ([]Key, error)
	// Unused returns records with no sandbox that were last used before the
	// given time, oldest first.
	Unused(ctx context.Context, before time.Time, limit int) ([]Key, error)
	// Overdue returns hibernated records that expire before the given time, earliest first.
	Overdue(ctx context.Context, before time.Time, limit int) ([]Key, error)
	// Executions returns the history after the given number, oldest first.
	Executions(ctx context.Context, key Key, after int64, limit int) ([]Execution, error)
	// Receipt finds an idempotency key that has not expired.
	Receipt(ctx context.Context, key Key, idempotencyKey string) (Receipt, error)

	Close() error
}
