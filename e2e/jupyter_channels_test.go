package e2e

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/gorilla/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/e2e/internal/harness"
)

func notebookSession(t *testing.T) *harness.Session {
	s := harness.Shared(t).Session(t)
	s.OK("x = 1")
	return s
}

func TestJupyterClientsShareAKernel(t *testing.T) {
	t.Parallel()
	s := notebookSession(t)

	t.Run("EachGetsItsOwnRepliesEvenWithTheSameMessageID", func(t *testing.T) {
		a, b := openNotebook(t, s), openNotebook(t, s)
		agent, release := s.Hold("print('from the agent')", "'agent'")
		require.NoError(t, a.conn.WriteJSON(a.message("1", "shell", "execute_request", harness.JSON{"code": "pass", "user_expressions": harness.JSON{"a": "1"}})))
		require.NoError(t, b.conn.WriteJSON(b.message("1", "shell", "execute_request", harness.JSON{"code": "pass", "user_expressions": harness.JSON{"b": "2"}})))
		release()
		assert.Equal(t, "'agent'", agent.Wait().Reply().Result)
		for name, n := range map[string]*notebookClient{"a": a, "b": b} {
			assert.Contains(t, n.awaitType("stream").Content["text"], "from the agent")
			assert.Contains(t, n.awaitType("execute_reply").Content["user_expressions"], name)
		}
		for _, msg := range a.run("pass").others {
			assert.Equal(t, "iopub", msg.Channel)
		}
	})

	t.Run("TheSameBytesTwiceRunTwice", func(t *testing.T) {
		n := openNotebook(t, s)
		n.eval("count = 0")
		for _, want := range []string{"1", "2"} {
			require.NoError(t, n.conn.WriteMessage(websocket.TextMessage, []byte(`{"header":{"msg_id":"1","msg_type":"execute_request"},"content":{"code":"count += 1; count"}}`)))
			assert.Equal(t, want, n.finish("1").result)
		}
	})

	t.Run("OnlyTheAskerAnswersInput", func(t *testing.T) {
		asker, other := openNotebook(t, s), openNotebook(t, s)
		cell := asker.begin("input('name? ')")
		assert.Equal(t, "name? ", asker.awaitType("input_request").Content["prompt"])
		other.send("stdin", "input_reply", harness.JSON{"value": "other"})
		other.ask("control", "kernel_info_request", harness.JSON{})
		asker.send("stdin", "input_reply", harness.JSON{"value": "asker"})
		assert.Equal(t, "'asker'", asker.finish(cell).result)
	})

	t.Run("APromptThatNobodyCanAnswerDoesNotHoldTheAgent", func(t *testing.T) {
		n := dialNotebook(t, s.Daemon.URL(), s.Key, s.Info().KernelID, "")
		n.begin("input()")
		n.awaitType("input_request")
		require.NoError(t, n.conn.Close())
		assert.Equal(t, "1", s.Eval("x"))
	})

	t.Run("RunAllKeepsItsOrderAndStopsAtAnError", func(t *testing.T) {
		n := openNotebook(t, s)
		cells := []string{n.begin(waitForFile("all-sent") + "seen = []")}
		for i := range 300 {
			cells = append(cells, n.begin(fmt.Sprintf("seen.append(%d)", i)))
		}
		tolerated := n.send("shell", "execute_request", harness.JSON{"code": "1/0", "stop_on_error": false})
		failing, skipped := n.begin("seen.append(300); 1/0"), n.begin("seen.clear()")
		n.ask("control", "kernel_info_request", harness.JSON{})
		s.Upload("all-sent", "")
		for _, cell := range cells {
			require.Equal(t, "ok", n.finish(cell).reply["status"])
		}
		assert.Equal(t, "error", n.finish(tolerated).reply["status"])
		assert.Equal(t, "ZeroDivisionError", n.finish(failing).failure["ename"])
		next := n.begin("seen == list(range(301))")
		assert.Equal(t, "aborted", n.finish(skipped).reply["status"])
		assert.Equal(t, "True", n.finish(next).result)
	})

	t.Run("ReloadedPagesDoNotUseUpTheConnections", func(t *testing.T) {
		for range 40 {
			n := openNotebook(t, s)
			n.ask("shell", "kernel_info_request", harness.JSON{})
			require.NoError(t, n.conn.Close())
		}
	})

	t.Run("WhatIsNotSupportedIsRefused", func(t *testing.T) {
		n := openNotebook(t, s)
		assert.Contains(t, n.ask("shell", "kernelbox_request", harness.JSON{"op": "prepare", "code": "x = 2"})["evalue"], "does not support")
		assert.Contains(t, n.ask("control", "execute_request", harness.JSON{"code": "x = 2"})["evalue"], "does not support")
		assert.Contains(t, n.run("x = 2 #" + strings.Repeat("a", 1<<20)).failure["evalue"], "the limit is 1048576")
		assert.Equal(t, "1", n.eval("x"))
	})

	t.Run("ABadMessageClosesOnlyItsOwnConnection", func(t *testing.T) {
		const header = `"header":{"msg_id":"1","msg_type":"execute_request"}`
		bystander := openNotebook(t, s)
		for _, bad := range []struct {
			protocols    []string
			kind, code   int
			data, reason string
		}{
			{nil, websocket.TextMessage, 1007, "{", "not a JSON object"},
			{nil, websocket.TextMessage, 1007, `{"content":{}}`, "header"},
			{nil, websocket.TextMessage, 1007, `{` + header + `,"content":{"code":1}}`, "must have code"},
			{nil, websocket.TextMessage, 1007, `{` + header + `,"channel":"iopub","content":{"code":""}}`, "channel"},
			{nil, websocket.BinaryMessage, 1007, "\xff\xff\xff\xff", "offsets"},
			{nil, websocket.TextMessage, 1009, strings.Repeat(" ", 17<<20), "over the limit"},
			{[]string{"v1.kernel.websocket.jupyter.org"}, websocket.TextMessage, 1007, "{}", "only binary"},
			{[]string{"v1.kernel.websocket.jupyter.org"}, websocket.BinaryMessage, 1007, "\x06\x00\x00\x00\x00\x00\x00\x00", "offsets"},
		} {
			n := dialNotebook(t, s.Daemon.URL(), s.Key, s.Info().KernelID, "", bad.protocols...)
			require.NoError(t, n.conn.WriteMessage(bad.kind, []byte(bad.data)))
			assert.Contains(t, n.awaitClose(bad.code), bad.reason)
		}
		assert.Equal(t, "1", bystander.eval("x"))
	})
}

