package boltstore

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/kernelboxd/kernelboxd/internal/store"
)

// epochBlock is how many leases can be granted for one commit.
const epochBlock = 1 << 20

type heartbeat struct {
	replica store.Replica
	expires time.Time
}

// Heartbeat implements store.Store.
func (s *Store) Heartbeat(_ context.Context, self store.Replica, ttl time.Duration) (bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, wasAlive := s.alive(self.ID)
	s.replicas[self.ID] = heartbeat{self, s.now().Add(ttl)}
	return wasAlive, nil
}

// Resign implements store.Store.
func (s *Store) Resign(_ context.Context, replicaID string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.replicas, replicaID)
	return nil
}

// Replicas implements store.Store.
func (s *Store) Replicas(context.Context) ([]store.Replica, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var replicas []store.Replica
	for id := range s.replicas {
		if replica, ok := s.alive(id); ok {
			replicas = append(replicas, replica)
		}
	}
	slices.SortFunc(replicas, func(a, b store.Replica) int { return cmp.Compare(a.ID, b.ID) })
	return replicas, nil
}

func (s *Store) alive(replicaID string) (store.Replica, bool) {
	beat := s.replicas[replicaID]
	return beat.replica, s.now().Before(beat.expires)
}

// Acquire implements store.Store.
func (s *Store) Acquire(_ context.Context, key store.Key, self store.Replica) (store.Lease, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if lease, ok := s.leases[key]; ok && lease.Owner.ID != self.ID {
		if lease.Owner, ok = s.alive(lease.Owner.ID); ok {
			return lease, nil
		}
	}
	if s.epoch >= s.epochCeiling {
		if err := s.reserveEpochs(); err != nil {
			return store.Lease{}, err
		}
	}
	s.epoch++
	s.leases[key] = store.Lease{Key: key, Owner: self, Epoch: s.epoch}
	return s.leases[key], nil
}

// reserveEpochs records a block of epochs as used before any is granted, so
// that the next opening starts above them whatever the clock says.
func (s *Store) reserveEpochs() error {
	if err := s.begin(); err != nil {
		return err
	}
	ceiling := s.epoch + epochBlock
	if err := s.pending.setNumber(epochKey, ceiling); err != nil {
		return s.abandon(err)
	}
	if err := s.commit(); err != nil {
		return err
	}
	s.epochCeiling = ceiling
	return nil
}

// Release implements store.Store.
func (s *Store) Release(_ context.Context, lease store.Lease) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.holds(lease) {
		delete(s.leases, lease.Key)
	}
	return nil
}

func (s *Store) holds(lease store.Lease) bool {
	held, ok := s.leases[lease.Key]
	return ok && held.Epoch == lease.Epoch && held.Owner.ID == lease.Owner.ID
}
