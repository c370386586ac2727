package redisstore

import (
	"encoding/json"
	"flag"
	"os"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/internal/store/storetest"
)

var fixtureFile = flag.String("write-fixture", "", "a new `file` in which to keep a fixture of the current format")

// A fixture holds commands and not a snapshot, so that any Redis can load it.
type fixture struct {
	ID       string  `json:"id"`
	Commands [][]any `json:"commands"`
}

func checkFixture(t *testing.T, data []byte) {
	var f fixture
	require.NoError(t, json.Unmarshal(data, &f))
	s := mustOpen(t, storetest.StartRedis(t).URL, "fixture")
	for _, command := range f.Commands {
		do(t, s, command...)
	}
	storetest.CheckFixtureV1(t, s, f.ID)
}

func TestFormatVersion1StillOpens(t *testing.T) {
	data, err := os.ReadFile("testdata/v1.json")
	require.NoError(t, err)
	checkFixture(t, data)
}

func TestFixtureCanBeWritten(t *testing.T) {
	s := mustOpen(t, storetest.StartRedis(t).URL, "fixture")
	storetest.WriteFixture(t, s, func() {})
	f := fixture{ID: idOf(t, s)}
	for _, key := range slices.Sorted(slices.Values(s.client.Keys(t.Context(), "*").Val())) {
		f.Commands = append(f.Commands, commandsFor(t, s, key)...)
	}
	data, err := json.MarshalIndent(f, "", "\t")
	require.NoError(t, err)
	checkFixture(t, data)
	if *fixtureFile != "" {
		require.NoFileExists(t, *fixtureFile, "a released fixture is never rewritten")
		require.NoError(t, os.WriteFile(*fixtureFile, append(data, '\n'), 0o644))
	}
}

func commandsFor(t *testing.T, s *Store, key string) (commands [][]any) {
	switch kind := s.client.Type(t.Context(), key).Val(); kind {
	case "hash":
		for field, value := range s.client.HGetAll(t.Context(), key).Val() {
			commands = append(commands, []any{"HSET", key, field, value})
		}
	case "set":
		for _, member := range s.client.SMembers(t.Context(), key).Val() {
			commands = append(commands, []any{"SADD", key, member})
		}
	case "zset":
		for _, entry := range s.client.ZRangeWithScores(t.Context(), key, 0, -1).Val() {
			commands = append(commands, []any{"ZADD", key, strconv.FormatFloat(entry.Score, 'f', -1, 64), entry.Member})
		}
	default:
		t.Fatalf("%s is a %s", key, kind)
	}
	return commands
}
