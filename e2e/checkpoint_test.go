package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/e2e/internal/harness"
	"github.com/kernelboxd/kernelboxd/internal/checkpoint/s3test"
	"github.com/kernelboxd/kernelboxd/internal/store/storetest"
)

// onlyWhenAsked keeps background checkpoints out of a test.
const onlyWhenAsked = "--checkpoint-delay=1h"

type savedState struct {
	ID, Kind         string
	Execution, Bytes int64
	StoredBytes      int64 `json:"stored_bytes"`
	Skipped          []struct{ Name, Reason string }
}

func saveState(s *harness.Session) savedState {
	return harness.Decode[savedState](s.Post("/checkpoints", nil))
}

func savedStates(s *harness.Session) []savedState {
	return harness.Decode[struct{ Checkpoints []savedState }](s.Get(s.Path("/checkpoints"))).Checkpoints
}

// storedObjects lists the chunks or manifests in a daemon's own directory.
func storedObjects(t *testing.T, d *harness.Daemon, extension string) []string {
	t.Helper()
	var paths []string
	err := filepath.WalkDir(filepath.Join(d.DataDir, "checkpoints"), func(path string, _ os.DirEntry, err error) error {
		if filepath.Ext(path) == extension {
			paths = append(paths, path)
		}
		if os.IsNotExist(err) {
			return nil
		}
		return err
	})
	require.NoError(t, err)
	return paths
}

func TestRestoreAndFork(t *testing.T) {
	t.Parallel()
	d := harness.Start(t, onlyWhenAsked)
	s := d.Session(t)
	s.Put(harness.JSON{"env": harness.JSON{"TOKEN": "hush-hush"}, "labels": harness.JSON{"user": "7"}}).Want(http.StatusOK)
	s.OK("rate = 2\ndef f(): return rate\nrows = [1]; alias = rows\nopen('a.txt', 'w').write('one')", harness.JSON{"idempotency_key": "first"})
	first := saveState(s)
	assert.Equal(t, savedState{ID: first.ID, Kind: "manual", Execution: 1, Bytes: first.Bytes, StoredBytes: first.StoredBytes, Skipped: first.Skipped}, first)
	assert.Empty(t, first.Skipped)
	later := harness.JSON{"idempotency_key": "later"}
	const change = "rate += 8; extra = 1; open('a.txt', 'w').write('two'); open('b.txt', 'w').close()"
	s.OK(change, later)

	now, then := d.Session(t), d.Session(t)
	assert.Equal(t, map[string]string{"user": "7"}, harness.Decode[harness.Info](s.Post("/fork", harness.JSON{"to": now.ID})).Labels)
	s.Post("/fork", harness.JSON{"to": then.ID, "checkpoint": first.ID}).Want(http.StatusOK)
	s.Post("/fork", harness.JSON{"to": now.ID}).Problem(http.StatusConflict, "session_exists")
	s.Post("/fork", harness.JSON{"to": ".."}).Problem(http.StatusUnprocessableEntity, "invalid_request")
	s.Post("/restore", harness.JSON{"checkpoint": "nope"}).Problem(http.StatusNotFound, "checkpoint_not_found")
	then.Post("/restore", harness.JSON{"checkpoint": savedStates(now)[0].ID}).Problem(http.StatusNotFound, "checkpoint_not_found")

	s.Post("/restore", harness.JSON{"checkpoint": first.ID}).Want(http.StatusOK)
	const probe = "import os; f(), alias is rows, 'extra' in dir(), open('a.txt').read(), os.listdir(), os.environ['TOKEN']"
	const asAtFirst = "(2, True, False, 'one', ['a.txt'], 'hush-hush')"
	reply := s.OK(probe)
	assert.Equal(t, []string{"rewound", asAtFirst}, []string{reply.State, reply.Result})
	assert.Contains(t, reply.Text, "NOTICE: The session was restored to a checkpoint. Variables and files are as they were after cell #1.")
	assert.False(t, s.OK(change, later).Replayed, "a key ends with a rewind to before it")
	assert.True(t, s.OK(change, later).Replayed)
	assert.Equal(t, "10", s.Eval("f()"), "a function reads the live globals")

	s.Delete()
	reply = then.OK(probe)
	assert.Equal(t, []string{"kept", "RETURN VALUE:\n" + asAtFirst}, []string{reply.State, reply.Text}, "a fork outlives its parent")
	then.OK("rows.append(2)")
	assert.Equal(t, "(10, [1], 'two')", now.Eval("f(), alias, open('a.txt').read()"))

	for _, path := range storedObjects(t, d, ".manifest") {
		content, err := os.ReadFile(path)
		require.NoError(t, err)
		assert.NotContains(t, string(content), "hush-hush")
	}
	now.Delete()
	then.Delete()
	assert.Empty(t, storedObjects(t, d, ".chunk"))
	d.AwaitSandboxes(t)
}

