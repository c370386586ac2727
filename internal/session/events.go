package session

import (
	"context"
	"crypto/rand"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/kernelboxd/kernelboxd/internal/store"
)

// The types of an [Event].
const (
	EventStarted          = "session.started"
	EventExpired          = "session.expired"
	EventHibernated       = "session.hibernated"
	EventWoken            = "session.woken"
	EventRestored         = "session.restored"
	EventCheckpointed     = "checkpoint.taken"
	EventCheckpointFailed = "checkpoint.failed"
	EventDeleted          = "session.deleted"
	EventKernelLost       = "kernel.lost"
	EventCellStarted      = "execution.started"
	EventCellEnded        = "execution.ended"
	// EventGap stands for events that are no longer held, or may have been lost. List the sessions again.
	EventGap = "events.missed"
)

// Event is something that happened to a session.
type Event struct {
	ID        string    `json:"id"`
	Type      string    `json:"type"`
	Session   ThreadID  `json:"session,omitempty"`
	Time      time.Time `json:"time"`
	Execution int64     `json:"execution,omitempty"` // its number
	Detail    string    `json:"detail,omitempty"`    // a cause, or a cell's status
}

func gapAt(id string) Event { return Event{ID: id, Type: EventGap, Time: time.Now().UTC()} }

// eventLog holds each tenant's latest events. Readers pull from it, so a slow one holds up nobody.
type eventLog struct {
	origin string      // tells this process's ids from another's
	relay  *eventRelay // if set, events come by way of the store, with its ids

	mu      sync.Mutex
	tenants map[string]*tenantEvents
}

type tenantEvents struct {
	held    []Event // oldest first; that one only marks a position
	count   int     // of those that this process has numbered
	readers int
	changed chan struct{} // closed at the next event; nil while nobody waits
}

func newEventLog() *eventLog {
	return &eventLog{origin: rand.Text()[:8], tenants: map[string]*tenantEvents{}}
}

func (l *eventLog) tenantLocked(name string) *tenantEvents {
	if l.tenants[name] == nil {
		start := Event{}
		if l.relay == nil {
			start.ID = l.id(0)
		}
		l.tenants[name] = &tenantEvents{held: []Event{start}}
	}
	return l.tenants[name]
}

func (l *eventLog) id(count int) string { return l.origin + "-" + strconv.Itoa(count) }

func (t *tenantEvents) latest() string { return t.held[len(t.held)-1].ID }

func (t *tenantEvents) add(events ...Event) {
	t.held = append(t.held, events...)
	t.held = t.held[max(0, len(t.held)-1-store.EventsKept):]
	if t.changed != nil {
		close(t.changed)
		t.changed = nil
	}
}

func (s *session) emit(event Event) {
	// Only a hibernation that was forced on the session has a cause.
	if event.Type == EventKernelLost || event.Type == EventExpired || event.Type == EventHibernated && event.Detail != "" {
		s.manager.config.Observer.KernelDied(deathOf(event.Detail))
	}
	event.Session, event.Time = ThreadID(s.key.Thread), time.Now().UTC()
	s.manager.events.add(s.key, event)
}

func (l *eventLog) add(key store.Key, event Event) {
	if l.relay != nil {
		l.relay.add(key, event)
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	t := l.tenantLocked(key.Tenant)
	t.count++
	event.ID = l.id(t.count)
	t.add(event)
}

// positions returns the latest id of each tenant that has a reader.
func (l *eventLog) positions() map[string]string {
	l.mu.Lock()
	defer l.mu.Unlock()
	positions := map[string]string{}
	for name, t := range l.tenants {
		if t.readers > 0 {
			positions[name] = t.latest()
		}
	}
	return positions
}

// merge takes the store's events from the latest that is held here on, or else all that the store has.
func (l *eventLog) merge(tenant string, events []Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch t := l.tenantLocked(tenant); {
	case events[0].ID != t.latest():
		t.held = nil
		t.add(events...)
	case len(events) > 1:
		t.add(events[1:]...)
	}
}

// EventReader follows one tenant's events. It must be closed.
type EventReader struct {
	manager *Manager
	tenant  *tenantEvents
	after   string
}

// FollowEvents begins after the event with the given id, or now if that is empty.
func (m *Manager) FollowEvents(ctx context.Context, tenant Tenant, after string) (*EventReader, error) {
	l := m.events
	l.mu.Lock()
	r := &EventReader{manager: m, tenant: l.tenantLocked(tenant.Name), after: after}
	r.tenant.readers++
	l.mu.Unlock()
	if l.relay != nil { // the id may come from a replica that is ahead of this one
		if err := l.relay.catchUp(ctx); err != nil {
			r.Close()
			return nil, err
		}
	}
	if after == "" {
		l.mu.Lock()
		defer l.mu.Unlock()
		r.after = r.tenant.latest()
	}
	return r, nil
}

// Close ends the reader.
func (r *EventReader) Close() {
	l := r.manager.events
	l.mu.Lock()
	defer l.mu.Unlock()
	r.tenant.readers--
}

// Next waits for further events.
func (r *EventReader) Next(ctx context.Context) ([]Event, error) {
	for {
		events, changed := r.unread()
		if len(events) > 0 {
			r.after = events[len(events)-1].ID
			return events, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-r.manager.ctx.Done():
			return nil, ErrDraining
		}
	}
}

func (r *EventReader) unread() ([]Event, <-chan struct{}) {
	l, t := r.manager.events, r.tenant
	l.mu.Lock()
	defer l.mu.Unlock()
	if t.changed == nil {
		t.changed = make(chan struct{})
	}
	for i := range slices.Backward(t.held) {
		if t.held[i].ID == r.after {
			return slices.Clone(t.held[i+1:]), t.changed
		}
	}
	return append([]Event{gapAt(t.held[0].ID)}, t.held[1:]...), t.changed
}
