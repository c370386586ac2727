package redisstore

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/internal/store"
	"github.com/kernelboxd/kernelboxd/internal/store/storetest"
)

const eventTenant = "a:b c"

func appendEvents(t *testing.T, s *Store, writer string, before int64, ttl time.Duration, bodies ...string) {
	t.Helper()
	replica, run, _ := strings.Cut(writer, "/")
	batch := store.EventBatch{Replica: replica, Run: run, Before: before, TTL: ttl, Gap: []byte("gap")}
	for _, body := range bodies {
		batch.Events = append(batch.Events, store.TenantEvent{Tenant: eventTenant, Body: []byte(body)})
	}
	require.NoError(t, s.AppendEvents(t.Context(), batch))
}

// readEvents leaves out the entry that only marks the position.
func readEvents(t *testing.T, s *Store, from string) (ids, bodies []string) {
	t.Helper()
	entries, err := s.ReadEvents(t.Context(), map[string]string{eventTenant: from, "idle": ""})
	require.NoError(t, err)
	require.NotEmpty(t, entries["idle"])
	for _, entry := range entries[eventTenant][1:] {
		ids, bodies = append(ids, entry.ID), append(bodies, string(entry.Body))
	}
	return ids, bodies
}

func TestEvents(t *testing.T) {
	t.Parallel()
	url := storetest.StartRedis(t).URL
	test := func(name string, want []string, write func(*testing.T, *Store)) {
		t.Run(name, func(t *testing.T) {
			s := mustOpen(t, url, name)
			write(t, s)
			_, bodies := readEvents(t, s, "")
			assert.Equal(t, want, bodies)
		})
	}
	test("ARepeatedBatchAddsOnlyWhatIsNew", []string{"1", "2", "x", "3"}, func(t *testing.T, s *Store) {
		appendEvents(t, s, "a/1", 0, time.Hour, "1", "2")
		appendEvents(t, s, "b/1", 0, time.Hour, "x")
		appendEvents(t, s, "a/1", 0, time.Hour, "1", "2", "3")
		appendEvents(t, s, "a/1", 0, time.Hour, "1")
		ids, _ := readEvents(t, s, "")
		_, rest := readEvents(t, s, ids[1])
		assert.Equal(t, []string{"x", "3"}, rest)
	})
	test("ACleanRestartLeavesNoGap", []string{"1", "2"}, func(t *testing.T, s *Store) {
		appendEvents(t, s, "a/1", 0, 0, "1")
		appendEvents(t, s, "a/2", 0, time.Hour, "2")
	})
	test("ARestartAfterACrashLeavesAGap", []string{"1", "gap", "2"}, func(t *testing.T, s *Store) {
		appendEvents(t, s, "a/1", 0, time.Hour, "1")
		appendEvents(t, s, "a/2", 0, time.Hour, "2")
	})
	test("WritesThatRedisLostLeaveAGap", []string{"1", "gap", "3"}, func(t *testing.T, s *Store) {
		appendEvents(t, s, "a/1", 0, time.Hour, "1")
		appendEvents(t, s, "a/1", 2, time.Hour, "3")
	})
	test("ASilentWriterLeavesOneGap", []string{"1", "gap"}, func(t *testing.T, s *Store) {
		appendEvents(t, s, "b/1", 0, time.Hour)
		appendEvents(t, s, "a/1", 0, time.Millisecond, "1")
		for bodies := []string{}; len(bodies) < 2; _, bodies = readEvents(t, s, "") {
			appendEvents(t, s, "b/1", 0, time.Hour)
		}
		appendEvents(t, s, "b/1", 0, time.Hour)
	})
	latest := slices.Repeat([]string{"new"}, store.EventsKept)
	test("OnlyTheLatestAreKept", latest, func(t *testing.T, s *Store) {
		appendEvents(t, s, "a/1", 0, time.Hour, "old", "old", "old")
		appendEvents(t, s, "a/1", 3, time.Hour, latest...)
	})
}
