package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/e2e/internal/harness"
)

func timedOutAfterBegun(seconds float64) string {
	return fmt.Sprintf("STDOUT:\nbegun\n\nERROR: TimeoutError: The cell was stopped after its timeout of %gs. ", seconds)
}

func TestTimeoutKeepsTheVariables(t *testing.T) {
	t.Parallel()
	s := plantState(harness.Shared(t).Session(t))
	s.OK("import asyncio, os, re, subprocess, time; earlier = subprocess.Popen(['sleep', '3001'])")
	s.OK("sleep 3001 &", inBash)
	const begun = "print('begun'); " + markStuck + "\n"
	for _, c := range []struct{ name, language, code string }{
		{"Sleep", "", begun + "time.sleep(600)"},
		{"Loop", "", begun + "while True: pass"},
		{"Bash", "bash", "echo begun; >" + stuckFile + "; sleep 3002 & sleep 3002; echo after"},
		{"BashMagic", "", "%%bash\necho begun; >" + stuckFile + "; sleep 3002; echo after"},
		{"System", "", begun + "os.system('sleep 3002'); print('after')"},
		{"ShellEscape", "", begun + "!sleep 3002\nprint('after')"},
		{"Subprocess", "", begun + "subprocess.run(['sleep', '3002']); print('after')"},
		{"DetachedChild", "", begun + "os.system('(setsid sleep 3002 &)'); time.sleep(600)"},
		{"Await", "", begun + "await asyncio.sleep(600)"},
		{"CatastrophicRegex", "", begun + "re.match('(a+)+$', 'a' * 60 + 'b')"},
		{"HugePower", "", begun + "n = 9; x = 10 ** 10 ** n"},
	} {
		inOrder(t, s, c.name, func(t *testing.T, s *harness.Session) {
			reply, seconds := onceStuck(s, func(timeout harness.JSON) harness.Reply {
				return s.Run(c.code, harness.JSON{"language": c.language}, timeout)
			})
			assert.Equal(t, "timeout", reply.Status)
			assert.Equal(t, "kept", reply.State)
			assert.True(t, strings.HasPrefix(reply.Text, timedOutAfterBegun(seconds)+saysAllKept), reply.Text)
			assertUntouched(s)
			awaitSleepers(s, "3002", "0")
		})
	}
	awaitSleepers(s, "3001", "2")
	assert.False(t, interruptCall(s, ""))
	assert.Equal(t, "True", s.Eval("earlier.poll() is None"))
}

func TestCellThatWillNotStopIsKilled(t *testing.T) {
	t.Parallel()
	d := startWithoutCheckpoints(t)
	for name, code := range map[string]string{
		"IgnoredSignal":      "import signal, time; signal.signal(signal.SIGINT, signal.SIG_IGN); " + markStuck + "; time.sleep(600)",
		"LoopInC":            loopInC,
		"SwallowedInterrupt": "import time\nwhile True:\n  try:\n    " + markStuck + "\n    while True: time.sleep(600)\n  except KeyboardInterrupt: pass",
	} {
		inParallel(t, d, name, func(t *testing.T, s *harness.Session) {
			plantState(s)
			reply, seconds := onceStuck(s, func(timeout harness.JSON) harness.Reply { return s.Run("print('begun', flush=True)\n"+code, timeout) })
			assert.Equal(t, "timeout", reply.Status)
			assert.Equal(t, "lost", reply.State)
			assert.Contains(t, reply.Text, timedOutAfterBegun(seconds)+saysVariablesLost)
			reply = s.Run(showState)
			assert.Equal(t, "RETURN VALUE:\n(None, True)", reply.Text)
			assert.Equal(t, 2, reply.Generation)
		})
	}
	inParallel(t, d, "BusyAsyncCell", func(t *testing.T, s *harness.Session) {
		reply := plantState(s).Run("import asyncio; await asyncio.sleep(0)\nwhile True: pass", timeoutOf(2))
		assert.Equal(t, "timeout", reply.Status)
		assertTruthful(s, reply)
	})
}

