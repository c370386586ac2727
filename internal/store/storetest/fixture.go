package storetest

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/container"
	"github.com/kernelboxd/kernelboxd/internal/store"
)

// sample has a value in every field of format version 1. The committed
// fixtures hold these values, so they must not change.
func sample(key store.Key) store.Update {
	reply := json.RawMessage(`{"status":"ok","text":"<b>日本</b> & 42"}`)
	return store.Update{
		Record: store.Record{
			Version:    1,
			Key:        key,
			KernelID:   "0b9d5b0e-6f0b-4f0e-9d53-3c1f6f1f7a11",
			Profile:    "analysis",
			Env:        map[string]string{"REGION": "eu"},
			Labels:     map[string]string{"user": "42"},
			TTL:        24 * time.Hour,
			IdleTTL:    time.Hour,
			CreatedAt:  someDay,
			StartedAt:  someDay.Add(time.Second),
			LastUsedAt: someDay.Add(time.Minute),
			ExpiresAt:  someDay.Add(time.Hour),
			Sandbox: &store.Sandbox{
				ID: "5f2a", Secret: "sesame", Image: "kernelbox:1", Isolation: "runsc", Started: true, KernelRun: "run-2",
				Limits: container.Limits{Memory: 512 << 20, CPUs: 1.5, PIDs: 128, Disk: 1 << 30},
			},
			Running: &store.Running{
				ExecutionID: "e2", Number: 2, IdempotencyKey: "call 2", Fingerprint: "f2",
				StartedAt: someDay.Add(time.Minute), Timeout: 30 * time.Second, Budget: 8000, Observe: true,
			},
			Generation: 2,
			Executions: 2,
			Notice: &store.Notice{
				Cause: "The kernel ran out of memory.", FilesLost: true, State: "restored", Left: "All is back.",
				FilesOlder: true, Earlier: "It expired.", EarlierState: "lost", ToldShell: true, ToldIn: 1,
			},
			Hibernated: true,
			Saved: store.Saved{
				Checkpoints: []store.Checkpoint{{ID: "c1", Kind: "step", CreatedAt: someDay, Execution: 1}},
				Head:        "c1", Dirty: true, FilesOnly: true, Undone: []store.Span{{First: 2, Last: 2}},
				Travel: store.Travel{
					Runs: []store.StepRun{{Empty: true}, {Step: "s2", Replay: "r1", End: "c1"}},
					At:   1, Open: true, Drifted: true, Uploads: []string{"/workspace/a.csv"}, Forgotten: "s1",
				},
			},
		},
		Executions: []store.Execution{
			{Number: 1, ID: "e1", Source: "api", Language: "python", Code: "6 * 7", IdempotencyKey: "call 1", StartedAt: someDay, Reply: reply},
			{Number: 2, ID: "e2", Source: "notebook", Language: "bash", Code: "sleep 9", StartedAt: someDay.Add(time.Minute)},
		},
		Receipts: []store.Receipt{
			{Key: "call 1", Fingerprint: "f1", ExecutionID: "e1", Number: 1, ExpiresAt: farOff, Reply: reply},
			{Key: "call 2", Fingerprint: "f2", ExecutionID: "e2", Number: 2, ExpiresAt: farOff},
		},
	}
}

var (
	fixtureLive    = store.Key{Tenant: "acme", Thread: "live: 日本/1"}
	fixtureExpired = store.Key{Tenant: "acme", Thread: "expired"}
	fixtureDeleted = store.Key{Tenant: "acme", Thread: "deleted"}
	fixtureLate    = store.Key{Tenant: "other co", Thread: "late"}
)

// WriteFixture fills an empty store with what CheckFixtureV1 expects. It calls
// halfway part of the way through, for a backend that holds recent writes apart.
func WriteFixture(t *testing.T, target store.Store, halfway func()) {
	s := suite{t, target}
	s.heartbeat(alice, time.Millisecond)
	s.save(sample(fixtureLive))
	s.save(sample(fixtureDeleted))
	s.save(expired(fixtureExpired, someDay))
	halfway()
	s.remove(fixtureDeleted)
	s.save(sample(fixtureLate))
}

// CheckFixtureV1 checks that all of a store written in format version 1 can be
// read, and written to. Every later release must pass it.
func CheckFixtureV1(t *testing.T, opened store.Store, wantID string) {
	s := suite{t, opened}
	id, err := opened.ID(t.Context())
	require.NoError(t, err)
	require.Equal(t, wantID, id)

	s.holds(sample(fixtureLive))
	s.holds(sample(fixtureLate))
	s.holds(expired(fixtureExpired, someDay))
	s.lacks(sample(fixtureDeleted))
	require.ElementsMatch(t, []store.Key{fixtureLive, fixtureLate}, s.live())
	require.Equal(t, []store.Key{fixtureExpired}, s.unused(farOff, 10))
	require.Equal(t, []store.Key{fixtureExpired, fixtureLive}, s.list("acme", "", 10))
	require.ErrorIs(t, s.trySave(withQuota(1, sample(someKey))), store.ErrQuota)

	next := sample(fixtureLive)
	next.Executions = append(next.Executions, execution(3, "x"))
	s.save(store.Update{Record: next.Record, Executions: next.Executions[2:]})
	s.holds(next)
	s.remove(fixtureLive)
	s.lacks(next)
}
