package redisstore

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/kernelboxd/kernelboxd/internal/store"
)

// sweepBatch is how many expired receipts one heartbeat removes.
const sweepBatch = 512

// Heartbeat implements store.Store. It also removes some expired receipts.
func (s *Store) Heartbeat(ctx context.Context, self store.Replica, ttl time.Duration) (bool, error) {
	reply, err := s.call(ctx, "heartbeat", store.Key{}, s.grace.Load(), self.ID, self.URL, ttl.Microseconds(), time.Now().UnixMicro(), sweepBatch)
	if err != nil {
		s.grace.Store(ttl.Microseconds())
		return false, err
	}
	s.grace.Store(0)
	return reply[0] == "alive", nil
}

// Resign implements store.Store.
func (s *Store) Resign(ctx context.Context, replicaID string) error {
	_, err := s.call(ctx, "resign", store.Key{}, replicaID)
	return err
}

// Replicas implements store.Store.
func (s *Store) Replicas(ctx context.Context) ([]store.Replica, error) {
	reply, err := s.call(ctx, "replicas", store.Key{}, s.grace.Load())
	if err != nil {
		return nil, err
	}
	var replicas []store.Replica
	for pair := range slices.Chunk(reply, 2) {
		replicas = append(replicas, store.Replica{ID: pair[0], URL: pair[1]})
	}
	slices.SortFunc(replicas, func(a, b store.Replica) int { return cmp.Compare(a.ID, b.ID) })
	return replicas, nil
}

// Acquire implements store.Store.
func (s *Store) Acquire(ctx context.Context, key store.Key, self store.Replica) (store.Lease, error) {
	seen := s.epoch.Load()
	reply, err := s.call(ctx, "acquire", key, s.grace.Load(), self.ID, self.URL, seen)
	if err != nil {
		return store.Lease{}, err
	}
	epoch, err := strconv.ParseInt(reply[0], 10, 64)
	if err != nil {
		return store.Lease{}, fmt.Errorf("read the lease's epoch: %w", err)
	}
	for epoch > seen && !s.epoch.CompareAndSwap(seen, epoch) {
		seen = s.epoch.Load()
	}
	return store.Lease{Key: key, Owner: store.Replica{ID: reply[1], URL: reply[2]}, Epoch: epoch}, nil
}

// Release implements store.Store.
func (s *Store) Release(ctx context.Context, lease store.Lease) error {
	_, err := s.call(ctx, "release", lease.Key, token(lease))
	return err
}

// token is a lease as the script stores it.
func token(lease store.Lease) string {
	return strconv.FormatInt(lease.Epoch, 10) + " " + lease.Owner.ID
}
