// Package contract is the suite that every runtime must pass, with the real guest in the real image.
package contract

import (
	"context"
	"math"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/container"
	"github.com/kernelboxd/kernelboxd/internal/guest"
	"github.com/kernelboxd/kernelboxd/internal/session"
)

// Subject is a runtime under test.
type Subject[R session.Runtime] struct {
	// New returns a runtime with a deployment of its own, which is emptied when the test ends.
	New   func(*testing.T) R
	Image string
	// Kill ends a sandbox's container behind the runtime's back.
	Kill func(t *testing.T, r R, id string)
}

// Test runs the suite.
func Test[R session.Runtime](t *testing.T, s Subject[R]) {
	for name, test := range map[string]func(*testing.T){
		"ASandboxIsHardened":                    s.hardened,
		"ReviveEndsProcessesAndKeepsFiles":      s.reviveRunning,
		"AKilledContainerIsStoppedUntilRevived": s.reviveKilled,
		"SandboxesAreKeptApart":                 s.keptApart,
		"AFailedCreateLeavesNothing":            s.failedCreate,
		"AnAbandonedCreateLeavesNothing":        s.abandonedCreate,
		"BadIDsAndLimitsAreRefused":             s.badInput,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

func (s Subject[R]) start(t *testing.T) (R, container.Spec) {
	t.Helper()
	r, spec := s.New(t), NewSpec(s.Image)
	require.NoError(t, r.Ping(t.Context()))
	require.NoError(t, r.Create(t.Context(), spec))
	return r, spec
}

func (s Subject[R]) hardened(t *testing.T) {
	r, spec := s.start(t)
	const prelude = `status() { awk -v k="$1:" '$1 == k { print $2 }' /proc/self/status; }
		cgroup() { cat /sys/fs/cgroup/$1 2>/dev/null || cat /sys/fs/cgroup/$2; }
		`
	for _, c := range []struct{ name, script, want string }{
		{"user", "id", "uid=1000(sandbox_user) gid=1000(sandbox_user) groups=1000(sandbox_user)"},
		{"pid 1", "cat /proc/1/comm", "kernelbox-guest"},
		{"capabilities", "status CapBnd; status CapEff", "0000000000000000\n0000000000000000"},
		{"no new privileges", "status NoNewPrivs", "1"},
		{"seccomp", "status Seccomp", "2"},
		{"read-only root", `awk '$2 == "/" { print substr($4, 1, 3) }' /proc/mounts`, "ro,"},
		{"own names", "hostname; getent hosts sandbox localhost | wc -l", "sandbox\n2"},
		{"memory", "cgroup memory.max memory/memory.limit_in_bytes", "268435456"},
		{"cpu", "cgroup cpu.max cpu/cpu.cfs_quota_us | cut -d' ' -f1", "100000"},
		{"threads", "echo $OMP_NUM_THREADS $OPENBLAS_NUM_THREADS", "1 1"},
		{"ulimits", "ulimit -Hn; ulimit -Hc", "4096\n0"},
		{"file size", "(trap '' XFSZ; truncate -s 9M big) 2>/dev/null; echo $?; truncate -s 8M big; echo $?; rm big", "1\n0"},
		{"tmpfs sizes", "df --output=size -BM /tmp /dev/shm /run/kernelbox | xargs", "1M-blocks 64M 32M 4M"},
		{"own folders", "stat -c %U /workspace ~ /large_tool_results /conversation_history | uniq", "sandbox_user"},
		{
			"writable", `find / \( -path /proc -o -path /sys -o -path /dev \) -prune -o \( -type d -o -type f \) -writable -print -prune 2>/dev/null | sort | xargs`,
			"/conversation_history /home/user /large_tool_results /run/kernelbox /tmp /workspace",
		},
		{"executable", "for d in /tmp ~ /workspace; do cp /bin/echo $d/e && $d/e -n y; done", "yyy"},
	} {
		assert.Equal(t, c.want, Run(t, r, spec, prelude+c.script), c.name)
	}
	seen := Run(t, r, spec, "env; cat /proc/[0-9]*/{environ,cmdline}")
	assert.Contains(t, seen, guest.Digest(spec.Secret))
	assert.NotContains(t, seen, spec.Secret)
}

const (
	plant = `for d in /workspace ~ /large_tool_results /conversation_history /tmp; do echo -n y >$d/kept; done
		sleep 999 &>/dev/null & until pgrep -x sleep >/dev/null; do :; done`
	look = "cat {/workspace,~,/large_tool_results,/conversation_history}/kept; echo; ls /tmp; pgrep -cx sleep"
)

func (s Subject[R]) reviveRunning(t *testing.T) {
	r, spec := s.start(t)
	Run(t, r, spec, plant)
	require.Equal(t, "yyyy\nkept\n1", Run(t, r, spec, look), "a new stream must disturb nothing")
	require.NoError(t, r.Revive(t.Context(), spec))
	assert.Equal(t, "yyyy\n0", Run(t, r, spec, look))
}

func (s Subject[R]) reviveKilled(t *testing.T) {
	r, spec := s.start(t)
	Run(t, r, spec, plant+"; chmod 0 /workspace")
	client := Attach(t, r, spec)
	s.Kill(t, r, spec.ID)
	<-client.Done()

	// Whether or not the engine restarts it by itself, the caller must learn that the processes are gone.
	for range 2 {
		_, err := r.Dial(t.Context(), spec.ID, spec.Secret)
		require.ErrorIs(t, err, container.ErrStopped)
		assert.NotErrorIs(t, err, container.ErrOutOfMemory)
	}
	assert.Len(t, List(t, r), 1)
	require.NoError(t, r.Revive(t.Context(), spec))
	assert.Equal(t, "yyyy\n0", Run(t, r, spec, "chmod 755 /workspace; "+look))
}

// keptApart has two deployments with a sandbox of the same id.
func (s Subject[R]) keptApart(t *testing.T) {
	r, spec := s.start(t)
	other, otherSpec := s.start(t)
	ctx := t.Context()
	Run(t, r, spec, "echo y >/workspace/mine")
	assert.Empty(t, Run(t, other, otherSpec, "ls /workspace"))

	stream, err := r.Dial(ctx, spec.ID, otherSpec.Secret)
	if err == nil {
		_, err = guest.Attach(ctx, stream, guest.Options{Secret: otherSpec.Secret})
	}
	require.Error(t, err, "another sandbox's secret was accepted")
	require.ErrorContains(t, r.Create(ctx, spec), "exists")
	assert.Equal(t, "y", Run(t, r, spec, "cat /workspace/mine"))

	infos := List(t, r)
	require.Len(t, infos, 1)
	assert.WithinDuration(t, time.Now(), infos[0].Created, time.Hour)
	assert.Equal(t, container.Info{ID: spec.ID, Origin: spec.Origin, Created: infos[0].Created, Running: true}, infos[0])

	var removes sync.WaitGroup
	for range 4 {
		removes.Go(func() {
			assert.NoError(t, r.Remove(ctx, spec.ID))
			_, err := r.Dial(ctx, spec.ID, spec.Secret)
			assert.ErrorIs(t, err, container.ErrGone)
		})
	}
	removes.Wait()
	assert.Empty(t, List(t, r))
	assert.ErrorIs(t, r.Revive(ctx, spec), container.ErrGone)
	assert.NoError(t, r.Remove(ctx, spec.ID))
	assert.Equal(t, "alive", Run(t, other, otherSpec, "echo alive"))
}

func (s Subject[R]) failedCreate(t *testing.T) {
	for name, spoil := range map[string]func(*container.Spec){
		"Not-An-Image":    func(spec *container.Spec) { spec.Image = "Not-An-Image" },
		"no-such-runtime": func(spec *container.Spec) { spec.Isolation = "no-such-runtime" },
	} {
		r, spec := s.New(t), NewSpec(s.Image)
		spoil(&spec)
		assert.NotEmpty(t, Refusal(t, r, spec), name)
	}
}

func (s Subject[R]) abandonedCreate(t *testing.T) {
	r, spec := s.New(t), NewSpec(s.Image)
	for patience := time.Millisecond; ; patience *= 3 {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		err := r.Create(ctx, spec)
		cancel()
		if err == nil {
			return
		}
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.Empty(t, List(t, r), "after %v", patience)
		spec.ID += "0" // An id is never used again.
	}
}

func (s Subject[R]) badInput(t *testing.T) {
	r, ctx := s.New(t), t.Context()
	for _, id := range []string{"", "AB", "../01", "01-home"} {
		spec := NewSpec(s.Image)
		spec.ID = id
		_, dial := r.Dial(ctx, id, spec.Secret)
		for _, err := range []error{dial, r.Remove(ctx, id), r.Create(ctx, spec), r.Revive(ctx, spec)} {
			assert.ErrorContains(t, err, "sandbox id")
		}
	}
	for _, spoil := range []func(*container.Limits){
		func(l *container.Limits) { l.Memory = 0 },
		func(l *container.Limits) { l.CPUs = 0 },
		func(l *container.Limits) { l.CPUs = math.NaN() },
		func(l *container.Limits) { l.PIDs = -1 },
		func(l *container.Limits) { l.Disk = 0 },
	} {
		spec := NewSpec(s.Image)
		spoil(&spec.Limits)
		assert.ErrorContains(t, r.Create(ctx, spec), "sandbox limits")
		assert.ErrorContains(t, r.Revive(ctx, spec), "sandbox limits")
	}
}
