//go:build cluster

package cluster

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/e2e/internal/harness"
)

const (
	plantState = "x = 7; open('kept', 'w').close()"
	showState  = "import os; globals().get('x'), os.path.exists('kept')"
)

var noTimeout = harness.JSON{"timeout": 3600}

func awaitSpare(t *testing.T, d *harness.Daemon) {
	t.Helper()
	harness.Eventually(t, "a spare is ready", func() bool { return harness.Decode[struct{ Ready int }](d.Client(t).Get("/v1/pool")).Ready == 1 })
}

func TestPoolAdoptionAndCleanUp(t *testing.T) {
	t.Parallel()
	d := start(t, `profiles: {default: {pool: 1, startup: "warm = True"}}`, "--pool", "1", "--reap-interval", "500ms", "--pids", "64", "--checkpoint-store", "off")
	awaitSpare(t, d)
	spare := onlyPod(t, d)

	s := d.Session(t)
	assert.Equal(t, "STDOUT:\nTrue\n\nRETURN VALUE:\n42", s.Run(plantState+"; print(warm); 6 * 7").Text)
	namespace.Kubectl(t, "exec", spare, "--container", "guest", "--", "test", "-e", "/workspace/kept")
	awaitSpare(t, d)
	require.Len(t, pods(t, d.Deployment), 2)

	// The cell runs on without a daemon. The next one adopts its pod, and removes the spare that the last one left.
	key := harness.JSON{"idempotency_key": "once"}
	s.OK("import threading, time\nfor _ in range(80): threading.Thread(target=time.sleep, args=[3000], daemon=True).start()") // over --pids, which a pod may be
	const cell = "import os, time\nopen('/tmp/gate', 'w').close()\nwhile os.path.exists('/tmp/gate'): time.sleep(0.05)\nx += 1"
	call := s.BeginRun(cell, key, noTimeout)
	s.AwaitFile("/tmp/gate")
	d.Kill(t)
	require.Error(t, call.Err())
	namespace.Kubectl(t, "exec", spare, "--container", "guest", "--", "sleep", "1") // The guest looks at its pids ten times a second.
	d.Config, d.Flags = "", append(d.Flags, "--pool", "0")
	d.Resume(t)
	s.Do(http.MethodDelete, s.FilePath("/tmp/gate"), nil).Want(http.StatusNoContent)
	assert.True(t, s.OK(cell, key, noTimeout).Replayed)
	assert.Equal(t, "RETURN VALUE:\n(8, True)", s.Run(showState).Text)
	awaitPods(t, d, spare)

	s.Delete()
	assert.Empty(t, pods(t, d.Deployment))
}

func TestFilesSurviveTheContainer(t *testing.T) {
	t.Parallel()
	d := start(t, "", "--memory", "256m", "--checkpoint-store", "off")
	s := d.Session(t)
	s.OK(plantState)
	pod := onlyPod(t, d)
	assert.Equal(t, "True", s.Eval("score = lambda pid: int(open(f'/proc/{pid}/oom_score_adj').read()); score('self') >= score(1) > 900"),
		"the guest would be killed before its kernel")

	doomGuest(t, pod)
	// With part of the memory in files, the kernel's share cannot outweigh the guest's score.
	reply := s.Run(`open("/tmp/a", "wb").write(bytes(60 << 20)); open("/dev/shm/a", "wb").write(bytes(30 << 20)); b"z" * 2**30`, noTimeout)
	assert.Equal(t, []string{"crashed", "lost", "The kernel ran out of memory and was killed (the memory limit is 256 MiB)."},
		[]string{reply.Status, reply.State, reply.Error.Value})
	assert.Contains(t, reply.Text, "Variables and imports were lost; files were kept.")
	assert.Equal(t, "RETURN VALUE:\n(None, True)", s.Run(showState).Text)
	assert.Equal(t, "1", namespace.Kubectl(t, "get", "pod", pod, "--output", "jsonpath={.status.containerStatuses[0].restartCount}"))
}

// doomGuest makes running out of memory end the whole container, as it always does on cgroup v2.
func doomGuest(t *testing.T, pod string) {
	t.Helper()
	id := namespace.Kubectl(t, "get", "pod", pod, "--output", "jsonpath={.status.containerStatuses[0].containerID}")
	id, found := strings.CutPrefix(id, "containerd://")
	require.True(t, found && id != "")
	processes, err := filepath.Glob("/proc/[0-9]*")
	require.NoError(t, err)
	for _, process := range processes {
		if cgroups, _ := os.ReadFile(process + "/cgroup"); !strings.Contains(string(cgroups), id) {
			continue
		}
		score := "0"
		if name, _ := os.ReadFile(process + "/comm"); string(name) == "kernelbox-guest\n" {
			score = "1000"
		}
		require.NoError(t, os.WriteFile(process+"/oom_score_adj", []byte(score), 0))
	}
}

