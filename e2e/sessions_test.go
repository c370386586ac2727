package e2e

import (
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/e2e/internal/harness"
)

func TestSessions(t *testing.T) {
	t.Parallel()
	options := harness.Options{Env: noCheckpoints, Config: "profiles: {other: {memory: 256m}}"}
	harness.OnEachStore(t, options, func(t *testing.T, d *harness.Daemon) {
		inParallel(t, d, "GetOrCreate", testGetOrCreate)
		inParallel(t, d, "Restart", testRestart)
		inParallel(t, d, "History", testHistory)
		inParallel(t, d, "Idempotency", testIdempotency)
		inParallel(t, d, "IdleTTL", testIdleTTL)
		inParallel(t, d, "TTL", testTTL)
		inParallel(t, d, "OddIDsInPages", testOddIDsInPages)
	})
}

func testGetOrCreate(t *testing.T, s *harness.Session) {
	for _, route := range []string{"", "/variables", "/executions", "/directory", "/files?path=x"} {
		s.Get(s.Path(route)).Problem(http.StatusNotFound, "session_not_found")
	}
	s.Post("/restart", nil).Problem(http.StatusNotFound, "session_not_found")
	s.Post("/interrupt", nil).Problem(http.StatusNotFound, "session_not_found")

	options := harness.JSON{"profile": "other", "env": harness.JSON{"TOKEN": "s3cret"}, "labels": harness.JSON{"user": "ü 1"}, "idle_ttl": 900}
	made := harness.Decode[harness.Info](s.Put(options))
	assert.NotEmpty(t, made.KernelID)
	assert.WithinDuration(t, time.Now(), made.CreatedAt, harness.Patience)
	assert.Equal(t, harness.Info{
		ID: s.ID, Status: "idle", Profile: "other", Labels: map[string]string{"user": "ü 1"}, Generation: 1, IdleTTL: 900,
		KernelID: made.KernelID, CreatedAt: made.CreatedAt, LastUsedAt: made.LastUsedAt,
	}, made)
	plantState(s, harness.JSON{"session": options})
	for _, again := range []harness.JSON{options, {}} {
		got := harness.Decode[harness.Info](s.Put(again))
		got.LastUsedAt = made.LastUsedAt
		assert.Equal(t, made, got)
	}

	for _, other := range []harness.JSON{{"profile": "default"}, {"env": harness.JSON{"TOKEN": "other"}}} {
		assert.NotContains(t, s.Put(other).Problem(http.StatusConflict, "session_conflict"), "s3cret")
		s.BeginRun("kept = 0", harness.JSON{"session": other}).Wait().Problem(http.StatusConflict, "session_conflict")
	}
	assertUntouched(s)
	for _, path := range []string{s.Path(""), s.Path("/executions"), s.Path("/variables"), "/v1/sessions"} {
		assert.NotContains(t, string(s.Get(path).Want(http.StatusOK).Body), "s3cret", path)
	}

	container := s.Container()
	assert.Equal(t, strconv.Itoa(256<<20), harness.Docker(t, "inspect", "--format", "{{.HostConfig.Memory}}", container))
	s.Delete()
	s.Delete()
	s.Get(s.Path("/executions")).Problem(http.StatusNotFound, "session_not_found")
	assert.NotContains(t, strings.Join(slices.Concat(s.Daemon.Containers(t), s.Daemon.Volumes(t)), " "), container)
}

// assertEnv wants TOKEN to have the value in cells of both languages, and in commands.
func assertEnv(s *harness.Session, want string) {
	s.T.Helper()
	assert.Equal(s.T, want, s.OK("import os; print(os.environ['TOKEN'], end='')").Stdout)
	assert.Equal(s.T, want, s.OK(`printf %s "$TOKEN"`, inBash).Stdout)
	assert.Equal(s.T, want, s.Command(`printf %s "$TOKEN"`).Stdout)
}

