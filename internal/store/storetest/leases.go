package storetest

import (
	"strconv"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/internal/store"
)

const racers = 16

func (s suite) idIsStable() {
	ids := make([]string, racers)
	race(racers, func(i int) {
		var err error
		ids[i], err = s.store.ID(s.t.Context())
		assert.NoError(s.t, err)
	})
	for _, id := range ids {
		require.Regexp(s.t, `^[a-z0-9]{16,63}$`, id, "it must fit a container's label")
		require.Equal(s.t, ids[0], id)
	}
}

func (s suite) replicasLiveByHeartbeat() {
	replicas := func() []store.Replica {
		replicas, err := s.store.Replicas(s.t.Context())
		assert.NoError(s.t, err)
		return replicas
	}
	odd := store.Replica{ID: "odd one: 1", URL: ""}
	for _, replica := range []store.Replica{bob, odd, alice} {
		require.False(s.t, s.heartbeat(replica, time.Hour))
	}
	require.Equal(s.t, []store.Replica{alice, bob, odd}, replicas())

	require.NoError(s.t, s.store.Resign(s.t.Context(), bob.ID))
	require.True(s.t, s.heartbeat(alice, time.Millisecond))
	require.Eventually(s.t, func() bool { return len(replicas()) == 1 }, Patience, time.Millisecond)
	require.Equal(s.t, []store.Replica{odd}, replicas())
	require.False(s.t, s.heartbeat(alice, time.Hour))
}

func (s suite) leaseStaysWithALiveOwner() {
	s.heartbeat(alice, time.Hour)
	lease := s.acquire(someKey, alice)
	require.Equal(s.t, store.Lease{Key: someKey, Owner: alice, Epoch: lease.Epoch}, lease)
	require.Positive(s.t, lease.Epoch)
	require.Less(s.t, lease.Epoch, int64(1)<<53)
	require.Equal(s.t, lease, s.acquire(someKey, bob))

	s.heartbeat(alice, time.Millisecond)
	require.Eventually(s.t, func() bool {
		replicas, err := s.store.Replicas(s.t.Context())
		return err == nil && len(replicas) == 0
	}, Patience, time.Millisecond)
	require.NoError(s.t, s.store.Save(s.t.Context(), lease, sample(someKey)), "nobody has taken it yet")
	taken := s.acquire(someKey, bob)
	require.Equal(s.t, bob, taken.Owner)
	require.Greater(s.t, taken.Epoch, lease.Epoch)
}

func (s suite) oneRacerWinsTheLease() {
	replicas := make([]store.Replica, racers)
	for i := range replicas {
		replicas[i] = store.Replica{ID: "replica " + strconv.Itoa(i), URL: "http://r" + strconv.Itoa(i)}
		s.heartbeat(replicas[i], time.Hour)
	}
	for round := range 20 {
		key, leases := store.Key{Thread: strconv.Itoa(round)}, make([]store.Lease, racers)
		race(racers, func(i int) {
			var err error
			leases[i], err = s.store.Acquire(s.t.Context(), key, replicas[i])
			assert.NoError(s.t, err)
		})
		require.Contains(s.t, replicas, leases[0].Owner)
		for _, lease := range leases {
			require.Equal(s.t, leases[0], lease)
		}
	}
}

func (s suite) staleWritersAreFenced() {
	ctx := s.t.Context()
	for name, lose := range map[string]func(store.Lease) store.Replica{
		"restarted": func(store.Lease) store.Replica { return alice },
		"resigned": func(store.Lease) store.Replica {
			require.NoError(s.t, s.store.Resign(ctx, alice.ID))
			return bob
		},
		"released": func(lease store.Lease) store.Replica {
			require.NoError(s.t, s.store.Release(ctx, lease))
			require.ErrorIs(s.t, s.store.Delete(ctx, lease), store.ErrFenced)
			return bob
		},
	} {
		key := store.Key{Thread: name}
		s.heartbeat(alice, time.Hour)
		stale := s.acquire(key, alice)
		heir := lose(stale)
		fresh := s.acquire(key, heir)
		require.Equal(s.t, heir, fresh.Owner, name)
		require.Greater(s.t, fresh.Epoch, stale.Epoch, name)

		require.ErrorIs(s.t, s.store.Save(ctx, stale, sample(key)), store.ErrFenced, name)
		s.lacks(sample(key))
		require.NoError(s.t, s.store.Release(ctx, stale), name)
		require.NoError(s.t, s.store.Save(ctx, fresh, sample(key)), name)
		require.ErrorIs(s.t, s.store.Delete(ctx, stale), store.ErrFenced, name)
		s.holds(sample(key))
	}
	require.ErrorIs(s.t, s.store.Save(ctx, store.Lease{Key: someKey}, sample(someKey)), store.ErrFenced)
}
