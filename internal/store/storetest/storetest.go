// Package storetest holds the one contract suite that every backend of package
// store must pass, and a real Redis for tests.
package storetest

import (
	"encoding/json"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/internal/store"
)

// Patience is how long a test waits for what should happen at once.
const Patience = time.Minute

var (
	alice   = store.Replica{ID: "alice", URL: "http://alice:8000"}
	bob     = store.Replica{ID: "bob", URL: "http://bob:8000"}
	someKey = store.Key{Tenant: "acme", Thread: "t1"}
	someDay = time.Date(2026, 1, 2, 3, 4, 5, 6000, time.UTC)
	farOff  = time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC)
)

// Run checks a backend. Each call of open must return a new, empty store.
func Run(t *testing.T, open func(*testing.T) store.Store) {
	for name, test := range map[string]func(suite){
		"IDIsStable":                    suite.idIsStable,
		"ReplicasLiveByHeartbeat":       suite.replicasLiveByHeartbeat,
		"LeaseStaysWithALiveOwner":      suite.leaseStaysWithALiveOwner,
		"OneRacerWinsTheLease":          suite.oneRacerWinsTheLease,
		"StaleWritersAreFenced":         suite.staleWritersAreFenced,
		"EveryFieldComesBack":           suite.everyFieldComesBack,
		"BadUpdatesChangeNothing":       suite.badUpdatesChangeNothing,
		"DeleteKeepsOnlyTheLease":       suite.deleteKeepsOnlyTheLease,
		"QuotaCountsSandboxes":          suite.quotaCountsSandboxes,
		"OneRacerWinsTheLastSlot":       suite.oneRacerWinsTheLastSlot,
		"HostileTextStaysApart":         suite.hostileTextStaysApart,
		"ListPagesBytewise":             suite.listPagesBytewise,
		"LiveAndUnusedFollowTheSandbox": suite.liveAndUnusedFollowTheSandbox,
		"OverdueAreHibernatedPastTTL":   suite.overdueAreHibernatedPastTTL,
		"LimitsMustBePositive":          suite.limitsMustBePositive,
		"HistoryPagesAndReplaces":       suite.historyPagesAndReplaces,
		"HistoryIsBoundedInEntries":     suite.historyIsBoundedInEntries,
		"HistoryIsBoundedInBytes":       suite.historyIsBoundedInBytes,
		"ReceiptsAreReplacedAndExpire":  suite.receiptsAreReplacedAndExpire,
	} {
		t.Run(name, func(t *testing.T) { test(suite{t, open(t)}) })
	}
}

// BenchmarkSave measures the write that precedes a cell with an idempotency key.
func BenchmarkSave(b *testing.B, s store.Store) {
	update := sample(someKey)
	update.Executions = nil
	update.Receipts = update.Receipts[:1]
	lease := suite{b, s}.acquire(someKey, alice)
	for i := 0; b.Loop(); i++ {
		update.Receipts[0].Key = strconv.Itoa(i)
		require.NoError(b, s.Save(b.Context(), lease, update))
	}
}

// A suite is a test and the store that it checks.
type suite struct {
	t     testing.TB
	store store.Store
}

func (s suite) heartbeat(replica store.Replica, ttl time.Duration) (wasAlive bool) {
	s.t.Helper()
	wasAlive, err := s.store.Heartbeat(s.t.Context(), replica, ttl)
	require.NoError(s.t, err)
	return wasAlive
}

func (s suite) acquire(key store.Key, replica store.Replica) store.Lease {
	s.t.Helper()
	lease, err := s.store.Acquire(s.t.Context(), key, replica)
	require.NoError(s.t, err)
	return lease
}

// trySave saves under a new lease.
func (s suite) trySave(update store.Update) error {
	s.t.Helper()
	return s.store.Save(s.t.Context(), s.acquire(update.Record.Key, alice), update)
}

func (s suite) save(update store.Update) {
	s.t.Helper()
	require.NoError(s.t, s.trySave(update))
}

func (s suite) remove(key store.Key) {
	s.t.Helper()
	require.NoError(s.t, s.store.Delete(s.t.Context(), s.acquire(key, alice)))
}

// history reads all of it, page by page.
func (s suite) history(key store.Key) []store.Execution {
	s.t.Helper()
	var all []store.Execution
	for after := int64(0); ; after = all[len(all)-1].Number {
		page, err := s.store.Executions(s.t.Context(), key, after, 300)
		require.NoError(s.t, err)
		if len(page) == 0 {
			return all
		}
		all = append(all, page...)
	}
}

func (s suite) live() []store.Key {
	s.t.Helper()
	records, err := s.store.Live(s.t.Context())
	require.NoError(s.t, err)
	return keysOf(records)
}

func (s suite) unused(before time.Time, limit int) []store.Key {
	s.t.Helper()
	keys, err := s.store.Unused(s.t.Context(), before, limit)
	require.NoError(s.t, err)
	return keys
}

func (s suite) list(tenant, after string, limit int) []store.Key {
	s.t.Helper()
	records, err := s.store.List(s.t.Context(), tenant, after, limit)
	require.NoError(s.t, err)
	return keysOf(records)
}

// holds checks that the session is exactly what one update would make it.
func (s suite) holds(want store.Update) {
	s.t.Helper()
	key := want.Record.Key
	record, err := s.store.Get(s.t.Context(), key)
	require.NoError(s.t, err)
	require.Equal(s.t, want.Record, record)
	require.Equal(s.t, want.Executions, s.history(key))
	for _, receipt := range want.Receipts {
		got, err := s.store.Receipt(s.t.Context(), key, receipt.Key)
		require.NoError(s.t, err)
		require.Equal(s.t, receipt, got)
	}
}

// lacks checks that nothing of the update is there.
func (s suite) lacks(update store.Update) {
	s.t.Helper()
	key := update.Record.Key
	_, err := s.store.Get(s.t.Context(), key)
	require.ErrorIs(s.t, err, store.ErrNotFound)
	require.Empty(s.t, s.history(key))
	require.NotContains(s.t, s.live(), key)
	require.NotContains(s.t, s.unused(farOff, 1000), key)
	require.NotContains(s.t, s.list(key.Tenant, "", 1000), key)
	for _, receipt := range update.Receipts {
		_, err := s.store.Receipt(s.t.Context(), key, receipt.Key)
		require.ErrorIs(s.t, err, store.ErrNotFound)
	}
}

func keysOf(records []store.Record) []store.Key {
	var keys []store.Key
	for _, record := range records {
		keys = append(keys, record.Key)
	}
	return keys
}

func expired(key store.Key, lastUsed time.Time) store.Update {
	update := sample(key)
	update.Record.Sandbox, update.Record.Running, update.Record.LastUsedAt = nil, nil, lastUsed
	return update
}

func execution(number int64, code string) store.Execution {
	return store.Execution{Number: number, Code: code, Reply: json.RawMessage(fmt.Sprint(number))}
}

// race calls fn n times at once.
func race(n int, fn func(i int)) {
	var wg sync.WaitGroup
	start := make(chan struct{})
	for i := range n {
		wg.Go(func() {
			<-start
			fn(i)
		})
	}
	close(start)
	wg.Wait()
}
