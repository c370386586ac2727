package guest_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/internal/guest"
)

func TestGuestSurvivesItsSandbox(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, smallLimits)
	const prelude = "import os, signal, subprocess, threading, time; kept = 7"
	s.ok(t, prelude)

	t.Run("signals to PID 1", func(t *testing.T) {
		s.ok(t, "for n in range(1, 65): os.kill(1, n)")
		_, result := s.command(t, guest.Command{Script: "echo 1000 >/proc/1/oom_score_adj || ls /proc/1/fd/"})
		assert.NotZero(t, result.ExitCode)
	})

	t.Run("stopping everything", func(t *testing.T) {
		s.ok(t, "os.kill(-1, signal.SIGSTOP)")
		s.sh(t, "kill -STOP -1")
		s.ok(t, "kept")
	})

	t.Run("killing everything, with the sockets gone and the door besieged", func(t *testing.T) {
		s.send(t, `import socket
os.system("rm -rf /run/kernelbox/*; mkdir -p /run/kernelbox/x/y; cat /dev/zero >/run/kernelbox/x/y/z; chmod 0 /run/kernelbox/x /run/kernelbox")
held = [socket.socket(socket.AF_UNIX) for _ in range(200)]
for one in held: one.connect("\0kernelbox-guest")
os.kill(-1, signal.SIGKILL)`, 0)
		<-s.Done()
		s.attach(t)
		s.ok(t, "kept")
	})

	t.Run("a fork bomb", func(t *testing.T) {
		outcome := s.finish(t, s.send(t, `os.system("setsid bash -c 'f() { while :; do f & done; }; f' 2>/dev/null"); time.sleep(600)`, 0.5))
		assert.Equal(t, guest.StopTimeout, outcome.Stopped)
		until(t, "the pids to be free", func() bool {
			usage, err := s.Usage(within(t))
			return err == nil && usage.PIDs < 45
		})
		s.ok(t, "kept")
	})

	t.Run("orphans use up the pids", func(t *testing.T) {
		const exhaust = `
try:
    while True:
        if (pid := os.fork()) == 0:
            try: os.posix_spawnp("sleep", ["sleep", "600"], os.environ)
            except OSError: os._exit(1)
            os._exit(0)
        if os.waitpid(pid, 0)[1]: break
except OSError: pass`
		s.ok(t, exhaust)
		output, result := s.command(t, guest.Command{Script: "true | true"})
		assert.Equal(t, guest.CommandResult{Thinned: true}, result, output)
		s.ok(t, exhaust)
		s.attach(t)
		s.ok(t, "kept")
	})

	t.Run("the kernel's threads use up the pids, with /tmp full", func(t *testing.T) {
		s.ok(t, `os.system("cat /dev/zero >/tmp/full")
full = threading.Event()
def hog():
    while True:
        try: threading.Thread(target=time.sleep, args=[600]).start()
        except RuntimeError: full.set(); time.sleep(.001)
threading.Thread(target=hog).start(); full.wait()`)
		var kernel guest.Kernel
		until(t, "the hog to take a relay's pids before the next does", func() bool {
			var err error
			s.attach(t)
			kernel, err = s.EnsureKernel(within(t), kernelID, nil)
			require.NoError(t, err)
			return kernel.LastExit != nil
		})
		assert.Equal(t, guest.StopPIDs, kernel.LastExit.Killed)
		s.ok(t, prelude+"; os.remove('/tmp/full')")
	})

	t.Run("children use up the memory", func(t *testing.T) {
		outcome := s.run(t, `hogs = [subprocess.Popen(["python3", "-Sc", "import time; x = b'x' * (60 << 20); time.sleep(600)"]) for _ in range(8)]
os.wait()
for hog in hogs: hog.kill(); hog.wait()`)
		assert.Positive(t, outcome.OOMKills)
	})

	t.Run("the kernel uses up the memory", func(t *testing.T) {
		outcome := s.run(t, `b"z" * 2**30`)
		require.NotNil(t, outcome.Exit)
		assert.True(t, outcome.Exit.OOM)
		assert.Equal(t, "SIGKILL", outcome.Exit.Signal)
	})
}

