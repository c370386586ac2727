//go:build cluster

package kubernetes

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"log"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	core "k8s.io/api/core/v1"

	"github.com/kernelboxd/kernelboxd/container"
	"github.com/kernelboxd/kernelboxd/container/internal/contract"
	"github.com/kernelboxd/kernelboxd/internal/testbed"
)

var namespace testbed.Namespace

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "kernelboxd-kubernetes-")
	if err == nil {
		err = flag.Set("test.parallel", "16") // The tests mostly wait. The command line is parsed later, and wins.
	}
	if err == nil {
		namespace, err = testbed.NewNamespace(dir)
	}
	if err == nil {
		m.Run()
		err = namespace.Delete()
	}
	if err := errors.Join(err, os.RemoveAll(dir)); err != nil {
		log.Fatal(err)
	}
}

func newName() string { return "t" + strings.ToLower(rand.Text()[:10]) }

// newRuntime returns a runtime with a deployment of its own, emptied afterwards.
func newRuntime(t *testing.T, opts Options) *Runtime {
	t.Helper()
	opts.Deployment = newName()
	if opts.Kubeconfig == "" {
		opts.Kubeconfig = namespace.Kubeconfig
	}
	if opts.MemoryRequest == 0 {
		opts.MemoryRequest, opts.CPURequest = 32<<20, 0.01
	}
	r, err := New(opts)
	require.NoError(t, err)
	t.Cleanup(func() {
		ctx := context.Background()
		left, err := r.List(ctx)
		assert.NoError(t, err)
		for _, info := range left {
			assert.NoError(t, r.Remove(ctx, info.ID))
		}
		pods, err := r.api.pods(ctx, labelDeployment+"="+opts.Deployment)
		assert.NoError(t, err)
		assert.Empty(t, pods, "pods that the runtime does not list")
		assert.NoError(t, r.Close())
	})
	return r
}

func newSpec(t *testing.T) container.Spec {
	t.Helper()
	return contract.NewSpec(testbed.ClusterImage(t))
}

// awaitPod waits until the sandbox's pod exists and meets the condition.
func awaitPod(t *testing.T, r *Runtime, id string, meets func(*core.Pod) bool) (pod *core.Pod) {
	t.Helper()
	require.Eventually(t, func() bool {
		pod, _ = r.api.pod(t.Context(), r.podName(id))
		return pod != nil && meets(pod)
	}, 3*time.Minute, 100*time.Millisecond)
	return pod
}

func exists(*core.Pod) bool { return true }

func TestContract(t *testing.T) {
	t.Parallel()
	contract.Test(t, contract.Subject[*Runtime]{
		New:   func(t *testing.T) *Runtime { return newRuntime(t, Options{}) },
		Image: testbed.ClusterImage(t),
		Kill:  func(t *testing.T, r *Runtime, id string) { namespace.KillGuest(t, r.podName(id)) },
	})
}
