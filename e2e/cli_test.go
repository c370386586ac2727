package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/e2e/internal/harness"
)

func TestCommandLine(t *testing.T) {
	t.Parallel()
	d := startWithoutCheckpoints(t)
	// run wants the exit code, and returns stdout.
	run := func(code int, stdin string, args ...string) string {
		t.Helper()
		var stdout, stderr strings.Builder
		cmd := d.CLI(t, args...)
		cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
		err := cmd.Run()
		require.Equal(t, code, cmd.ProcessState.ExitCode(), "%v: %v\n%s%s", args, err, &stdout, &stderr)
		return stdout.String()
	}
	const thread = "team/a b"

	assert.Equal(t, saysNoOutput+"\n", run(0, "", "exec", thread, "x = 6 * 7"))
	assert.Equal(t, "STDOUT:\nhi\n\nRETURN VALUE:\n42\n", run(0, "print('hi')\nx\n", "exec", thread, "-"))
	assert.Equal(t, "STDOUT:\n/workspace\n", run(0, "", "exec", "--bash", thread, "pwd"))
	assert.Contains(t, run(1, "", "exec", thread, "1 / 0"), "ERROR: ZeroDivisionError")
	var reply harness.Reply
	require.NoError(t, json.Unmarshal([]byte(run(1, "", "exec", "--json", "--timeout", "1", thread, sleepForever)), &reply))
	assert.Equal(t, "timeout", reply.Status)

	dir, content := t.TempDir(), randomBytes(300<<10)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "é.bin"), []byte(content), 0o600))
	run(0, "", "cp", filepath.Join(dir, "é.bin"), thread+":in/")
	run(0, "", "cp", thread+":in/é.bin", "other:copy")
	run(0, "", "cp", "other:copy", dir)
	run(1, "", "cp", "other:missing", filepath.Join(dir, "copy"))
	copied, err := os.ReadFile(filepath.Join(dir, "copy"))
	require.NoError(t, err)
	assert.Zero(t, strings.Compare(content, string(copied)))
	run(0, "piped", "cp", "-", "other:piped")
	assert.Equal(t, "piped", run(0, "", "cp", "other:piped", "-"))

	assert.Regexp(t, `(?m)^other +idle .*\nteam/a b +idle `, run(0, "", "ls"))
	run(0, "", "restart", thread)
	run(1, "", "restart", "unknown")
	assert.Equal(t, "NOTICE: The session was restarted. "+saysVariablesLost+"\n\nRETURN VALUE:\nFalse\n", run(0, "", "exec", thread, "'x' in globals()"))

	run(0, "", "rm", thread, "other", "unknown")
	assert.JSONEq(t, "[]", run(0, "", "ls", "--json"))
	d.AwaitSandboxes(t)
}
