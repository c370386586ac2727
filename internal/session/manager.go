package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kernelboxd/kernelboxd/container"
	"github.com/kernelboxd/kernelboxd/internal/store"
)

const (
	storeTimeout  = 10 * time.Second
	engineTimeout = time.Minute
	probeSpacing  = 100 * time.Millisecond
	// bulkParallelism is how many sessions are worked on at once when many must be.
	bulkParallelism = 4
	// maxEvictions bounds how long one caller spends on making room.
	maxEvictions = 8
)

// Manager owns this replica's sessions.
type Manager struct {
	config   Config
	profiles atomic.Pointer[map[string]*Profile]
	pool     *pool
	standing standing
	replicas *sharedRead[[]store.Replica] // for all the calls that are being forwarded
	probe    *sharedRead[struct{}]        // of the store and the runtime, which anyone may ask for
	events   *eventLog
	boots    lock // bounds how many sandboxes start at once for callers
	saves    lock // bounds how many sessions are saved at once unasked

	ctx    context.Context // ends with ErrDraining
	cancel context.CancelCauseFunc
	tasks  sync.WaitGroup
	jobs   sync.WaitGroup // the tasks that serve a queue

	stopHeartbeat func()

	mu       sync.Mutex // guards the rest, and each session's pins
	sessions map[store.Key]*session
	occupied map[*session]struct{} // those that count towards MaxSessions
	draining bool
	closed   bool
}

// NewManager starts a manager, which adopts what the store knows and keeps the
// pool full. It needs neither the store nor the engine to be up.
func NewManager(config Config) *Manager {
	m := &Manager{
		config:   config,
		events:   newEventLog(),
		boots:    make(lock, cmp.Or(config.MaxBoots, 2*runtime.GOMAXPROCS(0))),
		saves:    make(lock, max(1, runtime.GOMAXPROCS(0)/2)),
		sessions: map[store.Key]*session{},
		occupied: map[*session]struct{}{},
	}
	m.ctx, m.cancel = context.WithCancelCause(context.Background())
	m.profiles.Store(&config.Profiles)
	m.replicas = newSharedRead(config.LeaseTTL/8, config.Store.Replicas)
	m.probe = newSharedRead(probeSpacing, func(ctx context.Context) (struct{}, error) { return struct{}{}, m.pingBackends(ctx) })
	m.pool = newPool(m)
	m.shareEvents()
	m.stopHeartbeat = m.startHeartbeat()
	m.spawn(func() { m.every(tendInterval, m.tend) })
	m.spawn(m.reapForever)
	m.spawn(m.pool.fillForever)
	return m
}

// SetProfiles replaces the profiles. Live sessions keep their image and limits,
// and follow the new egress rules.
func (m *Manager) SetProfiles(profiles map[string]*Profile) {
	m.profiles.Store(&profiles)
	m.pool.wake()
}

// profile returns an empty profile, which has no egress, for one that is gone.
func (m *Manager) profile(name string) *Profile {
	if profile := (*m.profiles.Load())[name]; profile != nil {
		return profile
	}
	return &Profile{Name: name}
}

// Ready reports why a new session could not be made now.
func (m *Manager) Ready(ctx context.Context) error {
	m.mu.Lock()
	draining := m.draining
	m.mu.Unlock()
	if draining {
		return ErrDraining
	}
	_, err := m.probe.fresh(ctx)
	if err == context.DeadlineExceeded { //nolint:errorlint // bare, so it is from waiting behind a ping that hangs, as the store's cannot
		return fmt.Errorf("%w: %w", container.ErrUnavailable, err)
	}
	return err
}

func (m *Manager) pingBackends(ctx context.Context) error {
	if _, err := m.config.Store.ID(ctx); err != nil {
		return err
	}
	return m.config.Runtime.Ping(ctx)
}

// Drain refuses new jobs, and waits for the accepted ones until ctx ends.
func (m *Manager) Drain(ctx context.Context) {
	m.mu.Lock()
	m.draining = true
	m.mu.Unlock()
	idle := make(chan struct{})
	m.spawn(func() {
		m.jobs.Wait()
		close(idle)
	})
	select {
	case <-idle:
	case <-ctx.Done():
	case <-m.ctx.Done():
	}
}

// Close saves the sessions and lets go of them, leaving their sandboxes and any
// cells in them running for the next daemon. It removes only the pool.
func (m *Manager) Close() error {
	m.mu.Lock()
	again := m.closed
	m.draining, m.closed = true, true
	m.mu.Unlock()
	if again {
		return nil
	}
	m.cancel(ErrDraining)
	m.tasks.Wait()

	ctx, cancel := context.WithTimeout(context.Background(), storeTimeout)
	defer cancel()
	var group errgroup.Group
	group.SetLimit(bulkParallelism)
	for _, s := range m.resident() {
		group.Go(func() error {
			defer s.disconnect()
			if err := s.flush(ctx); !errors.Is(err, ErrMoved) {
				return err
			}
			return nil // it has been handed over already
		})
	}
	err := group.Wait()
	m.closeEvents(ctx)
	m.stopHeartbeat()
	err = errors.Join(err, m.config.Store.Resign(ctx, m.config.Replica.ID))
	m.pool.close()
	if err != nil {
		return fmt.Errorf("hand the sessions over: %w", err)
	}
	return nil
}

// spawn runs a task that Close waits for. Once it is too late for that, the next daemon has the work.
func (m *Manager) spawn(task func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.closed {
		m.tasks.Go(task)
	}
}

func (m *Manager) every(interval time.Duration, task func()) {
	for pause(m.ctx, interval) {
		task()
	}
}

// pause reports whether the time passed before ctx ended.
func pause(ctx context.Context, duration time.Duration) bool {
	select {
	case <-time.After(duration):
		return true
	case <-ctx.Done():
		return false
	}
}

func (m *Manager) resident() []*session {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Values(m.sessions))
}

// occupy gives s one of the replica's places for a sandbox, and makes room if it
// must. A tenant that is at its quota gets no room made.
func (m *Manager) occupy(s *session, quota int) error {
	for tried := map[*session]bool{}; ; {
		placed, ofTenant := m.tryOccupy(s)
		switch {
		case placed:
			return nil
		case quota > 0 && ofTenant >= quota:
			return store.ErrQuota
		case len(tried) == maxEvictions || !m.evictOne(tried):
			return fmt.Errorf("%w: all %d are in use. Delete a session, or raise --max-sessions", ErrAtCapacity, m.config.MaxSessions)
		}
	}
}

func (m *Manager) tryOccupy(s *session) (placed bool, ofTenant int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.occupied) < m.config.MaxSessions {
		m.occupied[s] = struct{}{}
		return true, 0
	}
	for other := range m.occupied {
		if other.key.Tenant == s.key.Tenant {
			ofTenant++
		}
	}
	return false, ofTenant
}

func (m *Manager) vacate(s *session) {
	m.mu.Lock()
	delete(m.occupied, s)
	m.mu.Unlock()
	m.pool.wake()
}

func (m *Manager) occupancy() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.occupied)
}
