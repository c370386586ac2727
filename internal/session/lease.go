package session

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/kernelboxd/kernelboxd/internal/store"
)

// standing is what a replica knows about its own leases.
type standing struct {
	mu     sync.Mutex
	until  time.Time // no other replica can take one before
	cutOff bool      // the last heartbeat failed
}

func (st *standing) now() (lapsed, cutOff bool) {
	st.mu.Lock()
	defer st.mu.Unlock()
	return !time.Now().Before(st.until), st.cutOff
}

// startHeartbeat outlasts the manager's other tasks, which can take longer than a
// lease to end. No heartbeat is under way once stop has returned.
func (m *Manager) startHeartbeat() (stop func()) {
	m.heartbeat()
	ctx, cancel := context.WithCancel(context.Background())
	var beating sync.WaitGroup
	beating.Go(func() {
		for pause(ctx, m.config.LeaseTTL/3) {
			m.heartbeat()
		}
	})
	return func() {
		cancel()
		beating.Wait()
	}
}

// heartbeat renews the leases. After any gap it has each session written again,
// which drops those that another replica has taken and restores those that the
// store has lost.
func (m *Manager) heartbeat() {
	ctx, cancel := context.WithTimeout(context.Background(), m.config.LeaseTTL/2)
	defer cancel()
	sent := time.Now()
	wasAlive, err := m.config.Store.Heartbeat(ctx, m.config.Replica, m.config.LeaseTTL)
	lapsed, wasCutOff := m.standing.now()
	if err != nil {
		m.config.Log.Warn("could not renew this replica's leases", "err", err)
	}
	if err == nil && (lapsed || wasCutOff || !wasAlive) {
		for _, s := range m.resident() {
			s.doubtLease()
		}
	}
	m.standing.mu.Lock()
	defer m.standing.mu.Unlock()
	if m.standing.cutOff = err != nil; err == nil {
		m.standing.until = sent.Add(m.config.LeaseTTL)
	}
}

// AwaitDeath returns nil once the store no longer counts a replica as alive.
func (m *Manager) AwaitDeath(ctx context.Context, replica store.Replica) error {
	for pause(ctx, m.config.LeaseTTL/8) {
		if alive, err := m.replicas.fresh(ctx); err == nil && !slices.Contains(alive, replica) {
			return nil
		}
	}
	return context.Cause(ctx)
}

func (s *session) doubtLease() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.saveSoonLocked()
	s.unsaved.doubted = s.unsaved.changes
}

// pinForCaller keeps a replica that has stalled from answering out of a memory
// that is no longer true. While the store is down, that memory is all there is.
func (m *Manager) pinForCaller(ctx context.Context, key store.Key) (*session, error) {
	s, err := m.pin(ctx, key)
	if err != nil {
		return nil, err
	}
	lapsed, cutOff := m.standing.now()
	s.mu.Lock()
	doubted := s.unsaved.saved < s.unsaved.doubted
	s.mu.Unlock()
	if (lapsed || doubted) && !cutOff && errors.Is(s.proveLease(ctx), ErrMoved) {
		s.unpin()
		return m.pin(ctx, key)
	}
	return s, nil
}

// proveLease saves the session, which only its owner can.
func (s *session) proveLease(ctx context.Context) error {
	return s.commit(ctx, 0, func(*store.Record) {})
}

// storeIsDown also means that a write may or may not have been applied.
func storeIsDown(err error) bool {
	_, down := errors.AsType[*store.UnavailableError](err)
	return down
}

// fenced makes a write under the lease. A caller's hang-up does not cut it
// short, since memory and the store could then disagree.
func (s *session) fenced(ctx context.Context, write func(context.Context, store.Lease) error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), storeTimeout)
	defer cancel()
	s.mu.Lock()
	lease := s.lease
	s.mu.Unlock()
	err := write(ctx, lease)
	if errors.Is(err, store.ErrFenced) && !errors.Is(err, store.ErrOusted) {
		if lease, err = s.reclaim(ctx); err == nil {
			err = write(ctx, lease)
		}
	}
	if errors.Is(err, store.ErrFenced) {
		s.retire()
		return ErrMoved
	}
	return err
}

// reclaim takes the lease again from a store that has forgotten it, as a Redis
// without persistence does. A new owner would have closed our stream to the
// guest, and its cells would show in the record.
func (s *session) reclaim(ctx context.Context) (store.Lease, error) {
	s.mu.Lock()
	box, ours := s.box, s.record
	s.mu.Unlock()
	if box == nil || errors.Is(context.Cause(s.ctx), ErrMoved) {
		return store.Lease{}, store.ErrFenced
	}
	if _, err := box.guest.Usage(ctx); err != nil {
		return store.Lease{}, store.ErrFenced
	}
	config := &s.manager.config
	lease, err := config.Store.Acquire(ctx, s.key, config.Replica)
	if err != nil {
		return store.Lease{}, err
	}
	if lease.Owner.ID != config.Replica.ID {
		return store.Lease{}, store.ErrFenced
	}
	stored, err := config.Store.Get(ctx, s.key)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return store.Lease{}, err
	}
	if exists(&stored) && (stored.CreatedAt.After(ours.CreatedAt) || stored.LastUsedAt.After(ours.LastUsedAt) || stored.Executions > ours.Executions) {
		_ = config.Store.Release(ctx, lease) // or else the session's next request here loads it afresh
		return store.Lease{}, store.ErrFenced
	}
	s.log.Warn("the store had lost this session's lease; saving the session again")
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lease, s.keys = lease, nil
	return lease, nil
}