func TestSessionOutlivesItsPod(t *testing.T) {
	t.Parallel()
	d := start(t, "")
	s := d.Session(t)
	s.OK(plantState, harness.JSON{"checkpoint": true})
	deleted := onlyPod(t, d)
	namespace.Kubectl(t, "delete", "pod", deleted)

	reply := s.OK(showState)
	assert.Equal(t, "(7, True)", reply.Result)
	assert.Contains(t, reply.Text, "NOTICE: The sandbox's container was stopped or removed from outside.")
	assert.NotEqual(t, deleted, onlyPod(t, d))
	s.Post("/hibernate", nil).Want(http.StatusOK)
	awaitPods(t, d)
}

func TestLimitsAndEgress(t *testing.T) {
	t.Parallel()
	site := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "fetched") })
	allowed, unlisted := harness.ServeBeyondTheSandbox(t, site), harness.ServeBeyondTheSandbox(t, site)
	d := start(t, "", "--disk", "32m", "--allow-private-host", allowed, "--checkpoint-store", "off")
	s := d.Session(t)
	s.OK(plantState)

	const fetch = "import urllib.request; urllib.request.urlopen('http://%s').read()"
	assert.Equal(t, "b'fetched'", s.Eval(fmt.Sprintf(fetch, allowed)))
	assert.Contains(t, s.Run(fmt.Sprintf(fetch, unlisted)).Text, "NOTICE: Network access was refused")

	for _, code := range []string{
		"with open('junk', 'wb') as f:\n  while True: f.write(b'z' * 2**20)",
		"import itertools, pathlib, time\nfor i in itertools.count(): pathlib.Path(f'junk{i}').write_bytes(b'z' * 2**20); time.sleep(0.02)",
	} {
		assert.Contains(t, s.Run(code).Text, "disk limit of 32 MiB")
		assert.Equal(t, "True", s.Eval("import glob, os; 30 << 20 < sum(map(os.path.getsize, glob.glob('junk*'))) < 256 << 20"))
		s.OK("rm junk*", harness.JSON{"language": "bash"})
	}
	assert.Equal(t, "RETURN VALUE:\n(7, True)", s.Run(showState).Text)
	const sizes = "jsonpath={.status.phase} {.spec.volumes[0].emptyDir.sizeLimit} {.spec.containers[0].resources.limits.ephemeral-storage}"
	assert.Equal(t, "Running 576Mi 576Mi", namespace.Kubectl(t, "get", "pod", onlyPod(t, d), "--output", sizes))
}

func TestCallerIsToldOfAFailedPull(t *testing.T) {
	t.Parallel()
	registry := httptest.NewServer(http.NotFoundHandler())
	defer registry.Close()
	image := registry.Listener.Addr().String() + "/missing:1"
	d := start(t, "", "--image", image)
	s := d.Session(t)
	detail := s.BeginRun("1").Wait().Problem(http.StatusServiceUnavailable, "sandbox_unavailable")
	assert.Regexp(t, "the image "+regexp.QuoteMeta(image)+" cannot be pulled: .*not found", detail)
	assert.Empty(t, pods(t, d.Deployment))
	assert.Equal(t, http.StatusNotFound, s.Get(s.Path("")).Status)
}

func TestAttachedSessionsOutlastTheAPIServer(t *testing.T) {
	t.Parallel()
	node := os.Getenv("CLUSTER_NODE_IP")
	direct := net.JoinHostPort(node, "6443")
	server := harness.Forward(t, "tcp", direct)
	settings, err := os.ReadFile(namespace.Kubeconfig)
	require.NoError(t, err)
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	rerouted := strings.Replace(string(settings), direct+`"`, server.Addr+`", tls-server-name: `+node, 1)
	require.NoError(t, os.WriteFile(kubeconfig, []byte(rerouted), 0o600))
	d := start(t, "", "--kubeconfig", kubeconfig, "--checkpoint-store", "off")
	s, late := d.Session(t), d.Session(t)
	s.OK(plantState)

	server.Cut()
	late.BeginRun("1").Wait().Problem(http.StatusServiceUnavailable, "engine_unavailable")
	assert.Equal(t, "RETURN VALUE:\n(7, True)", s.Run(showState).Text)
	server.Mend()
	s.Delete()
	assert.Empty(t, pods(t, d.Deployment))
}
