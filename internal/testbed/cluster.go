package testbed

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// clusterScript runs scripts/cluster.sh, which can reach no cluster but its own.
func clusterScript(input string, args ...string) (string, error) {
	if os.Getenv("CLUSTER_NODE_IP") == "" {
		return "", fmt.Errorf("run these tests under %q", "scripts/cluster.sh exec")
	}
	root, err := checkoutOnce()
	if err != nil {
		return "", err
	}
	var stderr bytes.Buffer
	cmd := exec.Command(filepath.Join(root, "scripts", "cluster.sh"), args...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s%s", cmd, err, out, &stderr)
	}
	return strings.TrimSpace(string(out)), nil
}

var checkoutOnce = sync.OnceValues(checkout)

// InCluster runs a command on the test cluster's network, and returns what it prints.
func InCluster(t testing.TB, command ...string) string {
	t.Helper()
	out, err := clusterScript("", append([]string{"exec"}, command...)...)
	require.NoError(t, err)
	return out
}

// Apply creates the objects of a manifest, and deletes them when the test ends.
func Apply(t testing.TB, manifest string) {
	t.Helper()
	_, err := clusterScript(manifest, "exec", "kubectl", "apply", "--server-side", "--validate=false", "--filename", "-")
	require.NoError(t, err)
	t.Cleanup(func() {
		_, err := clusterScript(manifest, "exec", "kubectl", "delete", "--wait=false", "--ignore-not-found", "--filename", "-")
		require.NoError(t, err)
	})
}

// ClusterImage is [Image], once the cluster has it too.
func ClusterImage(t testing.TB) string {
	t.Helper()
	tag := Image(t)
	require.NoError(t, loadImage())
	return tag
}

var loadImage = sync.OnceValue(func() error {
	tag, err := image()
	if err == nil {
		_, err = clusterScript("", "load", tag)
	}
	return err
})

// Namespace enforces the "restricted" Pod Security level.
type Namespace struct {
	Name string
	// Kubeconfig is a file, with no more rights than docs/kubernetes.md asks for.
	Kubeconfig string
}

const namespaceManifest = `
apiVersion: v1
kind: Namespace
metadata: {name: %[1]s, labels: {pod-security.kubernetes.io/enforce: restricted}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: default, namespace: %[1]s}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: daemon, namespace: %[1]s}
rules:
- {apiGroups: [""], resources: [pods], verbs: [create, get, list, watch, delete]}
- {apiGroups: [""], resources: [events], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: daemon, namespace: %[1]s}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: daemon}
subjects: [{kind: User, name: %[1]s}]
`

// NewNamespace makes one, and a kubeconfig in dir. It lasts until [Namespace.Delete].
func NewNamespace(dir string) (Namespace, error) {
	n := Namespace{Name: "test-" + strings.ToLower(rand.Text()[:10]), Kubeconfig: filepath.Join(dir, "kubeconfig")}
	_, err := clusterScript(fmt.Sprintf(namespaceManifest, n.Name), "exec", "kubectl", "apply", "--server-side", "--validate=false", "--filename", "-")
	if err != nil {
		return n, err
	}
	admin, err := os.ReadFile(os.Getenv("KUBECONFIG")) //nolint:gosec // set by the script
	if err != nil {
		return n, err
	}
	limited := strings.NewReplacer("user: {", "user: {as: "+n.Name+", ", "context: {", "context: {namespace: "+n.Name+", ").Replace(string(admin))
	if err := os.WriteFile(n.Kubeconfig, []byte(limited), 0o600); err != nil { //nolint:gosec // the test's own folder
		return n, err
	}
	for range 100 { // The API server learns of a role a moment after it has stored it.
		if _, err = clusterScript("", "exec", "kubectl", "--kubeconfig", n.Kubeconfig, "get", "pods"); err == nil {
			break
		}
		time.Sleep(100 * time.Millisecond)
	}
	return n, err
}

// Kubectl runs kubectl there as the administrator.
func (n Namespace) Kubectl(t testing.TB, args ...string) string {
	t.Helper()
	return InCluster(t, append([]string{"kubectl", "--namespace", n.Name}, args...)...)
}

// Delete does not wait.
func (n Namespace) Delete() error {
	_, err := clusterScript("", "exec", "kubectl", "delete", "namespace", n.Name, "--wait=false")
	return err
}

// KillGuest ends a sandbox pod's container, as the kernel does when it runs out of memory on cgroup v2.
func (n Namespace) KillGuest(t testing.TB, pod string) {
	t.Helper()
	id := n.Kubectl(t, "get", "pod", pod, "--output", "jsonpath={.status.containerStatuses[0].containerID}")
	InCluster(t, "ctr", "task", "kill", "--signal", "KILL", "--all", strings.TrimPrefix(id, "containerd://"))
}
