package faults

import (
	"net/http"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/e2e/internal/harness"
	"github.com/kernelboxd/kernelboxd/internal/checkpoint"
	"github.com/kernelboxd/kernelboxd/internal/config"
	"github.com/kernelboxd/kernelboxd/internal/store"
)

func TestBackgroundWorkGetsItsEgressBackUnasked(t *testing.T) {
	t.Parallel()
	w := startWitness(t)
	engine, env := harness.ForwardEngine(t)
	d := harness.StartWith(t, harness.Options{Env: []string{env}, Flags: []string{onlyWhenAsked, "--allow-private-host", w.address, "--reap-interval", "1s"}})
	s := d.Session(t)
	container := s.Container()
	s.Upload("report.py", w.cell("t", "k", 0))
	s.Command("(until [ -e go ]; do sleep 0.1; done; python3 report.py) >/dev/null 2>&1 &")

	engine.Cut()
	harness.Docker(t, "exec", container, "touch", "go")
	engine.Mend()
	harness.Eventually(t, "the report arrives", func() bool { return w.runsByKey()["k"] == 1 })
}

func TestADeletedSessionIsNotWrittenBackByItsFormerOwner(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1, harness.Options{Flags: []string{onlyWhenAsked}})
	owner, s := c.replicas[0], c.thread(0, "t")
	insist(s, "x = 1", "k")
	owner.link.Cut()

	// As a replica would that cannot reach the sandbox.
	key, other := store.Key{Tenant: config.OperatorTenant, Thread: "t"}, store.Replica{ID: "other"}
	var lease store.Lease
	harness.Eventually(t, "the lease is taken", func() bool {
		lease, _ = c.store.Acquire(t.Context(), key, other)
		return lease.Owner == other
	})
	require.NoError(t, c.store.Delete(t.Context(), lease))
	require.NoError(t, c.store.Release(t.Context(), lease))

	owner.link.Mend()
	owner.AwaitSandboxes(t)
	s.Get(s.Path("")).Want(http.StatusNotFound)
}

func TestOneStuckSessionDoesNotHoldUpRetention(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1, harness.Options{})
	shelves := filepath.Join(c.checkpoints, c.replicas[0].Deployment)
	c.replicas[0].Stop(t)
	checkpoints, err := checkpoint.Open(c.checkpoints, c.replicas[0].Deployment)
	require.NoError(t, err)
	_, err = checkpoints.Shelf(config.OperatorTenant, "stuck").Begin(0).Commit(t.Context(), nil)
	require.NoError(t, err)
	folders, err := os.ReadDir(shelves)
	require.NoError(t, err)
	require.NoError(t, os.MkdirAll(filepath.Join(shelves, folders[0].Name(), "cannot", "be removed"), 0o700))
	for i, thread := range []string{"stuck", "later"} {
		key := store.Key{Tenant: config.OperatorTenant, Thread: thread}
		lease, err := c.store.Acquire(t.Context(), key, store.Replica{ID: "gone"})
		require.NoError(t, err)
		require.NoError(t, c.store.Save(t.Context(), lease, store.Update{Record: store.Record{Key: key, KernelID: thread, LastUsedAt: time.Unix(int64(i), 0)}}))
	}

	c.replicas[0].Resume(t)
	c.replicas[0].AwaitLog(t, "remove the checkpoints")
	keys, err := c.store.Keys(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []store.Key{{Tenant: config.OperatorTenant, Thread: "stuck"}}, keys)
}

func TestASlowShutdownKeepsItsLeases(t *testing.T) {
	t.Parallel()
	engine, env := harness.ForwardEngine(t)
	c := startCluster(t, 1, harness.Options{Env: []string{env}, Flags: []string{"--drain-timeout", "1s", "--startup", "import time; time.sleep(3000)"}})
	r := c.replicas[0]
	c.thread(0, "t").BeginRun("1")
	harness.Eventually(t, "a sandbox is starting", func() bool { return len(r.Containers(t)) == 1 })

	engine.Stall() // so the daemon cannot remove that sandbox
	defer engine.Mend()
	r.Signal(t, syscall.SIGTERM)
	wellPastTheDrain := time.Now().Add(8 * time.Second)
	harness.Eventually(t, "the replica is alive long after its drain", func() bool {
		alive, _ := c.store.Replicas(t.Context())
		return time.Now().After(wellPastTheDrain) && len(alive) == 1
	})
	engine.Mend()
	r.AwaitExit(t)
}
