package e2e

import (
	"crypto/rand"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/e2e/internal/harness"
	"github.com/kernelboxd/kernelboxd/internal/store/storetest"
)

var smallSandbox = []string{"--memory", "256m", "--disk", "64m", "--pids", "96", "--cpus", "0.5"}

func TestHardeningSeenFromACell(t *testing.T) {
	t.Parallel()
	password, private := rand.Text(), rand.Text()
	redis := storetest.StartRedis(t, "--requirepass", password)
	d := harness.StartWith(t, harness.Options{
		Flags: smallSandbox,
		Env:   []string{"KERNELBOX_REDIS_URL=redis://:" + password + "@" + redis.Addr, "OPERATORS_TOKEN=" + private},
	})
	s := d.Session(t)
	s.OK(`import glob, os, pwd, socket
def status(*fields):
    files = [dict(line.split(":", 1) for line in open(path)) for path in ("/proc/self/status", "/proc/1/status")]
    return {file[field].strip() for file in files for field in fields}
def cgroup(*names):
    return next(open(path).read().split()[0] for name in names if os.path.exists(path := "/sys/fs/cgroup/" + name))
mounts = [line.split() for line in open("/proc/mounts")]`, harness.JSON{"session": harness.JSON{"env": harness.JSON{"OWN": "its-own-secret"}}})

	for _, c := range []struct{ claim, code, want string }{
		{"User", "os.getresuid(), os.getresgid(), pwd.getpwuid(1000).pw_name", "((1000, 1000, 1000), (1000, 1000, 1000), 'sandbox_user')"},
		{"NoOtherGroup", "set(os.getgroups()) - {1000}", "set()"},
		{"NoCapabilities", "status('CapInh', 'CapPrm', 'CapEff', 'CapBnd', 'CapAmb')", "{'0000000000000000'}"},
		{"NoNewPrivileges", "status('NoNewPrivs')", "{'1'}"},
		{"SeccompFilter", "status('Seccomp')", "{'2'}"},
		{"ReadOnlyRoot", "bool(os.statvfs('/').f_flag & os.ST_RDONLY)", "True"},
		{
			"WritableFolders", "print(*sorted(m[1] for m in mounts if m[2] != 'mqueue' and os.path.isdir(m[1]) and os.access(m[1], os.W_OK)))",
			"/conversation_history /dev/shm /home/user /large_tool_results /run/kernelbox /tmp /workspace\n",
		},
		{"OnlyLoopback", "[name for _, name in socket.if_nameindex() if int(open(f'/sys/class/net/{name}/flags').read(), 16) & 1]", "['lo']"},
		{"NoRoute", "open('/proc/net/route').readlines()[1:]", "[]"},
		{"OwnProcessesOnly", "open('/proc/1/comm').read()", `'kernelbox-guest\n'`},
		{"MemoryLimit", "int(cgroup('memory.max', 'memory/memory.limit_in_bytes')) >> 20", "256"},
		{"PIDLimit", "int(cgroup('pids.max', 'pids/pids.max'))", "96"},
		{"CPULimit", "int(cgroup('cpu.max', 'cpu/cpu.cfs_quota_us'))", "50000"},
	} {
		inOrder(t, s, c.claim, func(t *testing.T, s *harness.Session) {
			reply := s.OK(c.code)
			assert.Equal(t, c.want, reply.Stdout+reply.Result)
		})
	}
	inOrder(t, s, "NoSecretOfTheDaemons", func(t *testing.T, s *harness.Session) {
		// The search is made out here, so that no secret is sent in.
		s.OK(`open("environ", "w").write(repr(dict(os.environ)))`)
		seen := s.Command(`env; cat /proc/[0-9]*/{environ,cmdline,mountinfo}
			find /etc /run /tmp /dev/shm /home /workspace /opt/kernelbox -type f -size -200k -exec cat {} +`)
		require.False(t, seen.Truncated)
		all := seen.Stdout + harness.Docker(t, "inspect", s.Container())
		require.Contains(t, all, "its-own-secret")
		for _, secret := range []string{d.Key, password, redis.Addr, private, d.DataDir} {
			assert.Zero(t, strings.Count(all, secret), "the sandbox can see %s", secret)
		}
		for _, secret := range []string{d.Key, password, "its-own-secret"} {
			assert.NotContains(t, d.Log(), secret)
		}
	})
}

