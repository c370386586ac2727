package docker

import (
	"math"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/container"
)

func TestSandboxSeenFromInside(t *testing.T) {
	r, spec := newRuntime(t, Options{}), newSpec(t, "01")
	spec.GuestArgs = []string{"--flag", "two words"}
	require.NoError(t, r.Create(t.Context(), spec))

	const prelude = `status() { awk -v k="$1:" '$1 == k { print $2 }' /proc/self/status; }
		cgroup() { cat /sys/fs/cgroup/$1 2>/dev/null || cat /sys/fs/cgroup/$2; }
		`
	for _, c := range []struct{ name, script, want string }{
		{"user", "id", "uid=1000(sandbox_user) gid=1000(sandbox_user) groups=1000(sandbox_user)"},
		{"pid 1", `tr '\0' '|' </proc/1/cmdline`, guestPath + "|serve|--flag|two words|"},
		{"capabilities", "status CapBnd; status CapEff", "0000000000000000\n0000000000000000"},
		{"no new privileges", "status NoNewPrivs", "1"},
		{"seccomp", "status Seccomp", "2"},
		{"read-only root", `awk '$2 == "/" { print substr($4, 1, 3) }' /proc/mounts`, "ro,"},
		{"no route", "tail -n +2 /proc/net/route | wc -l", "0"},
		{"own names", "hostname; python -c 'from socket import *; print(*map(gethostbyname, [gethostname(), \"localhost\"]))'", "sandbox\n127.0.0.1 127.0.0.1"},
		{"memory", "cgroup memory.max memory/memory.limit_in_bytes", "268435456"},
		{"pids", "cgroup pids.max pids/pids.max", "64"},
		{"cpu", "cgroup cpu.max cpu/cpu.cfs_quota_us | cut -d' ' -f1", "100000"},
		{"ulimits", "ulimit -Hn; ulimit -Hc", "4096\n0"},
		{"file size", "(trap '' XFSZ; head -c 9M /dev/zero >big) 2>/dev/null; stat -c %s big", "8388608"},
		{"tmpfs sizes", "df --output=size -BM /tmp /dev/shm /run/kernelbox | xargs", "1M-blocks 64M 32M 4M"},
		{"tmpfs inodes", "df --output=itotal /tmp | xargs", "Inodes 16384"},
		{
			"writable", "find / \\( -path /proc -o -path /sys -o -path /dev \\) -prune -o -type d -writable -print -prune 2>/dev/null | sort | xargs",
			"/conversation_history /home/user /large_tool_results /run/kernelbox /tmp /workspace",
		},
		{"executable", "for d in /tmp ~ /workspace; do cp /bin/echo $d/e && $d/e -n y; done", "yyy"},
	} {
		t.Run(c.name, func(t *testing.T) { assert.Equal(t, c.want, run(t, r, spec.ID, prelude+c.script)) })
	}
}

func TestSandboxSeenByTheEngine(t *testing.T) {
	options := map[string]string{"type": "tmpfs", "device": "tmpfs", "o": "size=4m,uid=1000"}
	r, spec := newRuntime(t, Options{VolumeDriver: "local", VolumeOptions: options}), newSpec(t, "01")
	spec.Limits.CPUs = 10_000
	require.NoError(t, r.Create(t.Context(), spec))
	engine, err := r.Engine(t.Context())
	require.NoError(t, err)
	found, err := r.engine.ContainerInspect(t.Context(), r.containerName(spec.ID))
	require.NoError(t, err)

	host := found.HostConfig
	assert.Equal(t, int64(engine.CPUs)*1e9, host.NanoCPUs)
	assert.Equal(t, strconv.Itoa(min(engine.CPUs, 4)), run(t, r, spec.ID, "echo $OPENBLAS_NUM_THREADS"))
	assert.Equal(t, host.Memory, host.MemorySwap)
	assert.True(t, host.NetworkMode.IsNone())
	assert.True(t, host.RestartPolicy.IsNone())
	assert.Equal(t, "1m", host.LogConfig.Config["max-size"])
	require.Len(t, found.Mounts, len(folders))
	for _, m := range found.Mounts {
		v, err := r.engine.VolumeInspect(t.Context(), m.Name)
		require.NoError(t, err)
		assert.Equal(t, r.labels(spec), v.Labels)
		assert.Equal(t, options, v.Options)
	}
}

func TestBadNamesAndLimitsAreRefused(t *testing.T) {
	for _, deployment := range []string{"", "a b", "../a", "-a"} {
		_, err := New(Options{Deployment: deployment})
		assert.ErrorContains(t, err, "deployment")
	}

	r := newRuntime(t, Options{})
	for _, id := range []string{"", "AB", "../01", "01-home"} {
		_, err := r.Dial(t.Context(), id, "")
		assert.ErrorContains(t, err, "sandbox id")
		assert.ErrorContains(t, r.Remove(t.Context(), id), "sandbox id")
		assert.ErrorContains(t, r.Create(t.Context(), newSpec(t, id)), "sandbox id")
	}
	for _, spoil := range []func(*container.Limits){
		func(l *container.Limits) { l.Memory = 0 },
		func(l *container.Limits) { l.CPUs = 0 },
		func(l *container.Limits) { l.CPUs = math.NaN() },
		func(l *container.Limits) { l.PIDs = -1 },
		func(l *container.Limits) { l.Disk = 0 },
	} {
		spec := newSpec(t, "01")
		spoil(&spec.Limits)
		assert.ErrorContains(t, r.Create(t.Context(), spec), "sandbox limits")
		assert.ErrorContains(t, r.Revive(t.Context(), spec), "sandbox limits")
	}
}
