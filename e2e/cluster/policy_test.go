//go:build cluster

package cluster

import (
	"bufio"
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/e2e/internal/harness"
	"github.com/kernelboxd/kernelboxd/internal/testbed"
)

// kernelboxd runs a command that must end by itself and leave no pod, and returns its output and exit code.
func kernelboxd(t *testing.T, deployment string, args ...string) (string, int) {
	t.Helper()
	env, binary := onCluster(t), harness.Binary(t)
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, binary, append(args, "--deployment", deployment, "--data-dir", t.TempDir())...)
	cmd.Env = slices.Concat(os.Environ(), env, []string{"KERNELBOX_LISTEN=127.0.0.1:0"})
	output, err := cmd.CombinedOutput()
	require.NoError(t, ctx.Err(), "%v: %s", err, output)
	assert.Empty(t, pods(t, deployment))
	return string(output), cmd.ProcessState.ExitCode()
}

// cutOff stands in for a network plugin that enforces policies, which the test
// cluster lacks. Pods with these labels can open no connection to the node.
func cutOff(t *testing.T, selector string) {
	t.Helper()
	cluster := filepath.Join(harness.Root(t), "scripts", "cluster.sh")
	rule := func(action string, pod netip.Addr) {
		output, err := exec.Command(cluster, "exec", "iptables", "--wait", action, "INPUT", "--source", pod.String(), "--protocol", "tcp", "--syn", "--jump", "DROP").CombinedOutput()
		assert.NoError(t, err, "%s", output)
	}
	watch := exec.CommandContext(t.Context(), cluster, "exec", "kubectl", "get", "pods", "--namespace", namespace.Name,
		"--selector", selector, "--watch", "--output", `jsonpath={.status.podIP}{"\n"}`)
	addresses, err := watch.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, watch.Start())
	var enforcing sync.WaitGroup
	t.Cleanup(enforcing.Wait)
	enforcing.Go(func() {
		cut := map[netip.Addr]bool{}
		for lines := bufio.NewScanner(addresses); lines.Scan(); {
			if pod, err := netip.ParseAddr(lines.Text()); err == nil && !cut[pod] {
				cut[pod] = true
				rule("--insert", pod)
			}
		}
		_ = watch.Wait() // The end of the test has killed it.
		for pod := range cut {
			rule("--delete", pod)
		}
	})
}

func TestDaemonRefusesAPolicyThatIsNotEnforced(t *testing.T) {
	t.Parallel()
	testbed.Apply(t, fmt.Sprintf(`
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: ignored, namespace: %s}
spec: {podSelector: {matchLabels: {kernelboxd.deployment: ignored}}, policyTypes: [Egress]}`, namespace.Name))
	output, code := kernelboxd(t, "ignored", "serve")
	assert.Equal(t, 1, code)
	assert.Regexp(t, "sandboxes can reach the network: .*--kube-network-policy unenforced", output)
	assert.NotContains(t, output, "is listening")
}

func TestDaemonDoesNotTakeABrokenNetworkForAPolicy(t *testing.T) {
	t.Parallel()
	cutOff(t, "kernelboxd.deployment=broken")
	output, code := kernelboxd(t, "broken", "serve")
	assert.Equal(t, 1, code)
	assert.Contains(t, output, "the network policy cannot be checked: even a pod labelled kernelboxd.role=control cannot connect")
}

// A missing runtime class keeps the probe from running as the daemon starts.
func TestNoSandboxIsMadeUntilThePolicyIsSeenAtWork(t *testing.T) {
	t.Parallel()
	d := harness.StartWith(t, harness.Options{Env: onCluster(t), Flags: []string{"--isolation", namespace.Name}})
	d.AwaitLog(t, "no sandbox will be made until the network policy has been checked")
	s := d.Session(t)
	assert.Regexp(t, "check the network policy: .*RuntimeClass", s.BeginRun("1").Wait().Problem(http.StatusServiceUnavailable, "sandbox_unavailable"))

	cutOff(t, "kernelboxd.role=sandbox,kernelboxd.deployment="+d.Deployment)
	testbed.Apply(t, "{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: "+namespace.Name+"}, handler: runc}")
	assert.Equal(t, "42", s.Eval("6 * 7"))
	d.AwaitLog(t, "the network policy (is enforced|applies late)")
	onlyPod(t, d)
}

func TestDoctor(t *testing.T) {
	t.Parallel()
	t.Run("AsAdministratorOfAnOpenCluster", func(t *testing.T) {
		t.Parallel()
		output, code := kernelboxd(t, "open", "doctor", "--kubeconfig", os.Getenv("KUBECONFIG"), "--kube-namespace", namespace.Name)
		assert.Equal(t, 1, code)
		assert.Regexp(t, `(?m)^ok +cluster +Kubernetes v1\.\d+.* namespace `+namespace.Name, output)
		assert.Regexp(t, `(?m)^ok +pid limit +enforced by every kubelet, at no more than 512 a pod`, output)
		assert.Regexp(t, `(?m)^ok +pod +profile default: `, output)
		assert.Regexp(t, `(?m)^FAIL +network +sandboxes can reach the network`, output)
		assert.Regexp(t, `(?m)^ok +strays +none`, output)
	})
	t.Run("AsTheDaemonWithoutAnImage", func(t *testing.T) {
		t.Parallel()
		output, code := kernelboxd(t, "bare", "doctor", "--image", "")
		assert.Equal(t, 1, code)
		assert.Regexp(t, `(?m)^warn +pid limit +not checked: .*forbidden`, output)
		assert.Regexp(t, `(?m)^FAIL +pod +profile default: it names no image`, output)
		assert.Regexp(t, `(?m)^warn +network +not checked`, output)
	})
	t.Run("InTheWrongNamespace", func(t *testing.T) {
		t.Parallel()
		output, code := kernelboxd(t, "astray", "doctor", "--kube-namespace", "default")
		assert.Equal(t, 1, code)
		assert.Regexp(t, `(?m)^FAIL +cluster +in the namespace default, the daemon may not create pods, .*list events`, output)
	})
}