func testRestart(t *testing.T, s *harness.Session) {
	const token = "a 'b' \"c\" $d\né="
	plantState(s, harness.JSON{"session": harness.JSON{"env": harness.JSON{"TOKEN": token}}})
	assertEnv(s, token)
	before := s.Info()
	after := harness.Decode[harness.Info](s.Post("/restart", nil))
	assert.Equal(t, []any{"idle", 2, before.KernelID}, []any{after.Status, after.Generation, after.KernelID})

	// An observer is told too, and leaves the notice for the model.
	assert.Equal(t, "lost", s.OK("1", harness.JSON{"observe": true}).State)
	assertToldOnce(s, "The session was restarted.", saysVariablesLost)
	assertEnv(s, token)

	running, _ := plantState(s).Hold("", "", noTimeout)
	queued, _ := queueCall(s, showState)
	s.Post("/restart", nil).Want(http.StatusOK)
	reply := running.Wait().Reply()
	assert.Equal(t, "aborted", reply.Status)
	assert.Equal(t, "ERROR: Aborted: The session was restarted. The cell was stopped. "+saysVariablesLost, reply.Text)
	reply = queued.Wait().Reply()
	assert.Equal(t, []any{"(None, True)", 3}, []any{reply.Result, reply.Generation})
}

type executionEntry struct {
	ID                           string
	Number                       int
	Language, Code, Status, Text string
}

// pagesOf follows the cursors of a listing.
func pagesOf[T any](c harness.Client, path string) (pages [][]T) {
	c.T.Helper()
	for cursor := ""; ; {
		page := harness.Decode[struct {
			Sessions, Executions []T
			NextCursor           *string `json:"next_cursor"`
		}](c.Get(path + "&cursor=" + url.QueryEscape(cursor)))
		pages = append(pages, append(page.Sessions, page.Executions...))
		if page.NextCursor == nil {
			return pages
		}
		require.Less(c.T, len(pages), 100)
		cursor = *page.NextCursor
	}
}

func listedIDs(c harness.Client, query string) (ids []string) {
	c.T.Helper()
	for _, info := range slices.Concat(pagesOf[harness.Info](c, "/v1/sessions?"+query)...) {
		ids = append(ids, info.ID)
	}
	return ids
}

func testHistory(t *testing.T, s *harness.Session) {
	const code = "import numpy as np; n = 7; words = ['a', 'b']; grid = np.zeros((2, 3))"
	first, second, third := s.OK(code), s.Run("n / 0"), s.OK("echo é", inBash)
	assert.JSONEq(t, `{"truncated": false, "variables": [
		{"name": "n", "type": "int"}, {"name": "words", "type": "list", "size": 2}, {"name": "grid", "type": "ndarray", "size": 2, "shape": [2, 3]}
	]}`, string(s.Get(s.Path("/variables")).Body))

	want := [][]executionEntry{
		{{first.ExecutionID, 1, "python", code, "ok", saysNoOutput}, {second.ExecutionID, 2, "python", "n / 0", "error", second.Text}},
		{{third.ExecutionID, 3, "bash", "echo é", "ok", "STDOUT:\né"}},
	}
	assert.Equal(t, want, pagesOf[executionEntry](s.Client, s.Path("/executions?limit=2")))

	running, release := s.Hold("", "")
	assert.Equal(t, "running", pagesOf[executionEntry](s.Client, s.Path("/executions?"))[0][3].Status)
	release()
	assert.Equal(t, "ok", running.Wait().Reply().Status)
}

// gatedCount counts its runs, says that it has begun, and ends once there is a file called go.
const gatedCount = `import os, time
runs = globals().get("runs", 0) + 1
print("begun", flush=True)
open("begun", "w").close()
while not os.path.exists("go"): time.sleep(0.02)
print("ended")
runs`

const gatedCountText = "STDOUT:\nbegun\nended\n\nRETURN VALUE:\n1"

