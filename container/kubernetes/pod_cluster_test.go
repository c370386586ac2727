//go:build cluster

package kubernetes

import (
	"context"
	"fmt"
	"net"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	core "k8s.io/api/core/v1"

	"github.com/kernelboxd/kernelboxd/container"
	"github.com/kernelboxd/kernelboxd/container/internal/contract"
	"github.com/kernelboxd/kernelboxd/internal/guest"
	"github.com/kernelboxd/kernelboxd/internal/guest/tlsdoor"
	"github.com/kernelboxd/kernelboxd/internal/testbed"
)

func newRuntimeClass(t *testing.T, handler string) string {
	t.Helper()
	name := newName()
	testbed.Apply(t, fmt.Sprintf("{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: %s}, handler: %s}", name, handler))
	return name
}

func TestPod(t *testing.T) {
	t.Parallel()
	r := newRuntime(t, Options{MemoryRequest: 1 << 30, CPURequest: 0.02, ImagePullSecrets: []string{"registry"}})
	spec, ctx := newSpec(t), t.Context()
	spec.Isolation = newRuntimeClass(t, "runc")
	require.NoError(t, r.Create(ctx, spec))
	pod := awaitPod(t, r, spec.ID, exists)

	t.Run("TheNamespaceWouldRefuseALaxerOne", func(t *testing.T) {
		lax := r.pod(spec)
		lax.Name, lax.Spec.SecurityContext.SeccompProfile = newName(), nil
		assert.ErrorContains(t, r.api.create(ctx, lax), `violates PodSecurity "restricted`)
	})
	t.Run("HasWhatWasAskedFor", func(t *testing.T) {
		assert.Equal(t, spec.Isolation, *pod.Spec.RuntimeClassName)
		assert.Equal(t, []core.LocalObjectReference{{Name: "registry"}}, pod.Spec.ImagePullSecrets)
		show := func(l core.ResourceList) string { return fmt.Sprint(l.Memory(), l.Cpu(), l.StorageEphemeral()) }
		for _, c := range append(pod.Spec.InitContainers, pod.Spec.Containers...) {
			assert.Equal(t, "256Mi 20m 64Mi", show(c.Resources.Requests), "a request is lowered to the limit")
			assert.Equal(t, "256Mi 1 528Mi", show(c.Resources.Limits))
		}
	})
	t.Run("HoldsNoCredential", func(t *testing.T) {
		assert.Len(t, pod.Spec.Volumes, 1+len(scratch))
		assert.NotContains(t, pod.String(), spec.Secret)
		seen := contract.Run(t, r, spec, "env; cat /proc/[0-9]*/{environ,cmdline} /proc/mounts")
		require.Contains(t, seen, "/workspace")
		for _, word := range []string{"serviceaccount", "KUBERNETES_", tlsdoor.GuestKeys(spec.Secret)} {
			assert.NotContains(t, seen, word)
		}
	})
	t.Run("AdmitsOnlyItsOwnSecret", func(t *testing.T) {
		client := contract.Attach(t, r, spec)
		for _, purpose := range []tlsdoor.Purpose{tlsdoor.Attach, tlsdoor.Claim, tlsdoor.Restart} {
			_, _, err := knock(ctx, pod, "another sandbox's", purpose)
			assert.ErrorContains(t, err, "greet the guest")
		}
		plain, err := net.Dial("tcp", net.JoinHostPort(pod.Status.PodIP, strconv.Itoa(tlsdoor.Port)))
		require.NoError(t, err)
		_, err = guest.Attach(ctx, plain, guest.Options{Secret: spec.Secret})
		assert.Error(t, err, "it spoke without TLS")
		_, err = client.RunCommand(ctx, guest.Command{Script: "true"}, nil)
		assert.NoError(t, err, "a stranger ended the daemon's stream")
	})
	t.Run("IsNotEndedByADaemonThatSetOutToRestartAnEarlierContainer", func(t *testing.T) {
		stale := claimant{secret: spec.Secret, doomed: "an earlier container"}
		_, err := stale.try(ctx, pod)
		assert.ErrorContains(t, err, "another daemon")
		assert.Equal(t, "alive", contract.Run(t, r, spec, "echo alive"))
	})
	t.Run("IsOnlyUnavailableBehindANetworkThatRefuses", func(t *testing.T) {
		rule := []string{"OUTPUT", "--destination", pod.Status.PodIP, "--protocol", "tcp", "--jump", "REJECT"}
		testbed.InCluster(t, append([]string{"iptables", "--wait", "--insert"}, rule...)...)
		_, err := attach(ctx, pod, spec.Secret)
		testbed.InCluster(t, append([]string{"iptables", "--wait", "--delete"}, rule...)...)
		assert.ErrorIs(t, err, errRefused)
		assert.ErrorIs(t, err, container.ErrUnavailable)
	})
	t.Run("PassesTheLivenessProbeButNotFromWithin", func(t *testing.T) {
		const ask = `exec 3<>/dev/tcp/%s/%d; printf 'GET / HTTP/1.0\r\n\r\n' >&3; head -c 12 <&3 2>/dev/null; true`
		script := fmt.Sprintf(ask, pod.Status.PodIP, tlsdoor.Port)
		assert.Equal(t, "HTTP/1.0 204", testbed.InCluster(t, "bash", "-c", script))
		assert.NotContains(t, contract.Run(t, r, spec, script), "204")
	})
	t.Run("IsGoneOnceTheKubeletHasEndedIt", func(t *testing.T) {
		namespace.Kubectl(t, "patch", "pod", pod.Name, "--patch", `{"spec": {"activeDeadlineSeconds": 1}}`)
		awaitPod(t, r, spec.ID, func(pod *core.Pod) bool { return pod.Status.Phase == core.PodFailed })
		_, err := r.Dial(ctx, spec.ID, spec.Secret)
		assert.ErrorIs(t, err, container.ErrGone)
		assert.ErrorContains(t, err, "DeadlineExceeded")
		assert.False(t, contract.List(t, r)[0].Running)
	})
}

