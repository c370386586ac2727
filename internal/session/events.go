package session

import (
	"context"
	"crypto/rand"
	"strconv"
	"strings"
	"sync"
	"time"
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
	// EventGap stands for events that are no longer held. List the sessions again.
	EventGap = "events.missed"
)

// eventsKept is how many of a tenant's events a reader can resume from.
const eventsKept = 4096

// Event is something that happened to a session.
type Event struct {
	ID        string    `json:"id"`
	Type      string    `json:"type"`
	Session   ThreadID  `json:"session,omitempty"`
	Time      time.Time `json:"time"`
	Execution int64     `json:"execution,omitempty"` // its number
	Detail    string    `json:"detail,omitempty"`    // a cause, or a cell's status
}

// eventLog holds each tenant's latest events. Readers pull from it, so a slow one holds up nobody.
type eventLog struct {
	origin string // tells this process's ids from another's

	mu      sync.Mutex
	tenants map[string]*tenantEvents
}

type tenantEvents struct {
	ring    []Event // event n, from 0, is at n % eventsKept
	count   int
	changed chan struct{} // closed at the next event; nil while nobody waits
}

func newEventLog() *eventLog {
	return &eventLog{origin: rand.Text()[:8], tenants: map[string]*tenantEvents{}}
}

func (l *eventLog) tenantLocked(name string) *tenantEvents {
	if l.tenants[name] == nil {
		l.tenants[name] = &tenantEvents{}
	}
	return l.tenants[name]
}

func (l *eventLog) id(count int) string { return l.origin + "-" + strconv.Itoa(count) }

func (s *session) emit(event Event) {
	// Only a hibernation that was forced on the session has a cause.
	if event.Type == EventKernelLost || event.Type == EventExpired || event.Type == EventHibernated && event.Detail != "" {
		s.manager.config.Observer.KernelDied(deathOf(event.Detail))
	}
	l := s.manager.events
	l.mu.Lock()
	defer l.mu.Unlock()
	t := l.tenantLocked(s.key.Tenant)
	event.ID, event.Session, event.Time = l.id(t.count+1), ThreadID(s.key.Thread), time.Now().UTC()
	if len(t.ring) < eventsKept {
		t.ring = append(t.ring, event)
	} else {
		t.ring[t.count%eventsKept] = event
	}
	t.count++
	if t.changed != nil {
		close(t.changed)
		t.changed = nil
	}
}

// LatestEventID returns the id after which a tenant's new events will come.
func (m *Manager) LatestEventID(tenant Tenant) string {
	l := m.events
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.id(l.tenantLocked(tenant.Name).count)
}

// NextEvents waits for a tenant's events after the one with the given id.
func (m *Manager) NextEvents(ctx context.Context, tenant Tenant, after string) ([]Event, error) {
	for {
		events, changed := m.events.after(tenant.Name, after)
		if len(events) > 0 {
			return events, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-m.ctx.Done():
			return nil, ErrDraining
		}
	}
}

func (l *eventLog) after(tenant, id string) (events []Event, changed <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	t := l.tenantLocked(tenant)
	oldest := t.count - len(t.ring)
	number, ours := strings.CutPrefix(id, l.origin+"-")
	seen, err := strconv.Atoi(number)
	if !ours || err != nil || seen < oldest || seen > t.count {
		seen = oldest
		events = append(events, Event{ID: l.id(oldest), Type: EventGap, Time: time.Now().UTC()})
	}
	for n := seen; n < t.count; n++ {
		events = append(events, t.ring[n%eventsKept])
	}
	if t.changed == nil {
		t.changed = make(chan struct{})
	}
	return events, t.changed
}