func TestCellAgainstItsOwnSandbox(t *testing.T) {
	t.Parallel()
	d := startWithoutCheckpoints(t, smallSandbox...)
	for _, c := range []struct{ name, code, cause string }{
		{"UsesUpTheMemory", `b"z" * 2**30`, "The kernel ran out of memory and was killed (the memory limit is 256 MiB)."},
		{"Exits", "import os; os._exit(9)", "The kernel exited with exit code 9."},
		{"Segfaults", "import ctypes; ctypes.string_at(0)", "The kernel was killed by the signal SIGSEGV."},
	} {
		inParallel(t, d, c.name, func(t *testing.T, s *harness.Session) {
			reply := plantState(s).Run(c.code, noTimeout)
			assert.Equal(t, []string{"crashed", "lost", "KernelDied", c.cause}, []string{reply.Status, reply.State, reply.Error.Name, reply.Error.Value})
			assert.Contains(t, reply.Text, saysVariablesLost)
			assert.Equal(t, "RETURN VALUE:\n(None, True)", s.Run(showState).Text)
		})
	}
	for name, code := range map[string]string{
		"KillsEveryProcess": "os.kill(-1, signal.SIGKILL); os.kill(os.getpid(), signal.SIGKILL)",
		"KillsEveryOther":   "os.kill(-1, signal.SIGKILL)",
		"StopsEveryProcess": "os.kill(-1, signal.SIGSTOP); os.kill(os.getpid(), signal.SIGSTOP)",
		"StopsEveryOther":   "os.kill(-1, signal.SIGSTOP)",
		"SignalsPIDOne":     "os.kill(1, signal.SIGTERM); os.kill(1, signal.SIGINT); os.kill(1, signal.SIGQUIT)",
		"UsesUpThePIDs":     "while True: subprocess.Popen(['sleep', '3000'])",
		"FillsTmp":          "os.system('for d in /tmp /dev/shm /run/kernelbox; do cat /dev/zero >$d/full; done')",
		"HasHungryChildren": `[p.wait() for p in [subprocess.Popen(['python3', '-S', '-c', 'import time; x = b"z" * (40 << 20); time.sleep(600)']) for _ in range(30)]]`,
	} {
		inParallel(t, d, name, func(_ *testing.T, s *harness.Session) {
			assertTruthful(s, plantState(s).Run("import os, signal, subprocess\n"+code, timeoutOf(6)))
		})
	}
	for name, code := range map[string]string{
		"WritesOneEndlessFile": "with open('junk', 'wb') as f:\n  while True: f.write(b'z' * 2**20)",
		// It slows down at the limit, since others' deletions on the same disk can hide it from the guest for seconds.
		"WritesEndlessFiles": "import itertools, pathlib, time\nfor i in itertools.count(): pathlib.Path(f'junk{i}').write_bytes(b'z' * 2**20); time.sleep(0.1 * (i > 64))",
	} {
		inParallel(t, d, name, func(t *testing.T, s *harness.Session) {
			reply := plantState(s).Run(code)
			assert.Equal(t, "error", reply.Status)
			assert.Contains(t, reply.Text, "disk limit of 64 MiB")
			assert.Equal(t, "True", s.Eval("import glob, os; 60 << 20 < sum(map(os.path.getsize, glob.glob('junk*'))) < 256 << 20"))
			s.OK("rm junk*", inBash)
			assertUntouched(s)
		})
	}
}

func TestNeighbourAnswersBesideAForkBombAndAFlood(t *testing.T) {
	t.Parallel()
	d := startWithoutCheckpoints(t, "--memory", "256m", "--pids", "64", "--cpus", "0.25")
	neighbour, bomber, flooder := plantState(d.Session(t)), plantState(d.Session(t)), plantState(d.Session(t))
	bomb := bomber.Stream("POST", bomber.Path("/execute"), harness.JSON{"timeout": 3600, "code": `import os
print("lit", flush=True)
while True:
    try: os.fork()
    except OSError: pass`})
	bomb.ExpectText("stdout", "lit\n")
	flood, release := flooder.Hold("", "while True: print('y' * 4096)", noTimeout)
	release()

	for range 20 {
		assertUntouched(neighbour)
	}
	assert.Equal(t, "busy", bomber.Info().Status)

	require.True(t, interruptCall(flooder, ""))
	assertTruthful(flooder, flood.Wait().Reply())
	require.True(t, interruptCall(bomber, ""))
	assert.Regexp(t, `\((7|None), True\)$`, bomber.OK(showState).Text)
	assert.Equal(t, "STDOUT:\nroom", bomber.OK("echo $(echo room)", inBash).Text)
}