// The scheduler places pods on this node, though no kubelet stands behind it.
const taintedNode = `
apiVersion: v1
kind: Node
metadata: {name: %[1]s, labels: {pool: %[1]s}}
spec: {taints: [{key: dedicated, value: sandboxes, effect: NoSchedule}]}
`

func TestPlacement(t *testing.T) {
	t.Parallel()
	node, spec := newName(), newSpec(t)
	testbed.Apply(t, fmt.Sprintf(taintedNode, node))
	testbed.InCluster(t, "kubectl", "patch", "node", node, "--subresource", "status", "--patch",
		`{"status": {"allocatable": {"cpu": "1", "memory": "1Gi", "ephemeral-storage": "1Gi", "pods": "9"}}}`)
	onNode := func(tolerations ...string) *Runtime {
		return newRuntime(t, Options{
			Kubeconfig: os.Getenv("KUBECONFIG"), Namespace: namespace.Name, NodeSelector: map[string]string{"pool": node},
			Tolerations: append(tolerations, "node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"),
		})
	}
	tolerant, intolerant := onNode("dedicated=sandboxes:NoSchedule"), onNode("dedicated=others")

	require.NoError(t, tolerant.api.create(t.Context(), tolerant.pod(spec)))
	awaitPod(t, tolerant, spec.ID, func(pod *core.Pod) bool { return pod.Spec.NodeName == node })
	assert.Regexp(t, "the pod cannot be scheduled: .*untolerated taint", contract.Refusal(t, intolerant, spec))

	nodes, err := intolerant.Nodes(t.Context())
	require.NoError(t, err)
	assert.Empty(t, nodes)
	nodes, err = tolerant.Nodes(t.Context())
	require.NoError(t, err)
	require.Len(t, nodes, 1)
	assert.Error(t, nodes[0].Err)
}

