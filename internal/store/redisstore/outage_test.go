package redisstore

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/internal/store"
	"github.com/kernelboxd/kernelboxd/internal/store/storetest"
)

func TestAnOutageCostsNobodyTheirLeases(t *testing.T) {
	owner := store.Replica{ID: "owner", URL: "http://owner"}
	for name, firstCall := range map[string]func(*Store){
		"Acquire":   func(*Store) {},
		"Heartbeat": func(s *Store) { heartbeat(t, s, self, time.Hour) },
		"Replicas": func(s *Store) {
			alive, err := s.Replicas(t.Context())
			require.NoError(t, err)
			require.Equal(t, []store.Replica{owner}, alive)
		},
	} {
		server := storetest.StartRedis(t)
		ofOwner, s := mustOpen(t, server.URL, "d"), mustOpen(t, server.URL, "d")
		lease, err := ofOwner.Acquire(t.Context(), key, owner)
		require.NoError(t, err)
		heartbeat(t, ofOwner, owner, time.Microsecond)

		server.Stop()
		_, err = s.Heartbeat(t.Context(), self, time.Hour)
		requireUnavailable(t, err)
		server.Start()
		require.Eventually(t, func() bool { return s.client.Ping(t.Context()).Err() == nil }, storetest.Patience, 10*time.Millisecond)
		firstCall(s)
		require.Equal(t, lease, acquire(t, s), name)
	}
}

func TestOneReplicasOutageKeepsNoOtherAlive(t *testing.T) {
	server := storetest.StartRedis(t)
	others, s := mustOpen(t, server.URL, "d"), mustOpen(t, server.URL, "d")
	dead := store.Replica{ID: "dead"}
	heartbeat(t, others, store.Replica{ID: "steady"}, time.Hour)
	_, err := others.Acquire(t.Context(), key, dead)
	require.NoError(t, err)
	heartbeat(t, others, dead, time.Microsecond)

	s.grace.Store(time.Hour.Microseconds())
	require.Equal(t, self, acquire(t, s).Owner)
}

func TestAWriteThatArrivesLateIsRefused(t *testing.T) {
	s := mustOpen(t, storetest.StartRedis(t).URL, "d")
	s.writes.Store(10)
	lease := acquire(t, s)
	require.NoError(t, s.Save(t.Context(), lease, update))

	s.writes.Store(0) // as if these had been sent first
	require.ErrorIs(t, s.Save(t.Context(), lease, store.Update{Record: store.Record{Key: key}}), store.ErrFenced)
	require.ErrorIs(t, s.Delete(t.Context(), lease), store.ErrFenced)
	record, err := s.Get(t.Context(), key)
	require.NoError(t, err)
	require.Equal(t, update.Record.Profile, record.Profile)
	require.NoError(t, s.Delete(t.Context(), acquire(t, s)), "each lease counts anew")
}

func TestATakenLeaseIsToldFromAForgottenOne(t *testing.T) {
	s := mustOpen(t, storetest.StartRedis(t).URL, "d")
	stale, err := s.Acquire(t.Context(), key, store.Replica{ID: "stalled"})
	require.NoError(t, err)
	taken := acquire(t, s)
	require.NoError(t, s.Delete(t.Context(), taken))
	require.NoError(t, s.Release(t.Context(), taken))
	heartbeat(t, s, self, time.Hour)
	require.ErrorIs(t, s.Save(t.Context(), stale, update), store.ErrOusted)

	do(t, s, "FLUSHALL")
	err = s.Save(t.Context(), stale, update)
	require.ErrorIs(t, err, store.ErrFenced)
	require.NotErrorIs(t, err, store.ErrOusted)
}
