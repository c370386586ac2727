//go:build cluster

package cluster

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	core "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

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

// cutOff stands in for a network plugin that enforces policies, which the test cluster lacks.
// It returns a kubeconfig that leads through a proxy. Before a daemon learns the address of
// a pod with one of these roles, that pod has lost the right to connect to the node.
func cutOff(t *testing.T, roles ...string) (kubeconfig string) {
	t.Helper()
	cluster := filepath.Join(harness.Root(t), "scripts", "cluster.sh")
	rule := func(action, address string) {
		output, err := exec.Command(cluster, "exec", "iptables", "--wait", action, "INPUT", "--source", address, "--protocol", "tcp", "--syn", "--jump", "DROP").CombinedOutput()
		assert.NoError(t, err, "%s", output)
	}
	var mu sync.Mutex
	cut := map[string]bool{}
	t.Cleanup(func() {
		for address := range cut {
			rule("--delete", address)
		}
	})
	return spyOnPods(t, func(pod *core.Pod) {
		mu.Lock()
		defer mu.Unlock()
		if address := pod.Status.PodIP; address != "" && !cut[address] && slices.Contains(roles, pod.Labels["kernelboxd.role"]) {
			cut[address] = true
			rule("--insert", address)
		}
	})
}

// spyOnPods returns a kubeconfig whose user reads no pod before see has returned for it.
func spyOnPods(t *testing.T, see func(*core.Pod)) (kubeconfig string) {
	t.Helper()
	config, err := clientcmd.BuildConfigFromFlags("", namespace.Kubeconfig)
	require.NoError(t, err)
	server, err := url.Parse(config.Host)
	require.NoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(server)
	proxy.Transport, err = rest.TransportFor(config)
	require.NoError(t, err)
	proxy.ModifyResponse = func(response *http.Response) error {
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		if pod := new(core.Pod); json.Unmarshal(body, pod) == nil {
			see(pod)
		}
		response.Body = io.NopCloser(bytes.NewReader(body))
		return err
	}
	spy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("watch") { // The daemon then polls.
			w.WriteHeader(http.StatusMethodNotAllowed)
			return
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(spy.Close)
	kubeconfig = filepath.Join(t.TempDir(), "kubeconfig")
	const settings = `{current-context: a, contexts: [{name: a, context: {cluster: a, namespace: %s}}], clusters: [{name: a, cluster: {server: %q}}]}`
	require.NoError(t, os.WriteFile(kubeconfig, fmt.Appendf(nil, settings, namespace.Name, spy.URL), 0o600))
	return kubeconfig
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
	output, code := kernelboxd(t, "broken", "serve", "--kubeconfig", cutOff(t, "sandbox", "control"))
	assert.Equal(t, 1, code)
	assert.Contains(t, output, "the network policy cannot be checked: even a pod labelled kernelboxd.role=control cannot connect")
}

// A missing runtime class keeps the probe from running as the daemon starts.
func TestNoSandboxIsMadeUntilThePolicyIsSeenAtWork(t *testing.T) {
	t.Parallel()
	d := harness.StartWith(t, harness.Options{Env: onCluster(t), Flags: []string{"--isolation", namespace.Name, "--kubeconfig", cutOff(t, "sandbox")}})
	d.AwaitLog(t, "no sandbox will be made until the network policy has been checked")
	s := d.Session(t)
	assert.Regexp(t, "check the network policy: .*RuntimeClass", s.BeginRun("1").Wait().Problem(http.StatusServiceUnavailable, "sandbox_unavailable"))

	testbed.Apply(t, "{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: "+namespace.Name+"}, handler: runc}")
	assert.Equal(t, "42", s.Eval("6 * 7"))
	d.AwaitLog(t, "the network policy is enforced")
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