const scaleUp = `
apiVersion: v1
kind: Event
metadata: {name: %[1]s, namespace: %[2]s}
involvedObject: {kind: Pod, name: %[1]s, namespace: %[2]s, uid: %[3]s}
reason: TriggeredScaleUp
`

func TestPodWaitsForANodeThatAnAutoscalerHasPromised(t *testing.T) {
	t.Parallel()
	label := newName()
	r, promised, forlorn := newRuntime(t, Options{NodeSelector: map[string]string{label: "yes"}}), newSpec(t), newSpec(t)
	forlorn.ID = "02"
	require.NoError(t, r.api.create(t.Context(), r.pod(promised)))
	pod := awaitPod(t, r, promised.ID, exists)
	testbed.Apply(t, fmt.Sprintf(scaleUp, pod.Name, pod.Namespace, pod.UID))
	started := make(chan error, 1)
	go func() { // Its patience begins only now, however long the promise took.
		_, err := r.awaitStart(t.Context(), pod.Name, promised.Secret)
		started <- err
	}()
	time.Sleep(watchSpan) // The first pod is judged again before the second is.

	assert.Regexp(t, "the pod cannot be scheduled: .*didn't match Pod's node affinity/selector", contract.Refusal(t, r, forlorn))
	testbed.InCluster(t, "kubectl", "label", "node", "node", label+"=yes")
	defer testbed.InCluster(t, "kubectl", "label", "node", "node", label+"-")
	assert.NoError(t, <-started)
}

func TestPodIsHeldBackForALatePolicy(t *testing.T) {
	t.Parallel()
	r, spec := newRuntime(t, Options{}), newSpec(t)
	r.hold.Store(int64(time.Hour))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	created := make(chan error, 1)
	go func() { created <- r.Create(ctx, spec) }()
	awaitPod(t, r, spec.ID, func(pod *core.Pod) bool {
		conn, err := attach(ctx, pod, spec.Secret)
		return err == nil && conn.Close() == nil
	})
	cancel()
	assert.ErrorIs(t, <-created, context.Canceled)
	assert.Empty(t, contract.List(t, r))
}

func TestRuntimeClassThatTheNodeLacksIsNamed(t *testing.T) {
	t.Parallel()
	r, spec := newRuntime(t, Options{}), newSpec(t)
	spec.Isolation = newRuntimeClass(t, "not-installed")
	assert.Regexp(t, `the node cannot set the pod up: .*"not-installed"`, contract.Refusal(t, r, spec))
}

func TestQuotaIsNamed(t *testing.T) {
	t.Parallel()
	own, err := testbed.NewNamespace(t.TempDir())
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, own.Delete()) })
	own.Kubectl(t, "create", "quota", "small", "--hard", "limits.memory=100Mi")
	own.Kubectl(t, "wait", "quota/small", "--for", `jsonpath={.status.used.limits\.memory}=0`, "--timeout", "3m")
	assert.Contains(t, contract.Refusal(t, newRuntime(t, Options{Kubeconfig: own.Kubeconfig}), newSpec(t)),
		"exceeded quota: small, requested: limits.memory=256Mi")
}

func TestMissingRightsAreNamedAndNoSandboxCountsAsGone(t *testing.T) {
	t.Parallel()
	r, err := New(Options{Deployment: newName(), Kubeconfig: namespace.Kubeconfig, Namespace: "default"})
	require.NoError(t, err)
	defer r.Close()
	spec := newSpec(t)
	assert.ErrorContains(t, r.Create(t.Context(), spec), `cannot create resource "pods"`)
	_, dial := r.Dial(t.Context(), spec.ID, spec.Secret)
	for _, err := range []error{dial, r.Ping(t.Context()), r.Revive(t.Context(), spec)} {
		assert.ErrorIs(t, err, container.ErrUnavailable)
		assert.ErrorContains(t, err, `cannot get resource "pods"`)
	}
}
