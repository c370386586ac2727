package guest_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/internal/guest"
)

func TestKernelsAndCells(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, smallLimits)

	t.Run("a failed start shows stderr", func(t *testing.T) {
		_, err := s.EnsureKernel(within(t), kernelID, map[string]string{"PYTHONHOME": "/nowhere"})
		requireCode(t, guest.CodeKernelStart, err)
		assert.ErrorContains(t, err, "encodings")
		_, err = s.DialKernel(within(t), kernelID, "shell")
		requireCode(t, guest.CodeNoKernel, err)
	})

	t.Run("a kernel starts once", func(t *testing.T) {
		first, err := s.EnsureKernel(within(t), kernelID, map[string]string{"COLOUR": "red"})
		require.NoError(t, err)
		second, err := s.EnsureKernel(within(t), kernelID, map[string]string{"COLOUR": "blue"})
		require.NoError(t, err)
		assert.True(t, first.Started)
		assert.Equal(t, guest.Kernel{Run: first.Run, Key: first.Key}, second)
		s.ok(t, `import os, signal, subprocess, time
assert os.environ["COLOUR"] == "red" and os.environ["https_proxy"].startswith("http://127.0.0.1:")
assert open("/proc/self/oom_score_adj").read() == "900\n"`)
	})

	t.Run("a cell lists only its own files", func(t *testing.T) {
		_, err := s.WriteFile(within(t), "uploaded", strings.NewReader("x"))
		require.NoError(t, err)
		s.sh(t, "echo x >commanded")
		made := s.ok(t, `os.makedirs("a/b"); open("a/b/c", "w").write("abc")`)
		assert.Equal(t, []guest.ChangedFile{{Path: "/workspace/a/b/c", Size: 3}}, made.Files)
		assert.Empty(t, s.ok(t, `open("a/b/c").read()`).Files)
		changed := s.ok(t, `open("uploaded", "a").write("y")`)
		assert.Equal(t, []guest.ChangedFile{{Path: "/workspace/uploaded", Size: 2}}, changed.Files)
	})

	t.Run("a stop kills this cell's processes and no others", func(t *testing.T) {
		s.ok(t, `subprocess.Popen(["sleep", "101"])
subprocess.Popen("until [ -e go ]; do sleep .05; done; sleep 102; :", shell=True)`)
		cell := s.send(t, `print("begun"); open("go", "w"); subprocess.Popen(["sleep", "201"])
os.system("(setsid env -i sleep 202 &); (sleep 203 &)"); time.sleep(600)`, 0)
		s.sh(t, "(setsid env -i sleep 103 &)")
		s.awaitSleepers(t, "101 102 103 201 202 203")
		outcome, err := s.StopCell(within(t), kernelID, cell, guest.StopInterrupt)
		require.NoError(t, err)
		assert.Equal(t, guest.StopInterrupt, outcome.Stopped)
		assert.Nil(t, outcome.Exit)
		assert.Contains(t, fmt.Sprintf("%s", outcome.Outputs), "begun")
		assert.Equal(t, "101 102 103", s.sleepers(t))
	})

	t.Run("a stop that comes late signals nothing", func(t *testing.T) {
		cell := s.send(t, `late = subprocess.Popen(["sleep", "104"])`, 0)
		s.finish(t, cell)
		outcome, err := s.StopCell(within(t), kernelID, cell, guest.StopTimeout)
		require.NoError(t, err)
		assert.Empty(t, outcome.Stopped)
		s.ok(t, "assert late.poll() is None; late.kill(); late.wait()")
	})

	t.Run("a stop that comes early waits", func(t *testing.T) {
		s.send(t, "time.sleep(.3)", 0)
		outcome, err := s.StopCell(within(t), kernelID, s.send(t, "time.sleep(600)", 0), guest.StopInterrupt)
		require.NoError(t, err)
		assert.Contains(t, string(outcome.Reply), "KeyboardInterrupt")
		_, err = s.AwaitCell(within(t), kernelID, "never sent")
		assert.ErrorIs(t, err, guest.ErrUnknownCell)
	})

	t.Run("the deadline holds with no daemon", func(t *testing.T) {
		cell := s.send(t, "time.sleep(600)", 0.2)
		until(t, "the cell to begin", func() bool {
			kernel, err := s.EnsureKernel(within(t), kernelID, nil)
			require.NoError(t, err)
			return kernel.Cell == cell || s.hasEnded(cell)
		})
		s.attach(t)
		outcome, err := s.AwaitCell(within(t), kernelID, cell)
		require.NoError(t, err)
		assert.Equal(t, guest.StopTimeout, outcome.Stopped)
		assert.Contains(t, fmt.Sprintf("%s", outcome.Outputs), "KeyboardInterrupt")
	})

	t.Run("a deaf cell costs the kernel but not earlier processes", func(t *testing.T) {
		cell := s.send(t, `signal.signal(signal.SIGINT, signal.SIG_IGN); subprocess.Popen(["sleep", "204"]); time.sleep(600)`, 0)
		s.awaitSleepers(t, "101 102 103 204")
		kernel, err := s.EnsureKernel(within(t), kernelID, nil)
		require.NoError(t, err)
		assert.Equal(t, cell, kernel.Cell)
		outcome, err := s.StopCell(within(t), kernelID, cell, guest.StopTimeout)
		require.NoError(t, err)
		require.NotNil(t, outcome.Exit)
		assert.Equal(t, guest.StopTimeout, outcome.Exit.Killed)
		assert.False(t, outcome.Exit.OOM)
		assert.Equal(t, "101 102 103", s.sleepers(t))
	})

	t.Run("a crash takes the kernel's processes and not a command's", func(t *testing.T) {
		outcome := s.run(t, `import os; os.system("(setsid sleep 205 &)"); os._exit(9)`)
		require.NotNil(t, outcome.Exit)
		assert.Equal(t, 9, outcome.Exit.Code)
		assert.Equal(t, guest.Event{Kernel: kernelID, Exit: outcome.Exit}, s.nextEvent(t))
		assert.Equal(t, "103", s.sleepers(t))

		kernel, err := s.EnsureKernel(within(t), kernelID, nil)
		require.NoError(t, err)
		assert.Equal(t, outcome.Exit, kernel.LastExit)
		require.NoError(t, s.KillKernel(within(t), kernelID, guest.StopRestart))
		assert.Equal(t, guest.StopRestart, s.nextEvent(t).Exit.Killed)
		require.NoError(t, s.KillKernel(within(t), "no such kernel", guest.StopRestart))
	})

	t.Run("only the secret and a current epoch attach", func(t *testing.T) {
		_, err := s.dial(t, guest.Options{Secret: guest.Digest(secret), Epoch: 99})
		requireCode(t, guest.CodePermissionDenied, err)
		_, err = s.dial(t, guest.Options{Secret: secret, Epoch: s.epoch - 1})
		require.ErrorIs(t, err, guest.ErrStaleEpoch)
		s.sh(t, "true")

		newer, err := s.dial(t, guest.Options{Secret: secret, Epoch: s.epoch + 1})
		require.NoError(t, err)
		defer newer.Close()
		_, err = s.Usage(within(t))
		require.ErrorIs(t, err, guest.ErrDisconnected)
	})
}
