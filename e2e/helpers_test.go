package e2e

import (
	"crypto/rand"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/e2e/internal/harness"
)

// The sentences that a model is told.
const (
	saysNoOutput      = "Execution completed successfully without output."
	saysTruncated     = "[WARNING: Output was truncated due to length limits.]"
	saysAllKept       = "Variables and files were kept."
	saysVariablesLost = "Variables and imports were lost; files were kept."
	saysAllLost       = "Variables, imports and files were lost."
)

const (
	// sleepForever outlasts the harness's patience, so a test fails unless it is stopped.
	sleepForever = "import time; time.sleep(3000)"
	// countRuns gives the number of times that it has run in this kernel.
	countRuns = `runs = globals().get("runs", 0) + 1; runs`
	// stuckFile is made by code that has come to where its timeout should find it.
	stuckFile = "/tmp/stuck"
	markStuck = "open('" + stuckFile + "', 'w').close()"
	// loopInC makes the file from C too, so that no interrupt can come between the two.
	loopInC = "import itertools, os; sum(itertools.chain(map(os.open, ['" + stuckFile + "'], [os.O_CREAT]), range(10**12)))"
)

var (
	inBash    = harness.JSON{"language": "bash"}
	noTimeout = timeoutOf(3600)
	// noCheckpoints lets a test see state lost, where a checkpoint would bring it back.
	noCheckpoints = []string{"KERNELBOX_CHECKPOINT_STORE=off"}
)

func timeoutOf(seconds float64) harness.JSON { return harness.JSON{"timeout": seconds} }

func keyed(key string) harness.JSON { return harness.JSON{"idempotency_key": key} }

func startWithoutCheckpoints(t *testing.T, flags ...string) *harness.Daemon {
	t.Helper()
	return harness.StartWith(t, harness.Options{Flags: flags, Env: noCheckpoints})
}

// during returns the session for a subtest to use.
func during(t *testing.T, s *harness.Session) *harness.Session {
	return s.Daemon.As(t, s.Key).Thread(s.ID)
}

// inParallel runs a subtest beside its siblings, with a new session.
func inParallel(t *testing.T, d *harness.Daemon, name string, test func(*testing.T, *harness.Session)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		test(t, d.Session(t))
	})
}

// inOrder runs a subtest in a session that its siblings use before and after it.
func inOrder(t *testing.T, s *harness.Session, name string, test func(*testing.T, *harness.Session)) {
	t.Run(name, func(t *testing.T) { test(t, during(t, s)) })
}

// plantState gives a session a variable and a file, for the assertions below.
func plantState(s *harness.Session, fields ...harness.JSON) *harness.Session {
	s.T.Helper()
	s.OK("kept = 7; open('kept.txt', 'w').close()", fields...)
	return s
}

const showState = "import os; globals().get('kept'), os.path.exists('/workspace/kept.txt')"

// assertUntouched wants the planted state, and no notice or leftover output.
func assertUntouched(s *harness.Session) {
	s.T.Helper()
	reply := s.Run(showState)
	assert.Equal(s.T, "RETURN VALUE:\n(7, True)", reply.Text)
	assert.Equal(s.T, "kept", reply.State)
}

// assertToldOnce wants the next reply to open with the notice, and the one after to have none.
func assertToldOnce(s *harness.Session, cause, left string) {
	s.T.Helper()
	state := map[string]string{saysVariablesLost: "(None, True)", saysAllLost: "(None, False)"}[left]
	reply := s.Run(showState)
	assert.Equal(s.T, "NOTICE: "+cause+" "+left+"\n\nRETURN VALUE:\n"+state, reply.Text)
	assert.Equal(s.T, "lost", reply.State)
	reply = s.Run("1")
	assert.Equal(s.T, "RETURN VALUE:\n1", reply.Text)
	assert.Equal(s.T, "kept", reply.State)
}

// onceStuck returns what run gives with a timeout that was long enough for its code
// to make [stuckFile]. No fixed one is both quick and enough for a slow machine.
func onceStuck[T any](s *harness.Session, run func(timeout harness.JSON) T) (result T, seconds float64) {
	s.T.Helper()
	for seconds = 1; ; seconds *= 4 {
		require.Less(s.T, seconds, harness.Patience.Seconds(), "the code never made %s: %+v", stuckFile, result)
		result = run(timeoutOf(seconds))
		if removal := s.Do(http.MethodDelete, s.FilePath(stuckFile), nil); removal.Status != http.StatusNotFound {
			removal.Want(http.StatusNoContent)
			return result, seconds
		}
	}
}

// awaitLossNoticed is for a container that was ended from outside. The daemon hears of
// that on a stream of its own, and until then would send a cell there and report a crash.
func awaitLossNoticed(s *harness.Session) {
	s.T.Helper()
	harness.Eventually(s.T, "the daemon has missed the container", func() bool { return s.Get(s.Path("/usage")).Status < http.StatusInternalServerError })
}

// firstToEnd waits for one of two calls.
func firstToEnd(t testing.TB, a, b *harness.Call) (ended, other *harness.Call) {
	t.Helper()
	harness.Eventually(t, "one of two calls has ended", func() bool { return a.Done() || b.Done() })
	if a.Done() {
		return a, b
	}
	return b, a
}

// tryToQueue returns a call that is known to wait in a busy session, or nil if
// the queue is full. It sends two that share a key and differ by a comment, since
// the daemon refuses the second only once it holds the first.
func tryToQueue(s *harness.Session, code, key string) *harness.Call {
	s.T.Helper()
	ended, other := firstToEnd(s.T, s.BeginRun(code+" # a", keyed(key)), s.BeginRun(code+" # b", keyed(key)))
	if ended.Wait().Status == http.StatusConflict {
		return other
	}
	ended.Wait().Problem(http.StatusTooManyRequests, "queue_full")
	harness.Eventually(s.T, "the other call is refused or queued", func() bool {
		return other.Done() || interruptCall(s, key)
	})
	return nil
}

func queueCall(s *harness.Session, code string) (call *harness.Call, key string) {
	s.T.Helper()
	key = rand.Text()
	call = tryToQueue(s, code, key)
	require.NotNil(s.T, call)
	return call, key
}

// interruptCall stops the call with the key, or with none the running one.
func interruptCall(s *harness.Session, key string) bool {
	s.T.Helper()
	return harness.Decode[struct{ Interrupted bool }](s.Post("/interrupt", keyed(key))).Interrupted
}

// awaitSleepers waits until so many processes in the sandbox are `sleep seconds`.
func awaitSleepers(s *harness.Session, seconds, count string) {
	s.T.Helper()
	script := `n=0; for f in /proc/[0-9]*/cmdline; do mapfile -d '' a <$f; [ "${a[*]}" = "sleep ` + seconds + `" ] && n=$((n+1)); done 2>/dev/null; printf $n`
	harness.Eventually(s.T, count+" processes are sleep "+seconds, func() bool { return s.Command(script).Stdout == count })
}
