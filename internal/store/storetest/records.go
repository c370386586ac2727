package storetest

import (
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/internal/store"
)

func (s suite) everyFieldComesBack() {
	s.lacks(sample(someKey))
	for range 2 {
		s.save(sample(someKey))
		s.holds(sample(someKey))
	}
}

func (s suite) badUpdatesChangeNothing() {
	lease := s.acquire(someKey, alice)
	for name, spoil := range map[string]func(*store.Update){
		"another session": func(u *store.Update) { u.Record.Thread = "other" },
		"bad reply":       func(u *store.Update) { u.Executions[1].Reply = json.RawMessage("{") },
		"bad number":      func(u *store.Update) { u.Executions[1].Number = 0 },
		"bad receipt":     func(u *store.Update) { u.Receipts[1].Reply = json.RawMessage("{") },
	} {
		update := sample(someKey)
		spoil(&update)
		require.Error(s.t, s.store.Save(s.t.Context(), lease, update), name)
		s.lacks(sample(someKey))
	}
	longest := store.Key{Thread: strings.Repeat("x", store.MaxKeyBytes)}
	s.save(expired(longest, someDay))
	longest.Tenant = "a"
	require.ErrorContains(s.t, s.trySave(sample(longest)), "longer than")
	s.lacks(sample(longest))
}

func (s suite) deleteKeepsOnlyTheLease() {
	neighbour := sample(store.Key{Tenant: someKey.Tenant, Thread: someKey.Thread + "0"})
	s.save(neighbour)
	lease := s.acquire(someKey, alice)
	for _, update := range []store.Update{sample(someKey), expired(someKey, someDay)} {
		require.NoError(s.t, s.store.Save(s.t.Context(), lease, update))
		s.holds(update)
		for range 2 {
			require.NoError(s.t, s.store.Delete(s.t.Context(), lease))
			s.lacks(update)
		}
	}
	s.holds(neighbour)
}

func withQuota(quota int, update store.Update) store.Update {
	update.Quota = quota
	return update
}

func (s suite) quotaCountsSandboxes() {
	a, b := store.Key{Tenant: "acme", Thread: "a"}, store.Key{Tenant: "acme", Thread: "b"}
	s.save(withQuota(1, sample(store.Key{Tenant: "acme2", Thread: "a"})))
	s.save(withQuota(1, sample(a)))
	require.ErrorIs(s.t, s.trySave(withQuota(1, sample(b))), store.ErrQuota)
	s.lacks(sample(b))

	s.save(withQuota(1, expired(b, someDay)))
	require.ErrorIs(s.t, s.trySave(withQuota(1, sample(b))), store.ErrQuota)
	s.save(expired(a, someDay))
	s.save(withQuota(1, sample(b)))
	s.remove(b)
	s.save(withQuota(1, sample(a)))

	s.save(sample(b))
	s.save(withQuota(1, sample(b))) // over a lowered quota, but it has its sandbox
}

func (s suite) oneRacerWinsTheLastSlot() {
	for round := range 10 {
		tenant := strconv.Itoa(round)
		s.save(sample(store.Key{Tenant: tenant, Thread: "first"}))
		leases := make([]store.Lease, racers)
		for i := range leases {
			leases[i] = s.acquire(store.Key{Tenant: tenant, Thread: strconv.Itoa(i)}, alice)
		}
		var winners atomic.Int32
		race(racers, func(i int) {
			err := s.store.Save(s.t.Context(), leases[i], withQuota(2, sample(leases[i].Key)))
			if !errors.Is(err, store.ErrQuota) && assert.NoError(s.t, err) {
				winners.Add(1)
			}
		})
		require.EqualValues(s.t, 1, winners.Load())
		require.Len(s.t, s.list(tenant, "", 100), 2)
	}
}

func (s suite) hostileTextStaysApart() {
	var everyByte []byte
	for b := range 256 {
		everyByte = append(everyByte, byte(b))
	}
	texts := []string{"", "a", "a:", ":a", "a%3A", "a b", "a+b", "\x00", "\xff", "\xfe", "}*", "bytes", "日本\r\n", string(everyByte)}
	var updates []store.Update
	var keys []store.Key
	for _, tenant := range texts {
		for _, thread := range texts {
			update := sample(store.Key{Tenant: tenant, Thread: thread})
			update.Record.KernelID = strconv.Itoa(len(keys))
			update.Executions[0].ID, update.Receipts = update.Record.KernelID, nil
			for i, text := range texts {
				update.Receipts = append(update.Receipts, store.Receipt{Key: text, Number: int64(len(keys)*100 + i), ExpiresAt: farOff})
			}
			s.save(withQuota(len(texts), update))
			updates, keys = append(updates, update), append(keys, update.Record.Key)
		}
	}
	require.ElementsMatch(s.t, keys, s.live())
	for i, tenant := range texts {
		require.ElementsMatch(s.t, keys[i*len(texts)+1:(i+1)*len(texts)], s.list(tenant, "", 100))
	}
	for _, update := range updates {
		s.holds(update)
		s.save(expired(update.Record.Key, someDay))
		require.Equal(s.t, []store.Key{update.Record.Key}, s.unused(farOff, 10))
		s.remove(update.Record.Key)
	}
	require.Empty(s.t, s.live())
}