func TestInterrupt(t *testing.T) {
	t.Parallel()
	s := plantState(harness.Shared(t).Session(t))
	inOrder(t, s, "StopsTheRunningCellAndNotTheQueuedOne", func(t *testing.T, s *harness.Session) {
		running, _ := s.Hold("print('begun')", "")
		queued, _ := queueCall(s, "'next'")
		assert.Equal(t, "busy", s.Info().Status)
		assert.True(t, interruptCall(s, ""))
		reply := running.Wait().Reply()
		assert.Equal(t, "interrupted", reply.Status)
		assert.Contains(t, reply.Text, "STDOUT:\nbegun\n\nERROR: KeyboardInterrupt: The cell was interrupted. "+saysAllKept)
		assert.Equal(t, "RETURN VALUE:\n'next'", queued.Wait().Reply().Text)
	})
	inOrder(t, s, "ByKeyStopsARunningCall", func(t *testing.T, s *harness.Session) {
		running, _ := s.Hold("", "", keyed("running"))
		assert.False(t, interruptCall(s, "another"))
		assert.True(t, interruptCall(s, "running"))
		assert.Equal(t, "interrupted", running.Wait().Reply().Status)
		assert.False(t, interruptCall(s, "running"))
	})
	inOrder(t, s, "ByKeyWithdrawsAQueuedCallAlone", func(t *testing.T, s *harness.Session) {
		running, release := s.Hold("", "'finished'")
		queued, key := queueCall(s, "kept = 0")
		assert.True(t, interruptCall(s, key))
		assert.Equal(t, "ERROR: KeyboardInterrupt: The call was cancelled before its code ran.", queued.Wait().Reply().Text)
		release()
		assert.Equal(t, "RETURN VALUE:\n'finished'", running.Wait().Reply().Text)
	})
	inOrder(t, s, "RightAfterTheRequestIsNeverLost", func(t *testing.T, s *harness.Session) {
		for range 25 {
			call := s.BeginRun(sleepForever, noTimeout)
			harness.Eventually(t, "there is a cell to interrupt", func() bool { return interruptCall(s, "") })
			reply := call.Wait().Reply()
			require.Equal(t, []string{"interrupted", "kept"}, []string{reply.Status, reply.State}, reply.Text)
		}
	})
	inOrder(t, s, "AsTheCellEndsSparesTheNext", func(t *testing.T, s *harness.Session) {
		for range 50 {
			call := s.BeginRun("print('whole')")
			for !call.Done() && !interruptCall(s, "") {
				continue
			}
			require.Contains(t, []string{"ok", "interrupted"}, call.Wait().Reply().Status)
			require.Equal(t, "RETURN VALUE:\n7", s.Run("kept").Text)
		}
	})
	inOrder(t, s, "ByHangingUp", func(t *testing.T, s *harness.Session) {
		running, _ := s.Hold("print('begun')", "kept = 0", noTimeout)
		running.HangUp()
		assert.Equal(t, "RETURN VALUE:\n5", s.Run("2 + 3").Text)
	})
	inOrder(t, s, "IsNotWhatAFailureDoesToTheQueue", func(t *testing.T, s *harness.Session) {
		running, release := s.Hold("", "1 / 0")
		queued, _ := queueCall(s, "'ran'")
		release()
		assert.Equal(t, "ZeroDivisionError", running.Wait().Reply().Error.Name)
		assert.Equal(t, "RETURN VALUE:\n'ran'", queued.Wait().Reply().Text)
	})
	assertUntouched(s)
}

func TestFullQueue(t *testing.T) {
	t.Parallel()
	s := plantState(harness.Start(t, "--max-queue", "1").Session(t))
	running, release := s.Hold("", "'finished'")
	refused, queued := firstToEnd(t, s.BeginRun("kept = 0"), s.BeginRun("kept = 0"))
	assert.Contains(t, refused.Wait().Problem(http.StatusTooManyRequests, "queue_full"), "the limit is 1")

	// A queued caller who hangs up frees the place, and interrupts nobody.
	queued.HangUp()
	harness.Eventually(t, "the queue has room", func() bool {
		queued = tryToQueue(s, "kept", "next")
		return queued != nil
	})
	release()
	assert.Equal(t, "RETURN VALUE:\n'finished'", running.Wait().Reply().Text)
	assert.Equal(t, "RETURN VALUE:\n7", queued.Wait().Reply().Text)
}

func TestDeleteAnswersTheWaitingCalls(t *testing.T) {
	t.Parallel()
	s := plantState(harness.Shared(t).Session(t))
	running, _ := s.Hold("print('begun')", "", noTimeout)
	queued, _ := queueCall(s, "1")
	s.Delete()
	for _, call := range []*harness.Call{running, queued} {
		reply := call.Wait().Reply()
		assert.Equal(t, []string{"aborted", "lost"}, []string{reply.Status, reply.State})
		assert.Contains(t, reply.Text, "ERROR: Aborted: The session was deleted.")
	}
	s.Get(s.Path("")).Problem(http.StatusNotFound, "session_not_found")
	assert.Equal(t, "RETURN VALUE:\n(None, False)", s.Run(showState).Text)
}

// assertTruthful wants the next call to work, and the two replies to have said
// that the planted variable is lost exactly if it is. The planted file must be there.
func assertTruthful(s *harness.Session, reply harness.Reply) {
	s.T.Helper()
	next := s.OK(showState)
	told := reply.Text + "\n" + next.Text
	if reply.State == "kept" && next.State == "kept" {
		assert.Equal(s.T, "(7, True)", next.Result, told)
		assert.NotContains(s.T, told, "were lost")
	} else {
		assert.Equal(s.T, "(None, True)", next.Result, told)
		assert.Contains(s.T, told, saysVariablesLost)
	}
	assert.Equal(s.T, "RETURN VALUE:\n1", s.Run("1").Text)
}