func testIdempotency(t *testing.T, s *harness.Session) {
	abandoned := s.BeginRun(gatedCount, keyed("k"), noTimeout)
	s.AwaitFile("begun")
	abandoned.HangUp()
	s.BeginRun("other", keyed("k")).Wait().Problem(http.StatusConflict, "idempotency_conflict")
	rejoined := s.BeginRun(gatedCount, keyed("k"), noTimeout)
	s.Upload("go", "")
	reply := rejoined.Wait().Reply()
	assert.Equal(t, gatedCountText, reply.Text)
	assert.True(t, reply.Replayed)

	// A stored reply does not wait for a later cell.
	later, release := s.Hold("", "", noTimeout)
	assert.Equal(t, reply, s.Run(gatedCount, keyed("k")))
	release()
	later.Wait()
	s.BeginRun("other", keyed("k")).Wait().Problem(http.StatusConflict, "idempotency_conflict")
	s.BeginRun(gatedCount, keyed("k"), inBash).Wait().Problem(http.StatusConflict, "idempotency_conflict")

	fresh := s.Run(countRuns, keyed("k2"))
	assert.Equal(t, []any{"2", false}, []any{fresh.Result, fresh.Replayed})
	s.Post("/restart", nil).Want(http.StatusOK)
	assert.Equal(t, "2", s.Run(countRuns, keyed("k2")).Result)
	s.Delete()
	fresh = s.Run(countRuns, keyed("k2"))
	assert.Equal(t, []any{"1", false}, []any{fresh.Result, fresh.Replayed})
}

func testIdleTTL(t *testing.T, s *harness.Session) {
	container := plantState(s).Container()
	reply := s.Run("import time; time.sleep(3); kept", harness.JSON{"session": harness.JSON{"idle_ttl": 1, "labels": harness.JSON{"is": s.ID}}})
	assert.Equal(t, "RETURN VALUE:\n7", reply.Text)
	harness.Eventually(t, "the session has expired under constant reads", func() bool {
		s.Get(s.Path("/executions")).Want(http.StatusOK)
		return s.Info().Status == "expired" && len(listedIDs(s.Client, "status=expired&label=is="+s.ID)) == 1
	})
	harness.Eventually(t, "its container is gone", func() bool { return !slices.Contains(s.Daemon.Containers(t), container) })
	s.Get(s.FilePath("kept.txt")).Problem(http.StatusConflict, "session_expired")
	s.Put(harness.JSON{"idle_ttl": 900}).Want(http.StatusOK)
	assertToldOnce(s, "The session expired after 1s without use.", saysAllLost)
}

func testTTL(t *testing.T, s *harness.Session) {
	made := harness.Decode[harness.Info](s.Put(harness.JSON{"ttl": 900}))
	assert.WithinDuration(t, time.Now().Add(900*time.Second), made.ExpiresAt, harness.Patience)
	running, _ := plantState(s, harness.JSON{"session": harness.JSON{"ttl": 900}}).Hold("", "", noTimeout)
	assert.Equal(t, made.ExpiresAt, s.Info().ExpiresAt, "use put the end off")

	const cause = "The session expired at the end of its 1s time limit."
	s.Put(harness.JSON{"ttl": 1}).Want(http.StatusOK)
	reply := running.Wait().Reply()
	assert.Equal(t, "aborted", reply.Status)
	assert.Equal(t, "ERROR: Aborted: "+cause+" The cell was stopped. "+saysAllLost, reply.Text)
	assert.Equal(t, "expired", s.Info().Status)
	s.Put(harness.JSON{"ttl": 900}).Want(http.StatusOK)
	assertToldOnce(s, cause, saysAllLost)
}

func testOddIDsInPages(t *testing.T, bystander *harness.Session) {
	c := bystander.Client
	ids := []string{"%", "/", "a/../b", "b", "two words/execute?x#*\n", strings.Repeat("é", 128)}
	calls := make([]*harness.Call, len(ids))
	for i, id := range ids {
		labels := harness.JSON{"set": "odd ids=é", "parity": strconv.Itoa(i % 2)}
		calls[i] = c.Thread(id).BeginRun(countRuns, harness.JSON{"session": harness.JSON{"labels": labels}})
	}
	for i, call := range calls {
		assert.Equal(t, "1", call.Wait().Reply().Result)
		assert.Equal(t, ids[i], c.Thread(ids[i]).Info().ID)
	}
	set := "label=" + url.QueryEscape("set=odd ids=é")
	assert.Equal(t, ids, listedIDs(c, set+"&limit=1"))
	assert.Len(t, pagesOf[harness.Info](c, "/v1/sessions?limit=3&"+set), 2)
	assert.Equal(t, []string{ids[1], ids[3], ids[5]}, listedIDs(c, set+"&label=parity=1&limit=2&status=idle"))
	assert.Empty(t, listedIDs(c, set+"&status=busy"))

	c.Do(http.MethodDelete, "/v1/sessions", nil).Problem(http.StatusUnprocessableEntity, "invalid_request")
	assert.JSONEq(t, `{"deleted": 3}`, string(c.Do(http.MethodDelete, "/v1/sessions?label=parity=0&"+set, nil).Body))
	assert.Equal(t, "2", c.Thread("b").Eval(countRuns))
	assert.JSONEq(t, `{"deleted": 3}`, string(c.Do(http.MethodDelete, "/v1/sessions?"+set, nil).Body))
	assert.Empty(t, listedIDs(c, set))
}

