package redisstore

import (
	"context"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/internal/store"
	"github.com/kernelboxd/kernelboxd/internal/store/storetest"
)

var (
	key    = store.Key{Tenant: "acme", Thread: "t1"}
	self   = store.Replica{ID: "self"}
	update = store.Update{Record: store.Record{Key: key, Profile: "saved"}}
)

func mustOpen(t testing.TB, url, deployment string) *Store {
	t.Helper()
	s, err := Open(url, deployment, nil)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

func acquire(t *testing.T, s *Store) store.Lease {
	t.Helper()
	lease, err := s.Acquire(t.Context(), key, self)
	require.NoError(t, err)
	return lease
}

func heartbeat(t *testing.T, s *Store, replica store.Replica, ttl time.Duration) {
	t.Helper()
	_, err := s.Heartbeat(t.Context(), replica, ttl)
	require.NoError(t, err)
}

func idOf(t *testing.T, s *Store) string {
	t.Helper()
	id, err := s.ID(t.Context())
	require.NoError(t, err)
	return id
}

func do(t *testing.T, s *Store, command ...any) {
	t.Helper()
	require.NoError(t, s.client.Do(t.Context(), command...).Err())
}

func requireUnavailable(t *testing.T, err error) {
	t.Helper()
	var unavailable *store.UnavailableError
	require.ErrorAs(t, err, &unavailable)
	require.Equal(t, "Redis", unavailable.Backend)
}

func TestContract(t *testing.T) {
	server := storetest.StartRedis(t)
	storetest.Run(t, func(t *testing.T) store.Store { return mustOpen(t, server.URL, t.Name()) })
}

func BenchmarkSave(b *testing.B) {
	storetest.BenchmarkSave(b, mustOpen(b, storetest.StartRedis(b).URL, "bench"))
}

func TestDeploymentsAreApart(t *testing.T) {
	server, ids := storetest.StartRedis(t), map[string]bool{}
	for _, deployment := range []string{"a", "a}:live", "a%7D%3Alive", "A", "*"} {
		s := mustOpen(t, server.URL, deployment)
		require.NotContains(t, ids, idOf(t, s))
		ids[idOf(t, s)] = true
		_, err := s.Get(t.Context(), key)
		require.ErrorIs(t, err, store.ErrNotFound)
		replicas, err := s.Replicas(t.Context())
		require.NoError(t, err)
		require.Empty(t, replicas)

		heartbeat(t, s, self, time.Hour)
		require.NoError(t, s.Save(t.Context(), acquire(t, s), update))
		_, err = mustOpen(t, server.URL, deployment).Get(t.Context(), key)
		require.NoError(t, err)
	}
}

func TestOutageAndReturn(t *testing.T) {
	server := storetest.StartRedis(t)
	s := mustOpen(t, server.URL, "d")
	id, lease := idOf(t, s), acquire(t, s)

	server.Stop()
	openedWhileDown := mustOpen(t, server.URL+"?pool_size=2", "d")
	for range 5 { // enough for the client to stop dialling for each call
		requireUnavailable(t, s.Save(t.Context(), lease, update))
		_, err := openedWhileDown.ID(t.Context())
		requireUnavailable(t, err)
	}

	server.Start()
	for _, client := range []*Store{s, openedWhileDown} {
		require.Eventually(t, func() bool { return client.Save(t.Context(), lease, update) == nil }, storetest.Patience, 10*time.Millisecond)
		require.Equal(t, id, idOf(t, client))
	}
}

func TestSilentServerIsUnavailable(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	s := mustOpen(t, "redis://"+listener.Addr().String(), "d")
	_, err = s.Get(t.Context(), key)
	requireUnavailable(t, err)

	canceled, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = s.Get(canceled, key)
	require.Equal(t, context.Canceled, err, "a caller that gives up is no outage")
}

func TestRedisThatTakesNoWritesIsUnavailable(t *testing.T) {
	host, port, err := net.SplitHostPort(storetest.StartRedis(t, "--requirepass", "no replicas").Addr)
	require.NoError(t, err)
	for name, c := range map[string]struct{ spoil, mend []any }{
		"OOM":        {[]any{"config", "set", "maxmemory", 1}, []any{"config", "set", "maxmemory", 0}},
		"READONLY":   {[]any{"replicaof", host, port}, []any{"replicaof", "no", "one"}},
		"NOREPLICAS": {[]any{"config", "set", "min-replicas-to-write", 1}, []any{"config", "set", "min-replicas-to-write", 0}},
	} {
		s := mustOpen(t, storetest.StartRedis(t).URL, "d")
		lease := acquire(t, s)
		do(t, s, c.spoil...)
		err := s.Save(t.Context(), lease, update)
		requireUnavailable(t, err)
		require.ErrorContains(t, err, name)
		_, err = s.Get(t.Context(), key)
		require.ErrorIs(t, err, store.ErrNotFound)
		if name == "OOM" {
			heartbeat(t, s, self, time.Hour) // a full Redis takes no leases away
			require.NoError(t, s.Delete(t.Context(), lease), "a full Redis can be emptied")
		}
		do(t, s, c.mend...)
		require.NoError(t, s.Save(t.Context(), lease, update))
	}
}

func TestLoadingRedisIsUnavailable(t *testing.T) {
	server := storetest.StartRedis(t, "--key-load-delay", "50000", "--loading-process-events-interval-bytes", "1024", "--rdbcompression", "no")
	s := mustOpen(t, server.URL, "d")
	// They take two minutes to load, unless the delay is lifted.
	do(t, s, "eval", "for i = 1, 2400 do redis.call('set', i, ARGV[1]) end return 1", 0, make([]byte, 2048))
	server.Stop()
	loading := make(chan error, 1)
	go func() {
		for {
			if _, err := s.ID(t.Context()); err == nil || strings.Contains(err.Error(), "LOADING") {
				loading <- err
				s.client.ConfigSet(t.Context(), "key-load-delay", "0")
				return
			}
			time.Sleep(10 * time.Millisecond)
		}
	}()
	server.Start()
	err := <-loading
	requireUnavailable(t, err)
	require.ErrorContains(t, err, "LOADING")
}

func TestEpochsRiseAfterLostWrites(t *testing.T) {
	server := storetest.StartRedis(t)
	s := mustOpen(t, server.URL, "d")
	id, lost := idOf(t, s), acquire(t, s)
	server.Kill()
	server.Start()
	require.ErrorIs(t, s.Save(t.Context(), lost, update), store.ErrFenced)
	require.NotEqual(t, id, idOf(t, s))
	require.Greater(t, acquire(t, mustOpen(t, server.URL, "d")).Epoch, lost.Epoch)

	// As if Redis's clock had gone back an hour, and then it lost its data too.
	ahead := time.Now().Add(time.Hour).UnixMicro()
	do(t, s, "hset", s.prefix+"meta", "epoch", ahead)
	require.Equal(t, ahead+1, acquire(t, s).Epoch)
	do(t, s, "flushall")
	require.Equal(t, ahead+2, acquire(t, s).Epoch)
}

func TestLaterFormatIsRefused(t *testing.T) {
	s := mustOpen(t, storetest.StartRedis(t).URL, "d")
	lease := acquire(t, s)
	require.Equal(t, strconv.Itoa(store.FormatVersion), s.client.HGet(t.Context(), s.prefix+"meta", "version").Val())
	do(t, s, "hset", s.prefix+"records", "acme:t1", `{"version":99,"profile":{}}`)
	_, err := s.Get(t.Context(), key)
	require.Equal(t, &store.VersionError{Found: 99}, err)

	do(t, s, "hset", s.prefix+"meta", "version", 98)
	_, err = s.ID(t.Context())
	require.ErrorContains(t, err, "format version 98")
	require.Equal(t, &store.VersionError{Found: 98}, s.Save(t.Context(), lease, update))
}

func TestNothingIsLeftBehind(t *testing.T) {
	s := mustOpen(t, storetest.StartRedis(t).URL, "d")
	lease, full := acquire(t, s), update
	full.Record.Sandbox, full.Executions = &store.Sandbox{}, []store.Execution{{Number: 1}}
	for i := range sweepBatch + 10 {
		full.Receipts = append(full.Receipts, store.Receipt{Key: "call " + strconv.Itoa(i), ExpiresAt: time.Unix(1, 0)})
	}
	require.NoError(t, s.Save(t.Context(), lease, full))
	heartbeat(t, s, store.Replica{ID: "dead"}, 0)
	require.EqualValues(t, 10, s.client.HLen(t.Context(), s.prefix+"receipts:acme:t1").Val())

	require.NoError(t, s.Delete(t.Context(), lease))
	require.NoError(t, s.Release(t.Context(), lease))
	heartbeat(t, s, self, time.Hour)
	require.NoError(t, s.Resign(t.Context(), self.ID))
	require.Equal(t, []string{s.prefix + "meta"}, s.client.Keys(t.Context(), "*").Val())
}

func TestPasswordWorksAndIsNeverShown(t *testing.T) {
	server := storetest.StartRedis(t, "--requirepass", "hunter/2")
	require.NotEmpty(t, idOf(t, mustOpen(t, "redis://:hunter%2F2@"+server.Addr+"/3", "d")))

	_, err := mustOpen(t, "redis://:hunter3@"+server.Addr, "d").ID(t.Context())
	require.ErrorContains(t, err, "WRONGPASS")
	require.NotContains(t, err.Error(), "hunter")
	require.NotErrorAs(t, err, new(*store.UnavailableError), "waiting will not mend it")

	for _, url := range []string{
		"redis://:hunter/2@h", "redis://:hunter%zz@h", "redis://:1?hunter=@h", "redis://hunter:1#2@h",
		"http://:hunter@h", "hunter@h", "redis://:hunter@h/x",
	} {
		_, err := Open(url, "d", nil)
		require.ErrorContains(t, err, "not valid", url)
		require.NotContains(t, err.Error(), "hunter")
	}
}

func TestTLS(t *testing.T) {
	addr, authority := storetest.StartRedisWithTLS(t)
	_, err := mustOpen(t, "rediss://"+addr, "d").ID(t.Context())
	require.ErrorContains(t, err, "--ca-bundle")
	require.NotErrorAs(t, err, new(*store.UnavailableError), "waiting will not mend it")

	s, err := Open("rediss://"+addr, "d", authority)
	require.NoError(t, err)
	defer s.Close()
	require.NotEmpty(t, idOf(t, s))
}
