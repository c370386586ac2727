package kubernetes

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	core "k8s.io/api/core/v1"

	"github.com/kernelboxd/kernelboxd/container"
	"github.com/kernelboxd/kernelboxd/container/internal/contract"
)

func TestTolerations(t *testing.T) {
	for text, want := range map[string]core.Toleration{
		"gpu":                       {Key: "gpu", Operator: core.TolerationOpExists},
		"gpu:NoExecute":             {Key: "gpu", Operator: core.TolerationOpExists, Effect: core.TaintEffectNoExecute},
		"example.com/a=b":           {Key: "example.com/a", Operator: core.TolerationOpEqual, Value: "b"},
		"example.com/a=:NoSchedule": {Key: "example.com/a", Operator: core.TolerationOpEqual, Effect: core.TaintEffectNoSchedule},
	} {
		got, err := parseToleration(text)
		assert.NoError(t, err)
		assert.Equal(t, want, got)
	}
	for _, text := range []string{"", ":NoSchedule", "a:Never", "a=b=c", "a b"} {
		_, err := New(Options{Deployment: "a", Tolerations: []string{text}})
		assert.ErrorContains(t, err, "want KEY[=VALUE][:EFFECT]")
	}
}

func TestBadSettingsAreRefused(t *testing.T) {
	for _, deployment := range []string{"", "A", "a_b", "a,b=c", "-a"} {
		_, err := New(Options{Deployment: deployment})
		assert.ErrorContains(t, err, "deployment")
	}
	_, err := New(Options{Deployment: "a", Kubeconfig: filepath.Join(t.TempDir(), "missing")})
	assert.ErrorContains(t, err, "missing")
}

func runtimeAt(t *testing.T, server string) *Runtime {
	t.Helper()
	path := filepath.Join(t.TempDir(), "kubeconfig")
	const kubeconfig = `{current-context: a, contexts: [{name: a, context: {cluster: a, namespace: a}}], clusters: [{name: a, cluster: {server: %q}}]}`
	require.NoError(t, os.WriteFile(path, fmt.Appendf(nil, kubeconfig, server), 0o600))
	r, err := New(Options{Deployment: "a", Kubeconfig: path})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, r.Close()) })
	return r
}

// lateTimer is a context that ends a while after its deadline, as on a busy machine.
type lateTimer struct{ context.Context }

func (lateTimer) Deadline() (time.Time, bool) { return time.Unix(1, 0), true }

func TestAPassedDeadlineIsNamedBeforeItsTimerFires(t *testing.T) {
	r := runtimeAt(t, "http://127.0.0.1:0")
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	assert.ErrorIs(t, r.Ping(lateTimer{ctx}), context.DeadlineExceeded)
}

func TestAnOutageIsNotALostSandbox(t *testing.T) {
	for _, status := range []int{http.StatusNotFound, http.StatusTooManyRequests, http.StatusBadGateway, 0} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "from a proxy", status) }))
		defer server.Close()
		if status == 0 {
			server.Close()
		}
		r, spec, ctx := runtimeAt(t, server.URL), contract.NewSpec("image"), t.Context()
		_, dial := r.Dial(ctx, spec.ID, spec.Secret)
		_, list := r.List(ctx)
		for i, err := range []error{dial, list, r.Ping(ctx), r.Create(ctx, spec), r.Revive(ctx, spec), r.Remove(ctx, spec.ID)} {
			assert.ErrorIs(t, err, container.ErrUnavailable, "status %d, call %d", status, i)
		}
	}
}
