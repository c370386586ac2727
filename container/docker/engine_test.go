package docker

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/container"
	"github.com/kernelboxd/kernelboxd/internal/store/storetest"
)

func TestEngineDescribesItself(t *testing.T) {
	info, err := newRuntime(t, Options{}).Engine(t.Context())
	require.NoError(t, err)
	assert.Regexp(t, `^\d+\.\d+`, info.Version)
	assert.Contains(t, []string{"amd64", "arm64"}, info.Architecture)
	assert.Positive(t, info.Memory)
	assert.Positive(t, info.CPUs)
	assert.Contains(t, info.Runtimes, "runc")
	assert.True(t, info.MemoryLimit && info.PIDsLimit && info.CPULimit && info.Seccomp, "%+v", info)
	assert.False(t, isSeccompFilter("name=seccomp,profile=unconfined"))
}

func TestRemoteEngineThatComesAndGoes(t *testing.T) {
	direct, spec := newRuntime(t, Options{}), newSpec(t, "01")
	address := storetest.FreeAddr(t)
	r, ctx := runtimeAt(t, address, direct.opts.Deployment), t.Context()

	requireUnavailable := func() {
		_, dial := r.Dial(ctx, spec.ID, "")
		_, list := r.List(ctx)
		_, usage := r.DiskUsage(ctx)
		_, engine := r.Engine(ctx)
		for i, err := range []error{dial, list, usage, engine, r.Ping(ctx), r.Create(ctx, spec), r.Revive(ctx, spec), r.Remove(ctx, spec.ID)} {
			require.ErrorIs(t, err, container.ErrUnavailable, "call %d", i)
		}
	}

	requireUnavailable()
	stop := forward(t, direct, address)
	require.NoError(t, r.Create(ctx, spec))
	run(t, r, spec.ID, "echo y >kept")
	stop()
	requireUnavailable()
	forward(t, direct, address)
	assert.Equal(t, "y", run(t, r, spec.ID, "cat kept"))
}

func TestDialGivesUpOnAnEngineThatStallsInTheAttach(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	release := make(chan struct{})
	engine := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if strings.HasSuffix(req.URL.Path, "/start") {
			cancel()
			<-release
		}
		_, _ = io.WriteString(w, `{"Id":"e"}`)
	}))
	defer engine.Close()
	defer close(release)

	_, err := runtimeAt(t, engine.Listener.Addr().String(), "test").Dial(ctx, "01", "")
	assert.ErrorIs(t, err, context.Canceled)
	assert.NotErrorIs(t, err, container.ErrUnavailable)
}
