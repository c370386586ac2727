package docker

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSandboxSeenFromInside(t *testing.T) {
	r, spec := newRuntime(t, Options{}), newSpec(t, "01")
	spec.GuestArgs = []string{"--flag", "two words"}
	require.NoError(t, r.Create(t.Context(), spec))

	// The contract has what a pod shares with a container.
	for _, c := range []struct{ name, script, want string }{
		{"pid 1", `tr '\0' '|' </proc/1/cmdline`, guestPath + "|serve|--flag|two words|"},
		{"no route", "tail -n +2 /proc/net/route | wc -l", "0"},
		{"own names", "python -c 'from socket import *; print(*map(gethostbyname, [gethostname(), \"localhost\"]))'", "127.0.0.1 127.0.0.1"},
		{"pids", "cat /sys/fs/cgroup/pids.max 2>/dev/null || cat /sys/fs/cgroup/pids/pids.max", "64"},
		{"tmpfs inodes", "df --output=itotal /tmp | xargs", "Inodes 16384"},
	} {
		t.Run(c.name, func(t *testing.T) { assert.Equal(t, c.want, run(t, r, spec.ID, c.script)) })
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

func TestBadDeploymentsAreRefused(t *testing.T) {
	for _, deployment := range []string{"", "a b", "../a", "-a"} {
		_, err := New(Options{Deployment: deployment})
		assert.ErrorContains(t, err, "deployment")
	}
}
