package session

import (
	"cmp"
	"context"
	"errors"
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
	Aliases    []string // of KernelID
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
		Aliases:    record.Aliases,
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
	err = m.each(ctx, tenant, filter.After, func(info Info) bool {
		if filter.matches(&info) {
			if more = len(page) == filter.Limit; !more {
				page = append(page, info)
			}
		}
		return !more
	})
	return page, more, err
}

// Each visits a tenant's sessions in the order of their ids, until visit returns false.
func (m *Manager) Each(ctx context.Context, tenant Tenant, visit func(Info) bool) error {
	return m.each(ctx, tenant, "", visit)
}

func (m *Manager) each(ctx context.Context, tenant Tenant, after ThreadID, visit func(Info) bool) error {
	for {
		records, err := m.config.Store.List(ctx, tenant.Name, string(after), listBatch)
		if err != nil {
			return fmt.Errorf("list the sessions: %w", err)
		}
		for i := range records {
			if !visit(m.describe(m.freshest(&records[i]))) {
				return nil
			}
		}
		if len(records) < listBatch {
			return nil
		}
		after = ThreadID(records[len(records)-1].Thread)
	}
}

// Describe is [Handle.Info] for a session that another replica may own.
func (m *Manager) Describe(ctx context.Context, tenant Tenant, thread ThreadID) (Info, error) {
	record, err := m.config.Store.Get(ctx, store.Key{Tenant: tenant.Name, Thread: string(thread)})
	if errors.Is(err, store.ErrNotFound) {
		return Info{}, ErrNotFound
	}
	if err != nil {
		return Info{}, fmt.Errorf("read the session: %w", err)
	}
	return m.describe(m.freshest(&record)), nil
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
