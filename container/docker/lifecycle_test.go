package docker

import (
	"context"
	"sync"
	"testing"
	"time"

	api "github.com/docker/docker/api/types/container"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/container"
)

func list(t *testing.T, r *Runtime) []container.Info {
	t.Helper()
	infos, err := r.List(t.Context())
	require.NoError(t, err)
	return infos
}

func TestReviveKeepsFilesAndEndsProcesses(t *testing.T) {
	r, spec := startSandbox(t)
	ctx, name := t.Context(), r.containerName(spec.ID)
	run(t, r, spec.ID, "for d in /workspace ~ /large_tool_results /conversation_history; do echo -n y >$d/kept; done")

	for state, enter := range map[string]func() error{
		"running": nil,
		"paused":  func() error { return r.engine.ContainerPause(ctx, name) },
		"stopped": func() error { return r.engine.ContainerStop(ctx, name, api.StopOptions{Timeout: new(0)}) },
		"removed": func() error { return r.removeContainer(ctx, spec.ID) },
	} {
		t.Run(state, func(t *testing.T) {
			run(t, r, spec.ID, "sleep 999 &>/dev/null &")
			if enter != nil {
				require.NoError(t, enter())
				_, err := r.Dial(ctx, spec.ID, "")
				assert.ErrorIs(t, err, container.ErrStopped)
			}
			infos := list(t, r)
			require.Len(t, infos, 1)
			assert.WithinDuration(t, time.Now(), infos[0].Created, time.Hour)
			assert.Equal(t, container.Info{ID: spec.ID, Origin: spec.Origin, Created: infos[0].Created, Running: enter == nil}, infos[0])

			require.NoError(t, r.Revive(ctx, spec))
			assert.Equal(t, "yyyy0", run(t, r, spec.ID, "cat {/workspace,~,/large_tool_results,/conversation_history}/kept; pgrep -c sleep"))
		})
	}
}

func TestFailedReviveKeepsFiles(t *testing.T) {
	r, spec := startSandbox(t)
	run(t, r, spec.ID, "echo y >kept")
	require.NoError(t, r.removeContainer(t.Context(), spec.ID))

	broken := spec
	broken.Image = "kernelboxd-no-such-image"
	err := r.Revive(t.Context(), broken)
	require.ErrorContains(t, err, broken.Image)
	assert.NotErrorIs(t, err, container.ErrGone)

	require.NoError(t, r.Revive(t.Context(), spec))
	assert.Equal(t, "y", run(t, r, spec.ID, "cat kept"))
}

func TestSandboxWithoutAllItsFilesIsGone(t *testing.T) {
	r, spec := startSandbox(t)
	require.NoError(t, r.removeContainer(t.Context(), spec.ID))
	require.NoError(t, r.engine.VolumeRemove(t.Context(), r.volumeName(spec.ID, "home"), false))

	_, err := r.Dial(t.Context(), spec.ID, "")
	assert.ErrorIs(t, err, container.ErrGone)
	assert.ErrorIs(t, r.Revive(t.Context(), spec), container.ErrGone)
	assert.Len(t, list(t, r), 1, "the rest must stay visible to whoever cleans up")
}

func TestRacingRemovesAllSucceedAndSpareOtherDeployments(t *testing.T) {
	r, spec := startSandbox(t)
	other, _ := startSandbox(t)
	require.NoError(t, r.engine.ContainerPause(t.Context(), r.containerName(spec.ID)))

	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			assert.NoError(t, r.Remove(t.Context(), spec.ID))
			_, err := r.Dial(t.Context(), spec.ID, "")
			assert.ErrorIs(t, err, container.ErrGone)
		})
	}
	wg.Wait()
	assert.Empty(t, list(t, r))
	assert.NoError(t, r.Remove(t.Context(), spec.ID))
	assert.Equal(t, "alive", run(t, other, spec.ID, "echo alive"))
}

func TestFailedCreateLeavesNothing(t *testing.T) {
	for name, spoil := range map[string]func(*container.Spec){
		"unknown image":   func(s *container.Spec) { s.Image = "kernelboxd-no-such-image" },
		"unknown runtime": func(s *container.Spec) { s.Isolation = "no-such-runtime" },
		"cannot start":    func(s *container.Spec) { s.Limits.PIDs = 1 << 40 },
	} {
		t.Run(name, func(t *testing.T) {
			r, spec := newRuntime(t, Options{}), newSpec(t, "01")
			spoil(&spec)
			err := r.Create(t.Context(), spec)
			require.Error(t, err)
			assert.NotErrorIs(t, err, container.ErrUnavailable)
			assert.NotErrorIs(t, err, container.ErrGone)
			assert.Empty(t, list(t, r))
		})
	}
}

func TestAbandonedCreateLeavesNothing(t *testing.T) {
	r, spec := newRuntime(t, Options{}), newSpec(t, "01")
	for patience := time.Millisecond; ; patience *= 2 {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		err := r.Create(ctx, spec)
		cancel()
		if err == nil {
			return
		}
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.Empty(t, list(t, r), "after %v", patience)
	}
}

func TestSecondCreateSparesTheFirst(t *testing.T) {
	r, spec := startSandbox(t)
	require.ErrorContains(t, r.Create(t.Context(), spec), "exists")
	assert.Equal(t, "alive", run(t, r, spec.ID, "echo alive"))
}

func TestDiskUsageAddsUpASandboxsVolumes(t *testing.T) {
	r, spec := startSandbox(t)
	require.NoError(t, r.Create(t.Context(), newSpec(t, "02")))
	other := newRuntime(t, Options{})
	require.NoError(t, other.Create(t.Context(), newSpec(t, "03")))
	run(t, r, spec.ID, "head -c 3M /dev/zero | tee a >~/b")

	var wg sync.WaitGroup
	for range 2 {
		wg.Go(func() {
			usage, err := r.DiskUsage(t.Context())
			assert.NoError(t, err)
			assert.Len(t, usage, 2)
			assert.Less(t, usage["02"], int64(1<<20))
			assert.Equal(t, int64(6<<20), usage[spec.ID]-usage["02"])
		})
	}
	wg.Wait()
}