func TestVariablesComeBackAfterALoss(t *testing.T) {
	t.Parallel()
	d := harness.Start(t, onlyWhenAsked, "--memory=256m")
	s := d.Session(t)
	reply := s.OK("kept = 7; numbers = (n for n in range(3))", harness.JSON{"checkpoint": true})
	assert.Contains(t, string(reply.Checkpoint), `"name":"numbers"`)

	for name, loss := range map[string]struct{ code, status, cause string }{
		"exit":          {"import os; os._exit(9)", "crashed", "exit code 9"},
		"out of memory": {"b'z' * 2**30", "crashed", "256 MiB"},
		"forced kill":   {loopInC, "timeout", "would not stop"},
	} {
		s.OK("kept = 8; open('after.txt', 'w').write('" + name + "')")
		if loss.status == "timeout" {
			reply, _ = onceStuck(s, func(timeout harness.JSON) harness.Reply { return s.Run(loss.code, timeout) })
		} else {
			reply = s.Run(loss.code)
		}
		assert.Equal(t, []string{loss.status, "restored"}, []string{reply.Status, reply.State}, reply.Text)
		for _, fact := range []string{loss.cause, "restored from the last checkpoint", "`kept = 8; open(", "Not restored: numbers ("} {
			assert.Contains(t, reply.Text, fact, name)
		}
		reply = s.OK("kept, open('after.txt').read()")
		assert.Equal(t, []string{"kept", "RETURN VALUE:\n(7, '" + name + "')"}, []string{reply.State, reply.Text}, "files are not rolled back")
	}

	harness.Docker(t, "kill", s.Container())
	awaitLossNoticed(s)
	reply = s.OK("import os; kept, os.listdir()")
	assert.Equal(t, []string{"restored", "(7, ['after.txt'])"}, []string{reply.State, reply.Result}, reply.Text)

	harness.Docker(t, "rm", "--force", s.Container())
	harness.Docker(t, append([]string{"volume", "rm"}, d.Volumes(t)...)...)
	awaitLossNoticed(s)
	reply = s.OK("import os; kept, os.listdir()")
	assert.Equal(t, []string{"restored", "(7, [])"}, []string{reply.State, reply.Result}, reply.Text)
	assert.Contains(t, reply.Text, "Variables and files were restored from the last checkpoint. The effects of these later cells are lost:")

	s.Post("/restart", nil).Want(http.StatusOK)
	assert.Equal(t, "NameError", s.Run("kept").Error.Name, "a restart is meant to clear them")
	assert.Equal(t, "lost", s.Run("import os; os._exit(1)").State, "and they stay cleared")
}

func TestACheckpointThatCrashesTheKernelIsGivenUp(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, onlyWhenAsked).Session(t)
	// Whichever process loads this kills the kernel, so no trial load can single it out.
	s.OK(`
class Trap:
    def __reduce__(self):
        return exec, ("import os, pathlib; pathlib.Path('armed').exists() and os.system('pkill -9 -f launch.py')",)
trap = Trap()`, harness.JSON{"checkpoint": true})
	s.Upload("armed", "")
	reply := s.Run("import os; os._exit(1)")
	assert.Equal(t, "lost", reply.State)
	assert.Contains(t, reply.Text, "The checkpoint's variables crash the kernel")
	assert.Equal(t, "RETURN VALUE:\n['armed']", s.OK("import os; os.listdir()").Text)
}

func TestAQuietSessionIsSavedInTheBackground(t *testing.T) {
	t.Parallel()
	d := harness.Start(t, "--checkpoint-delay=0", "--max-checkpoints=3")
	s := d.Session(t)
	for number := range int64(4) {
		s.OK("import os; n = globals().get('n', 0) + 1; noise = os.urandom(100_000)")
		harness.Eventually(t, "a checkpoint of the latest cell", func() bool {
			list := savedStates(s)
			return len(list) > 0 && list[len(list)-1].Execution == number+1
		})
	}
	assert.Len(t, savedStates(s), 2, "only the newest automatic ones stay")
	assert.Equal(t, "restored", s.Run("os._exit(1)").State)
	assert.Equal(t, "4", s.Eval("n"))

	for range 4 {
		saveState(s)
	}
	assert.Len(t, savedStates(s), 3)
	harness.Eventually(t, "the rest to be collected", func() bool { return len(storedObjects(t, d, ".manifest")) == 3 })
}

func TestASmallChangeStoresLittle(t *testing.T) {
	t.Parallel()
	s := harness.StartWith(t, harness.Options{Flags: []string{onlyWhenAsked}, Plain: true}).Session(t)
	s.OK("import os; data = bytearray(os.urandom(80 << 20)); open('big', 'wb').write(os.urandom(20 << 20))")
	first := saveState(s)
	require.Greater(t, first.StoredBytes, int64(100<<20))
	s.OK("data[12345] ^= 1; note = 'x'; open('small', 'w').write('y')")
	assert.Less(t, saveState(s).StoredBytes, first.StoredBytes/50)
}

func TestAnotherReplicaWakesASessionFromS3(t *testing.T) {
	t.Parallel()
	bucket := s3test.Start(t)
	d := harness.StartWith(t, harness.Options{
		Flags: []string{onlyWhenAsked, "--redis-url", storetest.StartRedis(t).URL, "--checkpoint-store", bucket.URL("e2e")},
		Env:   bucket.Env,
	})
	other := d.Replica(t)
	s := d.Session(t)
	s.OK("kept = 7; open('a.txt', 'w').write('one')")
	s.Post("/hibernate", nil).Want(http.StatusOK)
	reply := other.Client(t).Thread(s.ID).OK("kept, open('a.txt').read()")
	assert.Equal(t, []string{"kept", "RETURN VALUE:\n(7, 'one')"}, []string{reply.State, reply.Text})
	assert.Empty(t, storedObjects(t, d, ".chunk"))
}
