package docker

import (
	"sync"
	"testing"
	"time"

	api "github.com/docker/docker/api/types/container"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/container"
	"github.com/kernelboxd/kernelboxd/container/internal/contract"
)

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
			infos := contract.List(t, r)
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
	assert.Len(t, contract.List(t, r), 1, "the rest must stay visible to whoever cleans up")
}

func TestPausedSandboxIsRemoved(t *testing.T) {
	r, spec := startSandbox(t)
	require.NoError(t, r.engine.ContainerPause(t.Context(), r.containerName(spec.ID)))
	require.NoError(t, r.Remove(t.Context(), spec.ID))
	assert.Empty(t, contract.List(t, r))
}

func TestCreateNamesItsFailureAndLeavesNothing(t *testing.T) {
	r, unknown, unstartable := newRuntime(t, Options{}), newSpec(t, "01"), newSpec(t, "02")
	unknown.Image, unstartable.Limits.PIDs = "kernelboxd-no-such-image", 1<<40
	assert.Contains(t, contract.Refusal(t, r, unknown), unknown.Image)
	assert.Contains(t, contract.Refusal(t, r, unstartable), "start the sandbox")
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
