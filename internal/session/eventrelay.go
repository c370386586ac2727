package session

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/kernelboxd/kernelboxd/internal/store"
)

const (
	// relayInterval lets one write carry the events of many cells.
	relayInterval = 50 * time.Millisecond
	relayBatch    = 512
	settleTimeout = time.Second
	// maxUnsent is how many events wait out an outage. Later ones become a gap.
	maxUnsent = 4 * store.EventsKept
)

// eventRelay passes this replica's events to a shared store, and copies those
// of the tenants who have a reader here, whichever replica wrote them, into the log.
type eventRelay struct {
	config *Config
	shared store.EventStore
	log    *eventLog
	hurry  chan struct{}

	// Only the goroutine that makes the rounds uses these.
	run       string
	confirmed int64
	sentAt    time.Time

	mu      sync.Mutex // guards the rest; taken under a session's
	unsent  []unsentEvent
	dropped map[string]bool // tenants whose last unsent event is a gap
	next    *round
}

type unsentEvent struct {
	key  store.Key
	body []byte
}

// round is one exchange with the store.
type round struct {
	done chan struct{}
	err  error // of its read; set before done is closed
}

// shareEvents starts the relay, if the store is one that replicas share.
func (m *Manager) shareEvents() {
	shared, ok := m.config.Store.(store.EventStore)
	if !ok {
		return
	}
	m.events.relay = &eventRelay{
		config: &m.config, shared: shared, log: m.events, hurry: make(chan struct{}, 1),
		run: rand.Text(), dropped: map[string]bool{}, next: &round{done: make(chan struct{})},
	}
	m.spawn(func() { m.events.relay.relayForever(m.ctx) })
}

// settleEvents gives a session's events their place before another replica can own it and add more.
func (s *session) settleEvents(ctx context.Context) {
	if relay := s.manager.events.relay; relay != nil && relay.owes(s.key) {
		ctx, cancel := context.WithTimeout(ctx, settleTimeout)
		defer cancel()
		_ = relay.catchUp(ctx) // they are sent later, then
	}
}

// closeEvents sends the last events. If it cannot, the other replicas announce a gap.
func (m *Manager) closeEvents(ctx context.Context) {
	if relay := m.events.relay; relay != nil {
		if err := relay.send(ctx, true); err != nil {
			m.config.Log.Warn("could not share the last events", "err", err)
		}
	}
}

func (r *eventRelay) add(key store.Key, event Event) {
	tenant, body := key.Tenant, mustMarshal(event)
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case len(r.unsent) < maxUnsent:
		delete(r.dropped, tenant)
	case r.dropped[tenant]:
		return
	default:
		r.dropped[tenant], body = true, mustMarshal(gapAt(""))
	}
	r.unsent = append(r.unsent, unsentEvent{key, body})
}

func (r *eventRelay) owes(key store.Key) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.ContainsFunc(r.unsent, func(e unsentEvent) bool { return e.key == key })
}

// catchUp waits for a round that begins after the call.
func (r *eventRelay) catchUp(ctx context.Context) error {
	r.mu.Lock()
	round := r.next
	r.mu.Unlock()
	select {
	case r.hurry <- struct{}{}:
	default:
	}
	select {
	case <-round.done:
		return round.err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (r *eventRelay) relayForever(ctx context.Context) {
	ticker := time.NewTicker(relayInterval)
	defer ticker.Stop()
	for failing := false; ; {
		select {
		case <-ticker.C:
		case <-r.hurry:
		case <-ctx.Done():
			r.next.err = ErrDraining
			close(r.next.done) // and it stays the next for all who ask later
			return
		}
		r.mu.Lock()
		current := r.next
		r.next = &round{done: make(chan struct{})}
		r.mu.Unlock()
		err := r.send(ctx, false)
		current.err = r.receive(ctx)
		close(current.done)
		if err = errors.Join(err, current.err); err != nil && !failing && ctx.Err() == nil {
			r.config.Log.Warn("could not share events; trying until it works", "err", err)
		}
		failing = err != nil
	}
}

// send writes the events that wait as it begins, or else a sign of life if one is due.
func (r *eventRelay) send(ctx context.Context, last bool) error {
	r.mu.Lock()
	waiting := r.unsent
	r.mu.Unlock()
	for due := last || time.Since(r.sentAt) >= r.config.LeaseTTL/3; due || len(waiting) > 0; due = false {
		count := min(len(waiting), relayBatch)
		batch := store.EventBatch{
			Replica: r.config.Replica.ID, Run: r.run, Before: r.confirmed,
			Gap: mustMarshal(gapAt("")), TTL: r.config.LeaseTTL,
		}
		for _, event := range waiting[:count] {
			batch.Events = append(batch.Events, store.TenantEvent{Tenant: event.key.Tenant, Body: event.body})
		}
		if waiting = waiting[count:]; last && len(waiting) == 0 {
			batch.TTL = 0
		}
		if err := r.shared.AppendEvents(ctx, batch); err != nil {
			return err
		}
		r.confirmed, r.sentAt = r.confirmed+int64(count), time.Now()
		r.mu.Lock()
		r.unsent = r.unsent[count:]
		r.mu.Unlock()
	}
	return nil
}

func (r *eventRelay) receive(ctx context.Context) error {
	from := r.log.positions()
	if len(from) == 0 {
		return nil
	}
	byTenant, err := r.shared.ReadEvents(ctx, from)
	for tenant, entries := range byTenant {
		events := make([]Event, len(entries))
		for i, entry := range entries {
			if json.Unmarshal(entry.Body, &events[i]) != nil {
				events[i] = gapAt("")
			}
			events[i].ID = entry.ID
		}
		r.log.merge(tenant, events)
	}
	return err
}
