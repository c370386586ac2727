package store

import (
	"context"
	"time"
)

// EventsKept is how many of a tenant's events a reader can resume from.
const EventsKept = 4096

// EventStore is a [Store] that replicas share, and so pass their events through.
// It gives each tenant's events one order, and ids that every replica knows.
type EventStore interface {
	// AppendEvents adds those of the batch that it does not have yet, so a call
	// may be repeated. Where it finds that any writer's events may have been lost,
	// it adds the batch's Gap for every tenant.
	AppendEvents(ctx context.Context, batch EventBatch) error
	// ReadEvents takes an id for each tenant, and returns the entries from that one
	// on, or all if that is not held. A tenant's first entry is always there, and
	// only marks a position.
	ReadEvents(ctx context.Context, from map[string]string) (map[string][]EventEntry, error)
}

// EventBatch is the next events of one writer, and its sign of life.
type EventBatch struct {
	Replica string
	Run     string // tells this process from an earlier one with the same replica id
	Before  int64  // how many of its events the store has confirmed
	Events  []TenantEvent
	Gap     []byte
	// TTL is how soon the writer will call again. Zero says that it has no more.
	TTL time.Duration
}

// TenantEvent is an event that has no id yet.
type TenantEvent struct {
	Tenant string
	Body   []byte
}

// EventEntry is an event in its place.
type EventEntry struct {
	ID   string
	Body []byte
}