func TestDiskLimit(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, smallLimits)
	s.ok(t, `import itertools, os, subprocess, tempfile, threading, time
def fill(make):
    held = []
    for n in itertools.count():
        held.append(make(n)); held[-1].write(b"x" * (4 << 20)); time.sleep(.01)`)

	t.Run("a writer is stopped, and a reader is not", func(t *testing.T) {
		assert.Equal(t, guest.StopDisk, s.run(t, `fill(lambda n: open(f"f{n}", "wb"))`).Stopped)
		assert.False(t, s.ok(t, `open("f0").read(1); time.sleep(.3)`).DiskFull)
		_, err := s.WriteFile(within(t), "more", endless{})
		requireCode(t, guest.CodeDiskFull, err)
	})

	t.Run("a background writer is killed, and the running cell is not", func(t *testing.T) {
		s.ok(t, `writer = subprocess.Popen("read _; while :; do printf %100000s >>log; sleep .05; done", shell=True, stdin=subprocess.PIPE)`)
		s.ok(t, `writer.stdin.close(); assert writer.wait() == -9; os.system("rm f* log")`)
	})

	t.Run("one large file meets the rlimit", func(t *testing.T) {
		assert.True(t, s.run(t, `with open("big", "wb") as f: f.write(b"x" * (65 << 20))`).DiskFull)
		again := `os.remove("big"); open("big", "wb", buffering=0).write(b"x" * (65 << 20))`
		assert.True(t, s.run(t, again).DiskFull, "it freed as much as it wrote")
		s.ok(t, `os.remove("big")`)
	})

	t.Run("a neighbour's deletion hides nothing", func(t *testing.T) {
		roomy := smallLimits
		roomy.Disk *= 4
		neighbour := newSandbox(t, roomy)
		for i, overrun := range []func() bool{
			func() bool { return s.run(t, `with open("big", "wb") as f: f.write(b"x" * (65 << 20))`).DiskFull },
			func() bool {
				_, result := s.command(t, guest.Command{Script: "cat /dev/zero >big"})
				return result.DiskFull
			},
		} {
			neighbour.sh(t, "fallocate -l 200M ballast")
			_, err := s.Usage(within(t))
			require.NoError(t, err)
			neighbour.sh(t, "rm ballast; sync .") // statfs waits for the journal
			assert.True(t, overrun(), "writer %d", i)
			s.ok(t, `os.remove("big")`)
		}
	})

	t.Run("a locked folder counts", func(t *testing.T) {
		_, result := s.command(t, guest.Command{Script: "mkdir -m 300 d; while :; do head -c 4M /dev/zero >d/$((n++)); sleep .01; done"})
		assert.True(t, result.DiskFull)
		// Each measurement unlocks it for a moment, and then locks it again.
		until(t, "the folder to be locked", func() bool { return s.sh(t, "stat -c %a d") == "300" })
		s.sh(t, "until chmod 700 d && rm -r d; do :; done")
	})

	t.Run("a thread that fills deleted files costs the kernel", func(t *testing.T) {
		s.ok(t, `def fill_later():
    while not os.path.exists("/tmp/go"): time.sleep(.01)
    fill(lambda n: tempfile.TemporaryFile(dir="/home/user"))
threading.Thread(target=fill_later).start()`)
		s.sh(t, ": >/tmp/go")
		exit := s.nextEvent(t).Exit
		require.NotNil(t, exit)
		assert.Equal(t, guest.StopDisk, exit.Killed)
		usage, err := s.Usage(within(t))
		require.NoError(t, err)
		assert.Less(t, usage.Disk, int64(1<<20))
		assert.Positive(t, usage.Memory)
	})
}
