package session

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/kernelboxd/kernelboxd/internal/store"
)

// Phase is what a session is doing.
type Phase string

// The phases.
const (
	PhaseStarting   Phase = "starting"
	PhaseIdle       Phase = "idle"
	PhaseBusy       Phase = "busy"
	PhaseHibernated Phase = "hibernated"
	PhaseExpired    Phase = "expired"
)

// Info describes a session. It leaves out the env, which may hold secrets.
type Info struct {
	ID         ThreadID
	Phase      Phase
	KernelID   string
	Profile    string
	Labels     map[string]string
	Generation int
	Executions int64
	CreatedAt  time.Time
	LastUsedAt time.Time
	ExpiresAt  time.Time // zero without a TTL
	TTL        time.Duration
	IdleTTL    time.Duration
}

// Info neither wakes the session nor renews it.
func (h *Handle) Info() (Info, error) {
	record := h.session.snapshot()
	if !exists(&record) {
		return Info{}, ErrNotFound
	}
	return h.session.manager.describe(&record), nil
}

func (m *Manager) describe(record *store.Record) Info {
	phase := PhaseIdle
	switch {
	case record.Sandbox == nil && record.Hibernated && !outOfTime(record):
		phase = PhaseHibernated
	case record.Sandbox == nil:
		phase = PhaseExpired
	case !record.Sandbox.Started:
		phase = PhaseStarting
	case record.Running != nil:
		phase = PhaseBusy
	}
	return Info{
		ID:         ThreadID(record.Thread),
		Phase:      phase,
		KernelID:   record.KernelID,
		Profile:    record.Profile,
		Labels:     record.Labels,
		Generation: record.Generation,
		Executions: record.Executions,
		CreatedAt:  record.CreatedAt,
		LastUsedAt: record.LastUsedAt,
		ExpiresAt:  record.ExpiresAt,
		TTL:        record.TTL,
		IdleTTL:    cmp.Or(record.IdleTTL, m.config.IdleTTL),
	}
}

// Filter selects a page of a tenant's sessions.
type Filter struct {
	Labels map[string]string // all must match
	Phase  Phase             // empty is any
	After  ThreadID
	Limit  int
}

func (f *Filter) matches(info *Info) bool {
	for name, want := range f.Labels {
		if got, has := info.Labels[name]; !has || got != want {
			return false
		}
	}
	return f.Phase == "" || f.Phase == info.Phase
}

const listBatch = 500

// List returns sessions in the order of their ids, and whether more follow.
func (m *Manager) List(ctx context.Context, tenant Tenant, filter Filter) (page []Info, more bool, err error) {
	for after := string(filter.After); ; {
		records, err := m.config.Store.List(ctx, tenant.Name, after, listBatch)
		if err != nil {
			return nil, false, fmt.Errorf("list the sessions: %w", err)
		}
		for i := range records {
			info := m.describe(m.freshest(&records[i]))
			if !filter.matches(&info) {
				continue
			}
			if len(page) == filter.Limit {
				return page, true, nil
			}
			page = append(page, info)
		}
		if len(records) < listBatch {
			return page, false, nil
		}
		after = records[len(records)-1].Thread
	}
}

// freshest prefers the record in memory, which the store's copy trails.
func (m *Manager) freshest(stored *store.Record) *store.Record {
	m.mu.Lock()
	s := m.sessions[stored.Key]
	m.mu.Unlock()
	if s != nil {
		if record := s.snapshot(); exists(&record) {
			return &record
		}
	}
	return stored
}