func TestRetentionForgetsOnlySessionsWithNoSandbox(t *testing.T) {
	t.Parallel()
	options := harness.Options{Env: noCheckpoints, Flags: []string{"--retention", "2s", "--reap-interval", "1s"}}
	harness.OnEachStore(t, options, func(t *testing.T, d *harness.Daemon) {
		live, idle := plantState(d.Session(t)), d.Session(t)
		plantState(idle, harness.JSON{"session": harness.JSON{"idle_ttl": 0.5}})
		harness.Eventually(t, "the record is gone", func() bool { return idle.Get(idle.Path("")).Status == http.StatusNotFound })
		assert.Equal(t, []string{live.ID}, listedIDs(live.Client, ""))
		assertUntouched(live)
		d.AwaitSandboxes(t, live.Container())
	})
}

// assertOneSandboxForFirstCalls spreads ten calls for a new thread over the daemons.
func assertOneSandboxForFirstCalls(t *testing.T, daemons ...*harness.Daemon) {
	t.Helper()
	var calls []*harness.Call
	for i := range 10 {
		calls = append(calls, daemons[i%len(daemons)].Client(t).Thread("new").BeginRun(countRuns))
	}
	var results []string
	for _, call := range calls {
		results = append(results, call.Wait().Reply().Result)
	}
	assert.ElementsMatch(t, strings.Fields("1 2 3 4 5 6 7 8 9 10"), results)
	assert.Len(t, daemons[0].Containers(t), 1)
}

func TestFirstCallsAtOnceShareOneSandbox(t *testing.T) {
	t.Parallel()
	assertOneSandboxForFirstCalls(t, harness.Start(t))
}

func TestStartingDoesNotCountAgainstTheTimeout(t *testing.T) {
	t.Parallel()
	const timeout = 8
	d := harness.Start(t, "--startup", "import os, time; time.sleep(max(0, int(os.environ['READY_AT']) - time.time()))")
	// Each call waits for longer than its timeout: in its own start-up code, or for its turn to start.
	env := harness.JSON{"READY_AT": strconv.FormatInt(time.Now().Unix()+timeout+2, 10)}
	calls := make([]*harness.Call, 20)
	for i := range calls {
		calls[i] = d.Client(t).Thread(strconv.Itoa(i)).BeginRun(`print("first")`, timeoutOf(timeout), harness.JSON{"session": harness.JSON{"env": env}})
	}
	for _, call := range calls {
		assert.Equal(t, "STDOUT:\nfirst", call.Wait().Reply().Text)
	}
}

func TestOverloadIsRefusedAndPasses(t *testing.T) {
	t.Parallel()
	d := startWithoutCheckpoints(t, "--max-sessions", "1", "--queue-timeout", "1s")
	first, second := plantState(d.Session(t)), d.Session(t)
	running, release := first.Hold("", "")
	first.BeginRun("kept = 0").Wait().Problem(http.StatusTooManyRequests, "queue_timeout")
	second.BeginRun("1").Wait().Problem(http.StatusServiceUnavailable, "at_capacity")
	second.Get(second.Path("")).Problem(http.StatusNotFound, "session_not_found")
	release()
	assert.Equal(t, "ok", running.Wait().Reply().Status)
	assertUntouched(first)
	first.Delete()
	assert.Equal(t, "1", second.Eval("1"))
}
