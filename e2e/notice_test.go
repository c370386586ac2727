package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/e2e/internal/harness"
)

func TestACommandIsToldOfLostFiles(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t).Session(t)
	notice := func(fields harness.JSON) string {
		return harness.Decode[struct{ Notice string }](s.BeginCommand("true", fields).Wait()).Notice
	}
	s.OK("kept = 7")
	s.Post("/restart", nil).Want(http.StatusOK)
	assert.Empty(t, notice(nil), "a shell has no use for news of variables")

	s.Put(harness.JSON{"ttl": 0.001})
	s.AwaitStatus("expired")
	assert.Empty(t, notice(harness.JSON{"observe": true, "session": harness.JSON{"ttl": 3600}}))
	assert.Contains(t, notice(nil), "time limit. Variables, imports and files were lost.")
	assert.Empty(t, notice(nil))
	assert.Equal(t, "lost", s.OK("1").State, "the next cell is told as well")
}

func TestALossGoesWithTheCheckpointThatLacksIt(t *testing.T) {
	t.Parallel()
	d := harness.Start(t, onlyWhenAsked)
	s, fork := d.Session(t), d.Session(t)
	s.OK("kept = 7")
	s.Run("import os; os._exit(3)", harness.JSON{"observe": true})
	s.Post("/fork", harness.JSON{"to": fork.ID}).Want(http.StatusOK)
	reply := fork.Run("kept")
	assert.Equal(t, "lost", reply.State)
	assert.Contains(t, reply.Text, "NOTICE: The kernel exited with exit code 3.")
}

func TestAnOutageOfTheCheckpointStoreLosesNothing(t *testing.T) {
	t.Parallel()
	d := harness.Start(t, onlyWhenAsked)
	s := d.Session(t)
	s.OK("kept = 7; open('a.txt', 'w').close()")
	s.Post("/hibernate", nil).Want(http.StatusOK)

	store := filepath.Join(d.DataDir, "checkpoints")
	require.NoError(t, os.Rename(store, store+".away"))
	require.NoError(t, os.WriteFile(store, nil, 0o600))
	s.BeginRun("kept").Wait().Problem(http.StatusServiceUnavailable, "checkpoint_store_unavailable")
	s.Do(http.MethodDelete, s.Path(""), nil).Problem(http.StatusServiceUnavailable, "checkpoint_store_unavailable")
	require.NoError(t, os.Remove(store))
	require.NoError(t, os.Rename(store+".away", store))
	assert.Equal(t, "RETURN VALUE:\n7", s.OK("kept").Text)

	s.Post("/hibernate", nil).Want(http.StatusOK)
	s.Post("/restart", nil).Want(http.StatusOK)
	assert.Equal(t, "NOTICE: The session was restarted. Variables and imports were lost; files were kept.\n\nRETURN VALUE:\n(False, ['a.txt'])",
		s.OK("import os; 'kept' in dir(), os.listdir()").Text)
}

func TestARestartedSessionThatWakesNeverClaimsItsVariables(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t).Session(t)
	s.OK("import os; kept = 7; os.mkfifo('pipe')")
	s.Post("/hibernate", nil).Want(http.StatusOK)
	s.Post("/restart", nil).Want(http.StatusOK)
	reply := s.Run("kept")
	assert.Equal(t, []string{"lost", "NameError"}, []string{reply.State, reply.Error.Name})
	assert.Contains(t, reply.Text, "Variables and imports were lost; files were kept. Not restored: /workspace/pipe")
}

func TestATenantAtItsQuotaEvictsNobody(t *testing.T) {
	t.Parallel()
	d := harness.StartWith(t, harness.Options{Flags: []string{"--max-sessions=2"}, Config: "tenants: {acme: {keys: [acme-key], max-sessions: 1}}"})
	bystander := d.Session(t)
	bystander.OK("1")
	acme := d.As(t, "acme-key")
	acme.Thread("one").OK("1")
	acme.Thread("two").BeginRun("1").Wait().Problem(http.StatusTooManyRequests, "quota_exceeded")
	assert.Equal(t, "idle", bystander.Info().Status)
}

func TestASegfaultSaysWhereAndNoMore(t *testing.T) {
	t.Parallel()
	reply := harness.Shared(t).Session(t).Run("import pandas, ctypes\nctypes.string_at(0)")
	assert.Equal(t, "The kernel was killed by the signal SIGSEGV.", reply.Error.Value)
	assert.Regexp(t, `(?s)^Fatal Python error: Segmentation fault\n.*in string_at\n  File "<cell 1>", line 2 in <module>$`, reply.Error.Traceback)
}