func TestJupyterClientsFollowTheKernel(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "--checkpoint-store", "off").Session(t) // or a crash might bring variables back
	s.OK("x = 1")
	path := "/api/kernels/" + s.Info().KernelID
	n, watcher := openNotebook(t, s), openNotebook(t, s)
	spin := func() (cell, queued string) {
		cell, queued = n.begin("x = 1; print('in', flush=True)\n"+waitForFile("never")), n.begin("y = 1")
		n.awaitType("stream")
		n.ask("control", "kernel_info_request", harness.JSON{})
		return cell, queued
	}
	followed := func() {
		t.Helper()
		n.awaitStatuses("restarting", "starting", "idle")
		watcher.awaitStatuses("restarting", "starting", "idle")
		assert.Equal(t, "(False, False)", n.eval("'x' in globals(), 'y' in globals()"))
	}

	for _, interrupt := range []func(){
		func() { s.Do(http.MethodPost, path+"/interrupt", nil).Want(http.StatusNoContent) },
		func() { assert.Equal(t, "ok", watcher.ask("control", "interrupt_request", harness.JSON{})["status"]) },
	} {
		cell, queued := spin()
		interrupt()
		failure := n.finish(cell).failure
		assert.Equal(t, "KeyboardInterrupt", failure["ename"])
		assert.NotContains(t, fmt.Sprint(failure["traceback"]), "most recent call last", "IPython's own is too slow for a cell that must stop")
		assert.Equal(t, "aborted", n.finish(queued).reply["status"])
		assert.Equal(t, "1", n.eval("x"))
	}

	cell, _ := spin()
	s.Do(http.MethodPost, path+"/restart", nil).Want(http.StatusOK)
	assert.Contains(t, n.finish(cell).failure["evalue"], "The session was restarted.")
	followed()

	crash := n.run("x = 1; import os; os._exit(3)")
	assert.Equal(t, []any{"KernelDied", "error"}, []any{crash.failure["ename"], crash.reply["status"]})
	assert.Contains(t, crash.failure["evalue"], "exit code 3")
	followed()

	// A cell that waits behind the agent's must not run in a kernel that has lost its variables.
	agent, release := s.Hold("x = 1", "import os; os._exit(4)")
	cell = n.begin("y = 1")
	n.ask("control", "kernel_info_request", harness.JSON{})
	release()
	assert.Equal(t, "crashed", agent.Wait().Reply().Status)
	assert.Contains(t, n.finish(cell).failure["evalue"], "exit code 4. The code did not run.")
	followed()

	s.Command("kill -9 " + n.eval("x = 1; import os; os.getpid()"))
	followed()

	n.eval("x = 1")
	n.send("control", "shutdown_request", harness.JSON{"restart": false})
	followed()
	assert.Equal(t, "lost", s.Run("1").State, "the model is told")
}