func (s suite) listPagesBytewise() {
	var want []store.Key
	for _, thread := range []string{" ", "(", "-", "10", "9", "B", "[", "a", "a\x00", "aa", "~", "é", "\xff"} {
		want = append(want, store.Key{Tenant: "acme", Thread: thread})
	}
	for _, key := range slices.Backward(want) {
		s.save(sample(key))
	}
	s.save(sample(store.Key{Tenant: "acmf", Thread: "a"}))
	for _, limit := range []int{1, 4, 100} {
		after := ""
		for page := range slices.Chunk(want, limit) {
			require.Equal(s.t, page, s.list("acme", after, limit))
			after = page[len(page)-1].Thread
		}
		require.Empty(s.t, s.list("acme", after, limit))
	}
	require.Equal(s.t, want[10:11], s.list("acme", "b", 1), "the cursor need not exist")
}

func (s suite) liveAndUnusedFollowTheSandbox() {
	a, b, c := store.Key{Thread: "a"}, store.Key{Thread: "b"}, store.Key{Tenant: "acme", Thread: "c"}
	s.save(sample(a))
	s.save(expired(a, someDay.Add(2*time.Millisecond)))
	s.save(expired(b, someDay.Add(time.Millisecond)))
	s.save(expired(c, time.Time{}))
	require.Empty(s.t, s.live())
	require.Equal(s.t, []store.Key{c, b, a}, s.unused(farOff, 10))
	require.Equal(s.t, []store.Key{c}, s.unused(farOff, 1))
	require.Equal(s.t, []store.Key{c, b}, s.unused(someDay.Add(2*time.Millisecond), 10))

	s.save(sample(b))
	s.save(expired(c, someDay.Add(time.Hour)))
	require.Equal(s.t, []store.Key{b}, s.live())
	require.Equal(s.t, []store.Key{a, c}, s.unused(farOff, 10))

	s.remove(a)
	keys, err := s.store.Keys(s.t.Context())
	require.NoError(s.t, err)
	require.ElementsMatch(s.t, []store.Key{b, c}, keys)
}

func (s suite) overdueAreHibernatedPastTTL() {
	a, b, c := store.Key{Thread: "a"}, store.Key{Thread: "b"}, store.Key{Tenant: "acme", Thread: "c"}
	hibernate := func(key store.Key, expires time.Time) {
		s.save(store.Update{Record: store.Record{Key: key, Hibernated: true, ExpiresAt: expires}})
	}
	overdue := func(before time.Time, limit int) []store.Key {
		keys, err := s.store.Overdue(s.t.Context(), before, limit)
		require.NoError(s.t, err)
		return keys
	}
	hibernate(store.Key{Thread: "no TTL"}, time.Time{})
	hibernate(a, someDay)
	hibernate(b, someDay.Add(time.Second))
	hibernate(c, someDay.Add(time.Minute))
	hibernate(a, someDay.Add(time.Hour))
	require.Equal(s.t, []store.Key{b, c, a}, overdue(farOff, 10))
	require.Equal(s.t, []store.Key{b}, overdue(farOff, 1))
	require.Equal(s.t, []store.Key{b}, overdue(someDay.Add(time.Minute), 10))

	s.save(sample(a))
	s.save(store.Update{Record: store.Record{Key: b, ExpiresAt: someDay}})
	s.remove(c)
	require.Empty(s.t, overdue(farOff, 10), "woken, ended and deleted")
}

func (s suite) limitsMustBePositive() {
	_, err := s.store.List(s.t.Context(), "", "", 0)
	require.ErrorIs(s.t, err, store.ErrLimit)
	_, err = s.store.Unused(s.t.Context(), farOff, -1)
	require.ErrorIs(s.t, err, store.ErrLimit)
	_, err = s.store.Executions(s.t.Context(), someKey, 0, -1)
	require.ErrorIs(s.t, err, store.ErrLimit)
}
