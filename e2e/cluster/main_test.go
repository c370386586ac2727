//go:build cluster

// Package cluster tests the real daemon from outside, with its sandboxes on the cluster of scripts/cluster.sh.
package cluster

import (
	"errors"
	"log"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/kernelboxd/kernelboxd/e2e/internal/harness"
	"github.com/kernelboxd/kernelboxd/internal/testbed"
)

var namespace testbed.Namespace

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "kernelboxd-cluster-")
	if err == nil {
		namespace, err = testbed.NewNamespace(dir)
	}
	code := 1
	if err == nil {
		code = harness.Main(m)
		err = namespace.Delete()
	}
	if err := errors.Join(err, os.RemoveAll(dir)); err != nil {
		log.Fatal(err)
	}
	os.Exit(code)
}

// onCluster are the settings of a daemon that has only the rights it needs, and no Docker.
func onCluster(t *testing.T) []string {
	t.Helper()
	return []string{
		"KERNELBOX_RUNTIME=kubernetes", "KERNELBOX_KUBECONFIG=" + namespace.Kubeconfig, "KERNELBOX_IMAGE=" + testbed.ClusterImage(t),
		"KERNELBOX_KUBE_CPU_REQUEST=0.01", "DOCKER_HOST=unix://" + t.TempDir() + "/none",
	}
}

// start opts out of the network policy, which the test cluster does not enforce.
func start(t *testing.T, config string, flags ...string) *harness.Daemon {
	t.Helper()
	return harness.StartWith(t, harness.Options{Config: config, Env: onCluster(t), Flags: append(flags, "--kube-network-policy", "unenforced")})
}

func pods(t *testing.T, deployment string) []string {
	t.Helper()
	return strings.Fields(namespace.Kubectl(t, "get", "pods", "--selector", "kernelboxd.deployment="+deployment, "--output", "jsonpath={.items[*].metadata.name}"))
}

func awaitPods(t *testing.T, d *harness.Daemon, want ...string) {
	t.Helper()
	slices.Sort(want)
	harness.Eventually(t, "the pods are ["+strings.Join(want, " ")+"]", func() bool { return slices.Equal(pods(t, d.Deployment), want) })
}

func onlyPod(t *testing.T, d *harness.Daemon) string {
	t.Helper()
	names := pods(t, d.Deployment)
	if len(names) != 1 {
		t.Fatalf("want one pod, have %v", names)
	}
	return names[0]
}