func TestJupyterReplaysWhatADroppedClientMissed(t *testing.T) {
	t.Parallel()
	s := notebookSession(t)
	id := s.Info().KernelID

	for name, drop := range map[string]func(*notebookClient){
		"Noticed": func(n *notebookClient) { _ = n.conn.Close() },
		// The daemon writes on, into buffers that are never read.
		"Unnoticed": func(*notebookClient) {},
	} {
		t.Run(name, func(t *testing.T) {
			n := openNotebook(t, s)
			cell := n.begin(fmt.Sprintf("print(0, end='', flush=True)\n%s"+
				"for i in range(1, 6): print(i, flush=True); time.sleep(1)\n"+
				"open('%[2]s.back', 'w').close()\n%[3]sprint(6)", waitForFile(name+".gone"), name, waitForFile(name+".end")))
			assert.Equal(t, "0", n.awaitType("stream").Content["text"])
			drop(n)
			s.Upload(name+".gone", "")
			s.AwaitFile(name + ".back")

			n = dialNotebook(t, s.Daemon.URL(), s.Key, id, n.sessionID)
			s.Upload(name+".end", "")
			x := n.finish(cell)
			assert.Equal(t, []any{"1\n2\n3\n4\n5\n6\n", "", "ok"}, []any{x.stdout, x.stderr, x.reply["status"]})
		})
	}

	t.Run("BeyondTheBufferItIsToldAndStillGetsItsReply", func(t *testing.T) {
		n := dialNotebook(t, s.Daemon.URL(), s.Key, id, rand.Text())
		cell := n.begin("print('in', flush=True)\n" + waitForFile("away"))
		n.awaitType("stream")
		require.NoError(t, n.conn.Close())
		harness.Eventually(t, "the drop is noticed", func() bool { return getKernel(s.Client, id).Connections == 0 })
		s.Upload("away", "")
		s.OK("for _ in range(34): print('x' * 2**20)")

		x := dialNotebook(t, s.Daemon.URL(), s.Key, id, n.sessionID).finish(cell)
		assert.Equal(t, "ok", x.reply["status"])
		assert.Contains(t, x.others[0].Content["text"], "fell more than 32 MiB behind")
	})
}

func TestJupyterClientThatNeverReadsSlowsNobody(t *testing.T) {
	t.Parallel()
	s := notebookSession(t)
	id := s.Info().KernelID
	openNotebook(t, s)
	healthy := openNotebook(t, s)
	var lines strings.Builder
	for i := range 8000 {
		fmt.Fprintln(&lines, i)
	}

	agent := s.BeginRun("for i in range(8000): print(i, flush=True)", harness.JSON{"max_output_chars": 100_000, "timeout": 600})
	for watched := 0; watched < lines.Len(); {
		text := healthy.awaitType("stream").Content["text"].(string)
		require.True(t, strings.HasPrefix(lines.String()[watched:], text), "%q at byte %d", text, watched)
		watched += len(text)
	}
	assert.Equal(t, "STDOUT:\n"+strings.TrimSpace(lines.String()), agent.Wait().Reply().Text)

	assert.Equal(t, 20<<20, len(healthy.run("for _ in range(20): print('x' * (2**20 - 1))").stdout)) //nolint:testifylint // Len would print it
	harness.Eventually(t, "the stalled client is dropped", func() bool { return getKernel(s.Client, id).Connections == 1 })
	assert.Equal(t, "1", healthy.eval("x"))
}

// The guest's word of a death races with the closing of the kernel's sockets, and with the end of the last job.
func TestJupyterClientsHearOfEachDeathBetweenCells(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "--checkpoint-store", "off").Session(t)
	s.Put(nil)
	n := openNotebook(t, s)
	for delay := range 40 {
		n.begin(fmt.Sprintf("import os, threading; threading.Timer(%d / 1000, os._exit, [1]).start()", delay))
		n.awaitStatuses("restarting", "starting", "idle")
	}
}
