package e2e

import (
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/e2e/internal/harness"
	"github.com/kernelboxd/kernelboxd/internal/store/storetest"
)

var quickRecovery = []string{"--lease-ttl", "4s", "--reap-interval", "1s"}

// awaitFileInContainer needs no daemon.
func awaitFileInContainer(t *testing.T, container, path string) {
	t.Helper()
	harness.Docker(t, "exec", container, "timeout", "180", "sh", "-c", "until [ -e "+path+" ]; do sleep 0.1; done")
}

func TestStoppingDrainsAndKeepsSessions(t *testing.T) {
	t.Parallel()
	options := harness.Options{Flags: []string{"--drain-timeout", "3m"}}
	harness.OnEachStore(t, options, func(t *testing.T, d *harness.Daemon) {
		s := plantState(d.Session(t), harness.JSON{"session": harness.JSON{"env": harness.JSON{"TOKEN": "t"}, "labels": harness.JSON{"a": "b"}}})
		container, before := s.Container(), s.Info()
		running, _ := s.Hold("", "'finished'")
		queued, _ := queueCall(s, "'queued'")

		d.Signal(t, syscall.SIGTERM)
		harness.Eventually(t, "the daemon is not ready", func() bool { return s.Get("/readyz").Status != http.StatusOK })
		s.BeginRun("kept = 0").Wait().Problem(http.StatusServiceUnavailable, "draining")
		harness.Docker(t, "exec", container, "sh", "-c", "rm /tmp/gate-*")
		assert.Equal(t, "RETURN VALUE:\n'finished'", running.Wait().Reply().Text)
		assert.Equal(t, "RETURN VALUE:\n'queued'", queued.Wait().Reply().Text)
		d.AwaitExit(t)

		d.Resume(t)
		after := s.Info()
		after.LastUsedAt = before.LastUsedAt
		assert.Equal(t, before, after)
		assert.Len(t, pagesOf[executionEntry](s.Client, s.Path("/executions?"))[0], 3)
		assertUntouched(s)
		assertEnv(s, "t")
		d.AwaitSandboxes(t, container)
	})
}

func TestCellsOutlastTheDrain(t *testing.T) {
	t.Parallel()
	d := harness.Start(t, "--drain-timeout", "1s")
	withKey, without := d.Session(t), d.Session(t)
	keyedCall, plainCall := withKey.BeginRun(gatedCount, keyed("k"), noTimeout), without.BeginRun(gatedCount, noTimeout)
	withKey.AwaitFile("begun")
	without.AwaitFile("begun")
	d.Stop(t)
	keyedCall.Wait().Problem(http.StatusServiceUnavailable, "draining")
	reply := plainCall.Wait().Reply()
	assert.Equal(t, "aborted", reply.Status)
	assert.Contains(t, reply.Text, "outcome is unknown")

	d.Resume(t)
	withKey.Upload("go", "")
	without.Upload("go", "")
	assert.Equal(t, gatedCountText, withKey.Run(gatedCount, keyed("k"), noTimeout).Text)
	assert.Equal(t, "1", without.Eval("runs"))
}

func TestKillingLosesAndLeaksNothing(t *testing.T) {
	t.Parallel()
	bystander := plantState(harness.Shared(t).Session(t))
	options := harness.Options{Flags: append([]string{"--startup", "import os, time; time.sleep(int(os.environ.get('STALL', 0)))"}, quickRecovery...)}
	harness.OnEachStore(t, options, func(t *testing.T, d *harness.Daemon) {
		idle, finishing, overdue, starting := plantState(d.Session(t)), plantState(d.Session(t)), plantState(d.Session(t)), d.Session(t)
		containers := []string{idle.Container(), finishing.Container(), overdue.Container()}
		starting.BeginRun("1", harness.JSON{"session": harness.JSON{"env": harness.JSON{"STALL": "3000"}}})
		harness.Eventually(t, "a fourth is starting", func() bool { return len(d.Containers(t)) == 4 })
		assert.Equal(t, "starting", starting.Info().Status)

		const endless = "runs = globals().get('runs', 0) + 1; print('begun'); open('begun', 'w').close()\n" +
			"try: time.sleep(3000)\nfinally: open('stopped', 'w').close()"
		lost := finishing.BeginRun(gatedCount, keyed("k"), noTimeout)
		finishing.AwaitFile("begun")
		overdue.BeginRun(endless, keyed("k"), timeoutOf(4))
		overdue.AwaitFile("begun")
		d.Kill(t)
		require.Error(t, lost.Err())
		awaitFileInContainer(t, containers[2], "stopped")

		d.Resume(t)
		assertUntouched(idle)
		reply := overdue.Run(endless, keyed("k"), timeoutOf(4))
		assert.Equal(t, []any{"timeout", "begun\n", true}, []any{reply.Status, reply.Stdout, reply.Replayed}, reply.Text)
		assert.Equal(t, "busy", finishing.Info().Status)
		rejoined := finishing.BeginRun(gatedCount, keyed("k"), noTimeout)
		finishing.Upload("go", "")
		assert.Equal(t, gatedCountText, rejoined.Wait().Reply().Text)
		for _, s := range []*harness.Session{overdue, finishing} {
			assert.Equal(t, "RETURN VALUE:\n1", s.Run("runs").Text)
			assertUntouched(s)
		}
		d.AwaitSandboxes(t, containers...)
		assertUntouched(during(t, bystander))
	})
}

func TestEmptyStoreRemovesNothing(t *testing.T) {
	t.Parallel()
	d := harness.Start(t, "--reap-interval", "1s")
	s := plantState(d.Session(t))
	container := s.Container()
	d.Stop(t)
	require.NoError(t, os.Rename(d.DataDir, d.DataDir+".aside"))

	// An orphan of the new store's shows when the reaper has been round.
	flags := d.Flags
	d.Flags = append(slices.Clone(flags), "--pool", "1")
	d.Resume(t)
	awaitPool(d.Client(t), poolCounts{Ready: 1, Target: 1})
	assert.Empty(t, listedIDs(d.Client(t), ""))
	d.Kill(t)
	require.Len(t, d.Containers(t), 2)
	d.Flags = flags
	d.Resume(t)
	d.AwaitSandboxes(t, container)
	d.Stop(t)

	require.NoError(t, os.RemoveAll(d.DataDir))
	require.NoError(t, os.Rename(d.DataDir+".aside", d.DataDir))
	d.Resume(t)
	assertUntouched(s)
}

func TestContainerEndedFromOutside(t *testing.T) {
	t.Parallel()
	const cause = "The sandbox's container was stopped or removed from outside."
	d := startWithoutCheckpoints(t)
	inParallel(t, d, "KilledWhileIdle", func(t *testing.T, s *harness.Session) {
		harness.Docker(t, "kill", plantState(s).Container())
		awaitLossNoticed(s)
		assertToldOnce(s, cause, saysVariablesLost)
	})
	inParallel(t, d, "KilledUnderACell", func(t *testing.T, s *harness.Session) {
		running, _ := plantState(s).Hold("", "", noTimeout)
		harness.Docker(t, "kill", s.Container())
		reply := running.Wait().Reply()
		assert.Equal(t, []string{"crashed", "lost"}, []string{reply.Status, reply.State}, reply.Text)
		assertTruthful(s, reply)
	})
	inParallel(t, d, "Removed", func(t *testing.T, s *harness.Session) {
		harness.Docker(t, "rm", "--force", plantState(s).Container())
		awaitLossNoticed(s)
		assertToldOnce(s, cause, saysVariablesLost)
	})
	t.Run("RemovedWithItsVolumes", func(t *testing.T) {
		t.Parallel()
		d := startWithoutCheckpoints(t)
		s := plantState(d.Session(t))
		container := s.Container()
		d.Stop(t) // or it would revive the container before the volumes go
		harness.Docker(t, "rm", "--force", container)
		harness.Docker(t, append([]string{"volume", "rm"}, d.Volumes(t)...)...)
		d.Resume(t)
		assertToldOnce(s, cause, saysAllLost)
		d.AwaitSandboxes(t, s.Container())
	})
}

func TestReplicas(t *testing.T) {
	t.Parallel()
	// With a short lease, one would take the other for dead whenever that stalled.
	a := harness.Start(t, "--redis-url", storetest.StartRedis(t).URL, "--reap-interval", "1s")
	b := a.Replica(t)
	assertOneSandboxForFirstCalls(t, a, b)
	b.Client(t).Thread("new").Delete()

	const id = "a/../b %"
	atOwner, atOther := plantState(a.Client(t).Thread(id)), b.Client(t).Thread(id)
	atOther.Upload("via b", "forwarded")
	assert.Equal(t, "forwarded", atOwner.Download("via b"))
	container := atOther.Container()
	stream := atOther.Stream(http.MethodPost, atOther.Path("/execute"), harness.JSON{"code": gatedCount, "idempotency_key": "k", "timeout": 3600})
	stream.ExpectText("stdout", "begun\n")

	a.Kill(t)
	rejoined := atOther.BeginRun(gatedCount, keyed("k"), noTimeout)
	atOther.Upload("go", "")
	assert.Equal(t, gatedCountText, rejoined.Wait().Reply().Text)
	assertUntouched(atOther)

	// A replica that stops in good order hands its sessions back.
	a.Resume(t)
	assert.Equal(t, "2", atOwner.Eval(countRuns))
	b.Stop(t)
	assert.Equal(t, "3", atOwner.Eval(countRuns))
	a.AwaitSandboxes(t, container)
}

func awaitReadiness(c harness.Client, status int) *harness.Response {
	c.T.Helper()
	var response *harness.Response
	harness.Eventually(c.T, "/readyz gives "+http.StatusText(status), func() bool {
		response = c.Get("/readyz")
		return response.Status == status
	})
	return response
}

func TestEngineOutage(t *testing.T) {
	t.Parallel()
	engine, env := harness.ForwardEngine(t)
	d := harness.StartWith(t, harness.Options{Env: []string{env}, Flags: []string{"--reap-interval", "1s"}})
	s, newcomer := plantState(d.Session(t)), d.Session(t)
	container := s.Container()
	running := s.BeginRun(gatedCount, keyed("k"), noTimeout)
	s.AwaitFile("begun")

	engine.Cut()
	for _, response := range []*harness.Response{
		running.Wait(), s.BeginRun("kept = 0").Wait(), newcomer.BeginRun("1").Wait(), s.BeginCommand("rm kept.txt").Wait(),
		s.Do(http.MethodDelete, s.Path(""), nil), s.Get("/readyz"),
	} {
		assert.Contains(t, response.Problem(http.StatusServiceUnavailable, "engine_unavailable"), "container engine")
	}
	s.Get("/healthz").Want(http.StatusOK)
	assert.Equal(t, []string{s.ID}, listedIDs(s.Client, ""))
	d.AwaitLog(t, "could not check for leftovers")
	harness.Docker(t, "exec", container, "touch", "go")

	// A daemon can start during the outage too.
	d.Stop(t)
	d.Resume(t)
	s.BeginRun("kept = 0").Wait().Problem(http.StatusServiceUnavailable, "engine_unavailable")
	mend := func() {
		engine.Mend()
		awaitReadiness(s.Client, http.StatusOK)
		s.AwaitStatus("idle") // a try at reaching the cell, begun in the outage, would fail the call behind it
	}
	mend()
	assert.Equal(t, gatedCountText, s.Run(gatedCount, keyed("k"), noTimeout).Text)
	assertUntouched(s)

	engine.Cut()
	s.BeginRun("kept = 0", keyed("lost")).Wait().Problem(http.StatusServiceUnavailable, "engine_unavailable")
	mend()
	assertUntouched(s)
	assert.Equal(t, "RETURN VALUE:\n1", newcomer.Run("1").Text)
	d.AwaitSandboxes(t, container, newcomer.Container())
}

func TestRedisOutage(t *testing.T) {
	t.Parallel()
	redis := storetest.StartRedis(t)
	d := harness.Start(t, append([]string{"--redis-url", redis.URL}, quickRecovery...)...)
	s, newcomer := plantState(d.Session(t), keyed("planted")), d.Session(t)
	container := s.Container()

	redis.Stop()
	for _, response := range []*harness.Response{
		s.BeginRun(countRuns, keyed("k")).Wait(), newcomer.BeginRun("1").Wait(), s.Get("/v1/sessions"),
		s.Do(http.MethodDelete, s.Path(""), nil), s.Get("/readyz"),
	} {
		assert.Contains(t, response.Problem(http.StatusServiceUnavailable, "store_unavailable"), "Redis")
	}
	s.Get("/healthz").Want(http.StatusOK)
	harness.Eventually(t, "the outage has outlasted the lease", func() bool { return strings.Count(d.Log(), "could not check for leftovers") > 4 })
	assert.Equal(t, []string{container}, d.Containers(t))

	redis.Start()
	awaitReadiness(s.Client, http.StatusOK)
	reply := s.Run(countRuns, keyed("k"))
	assert.Equal(t, []any{"RETURN VALUE:\n1", false}, []any{reply.Text, reply.Replayed})
	assertUntouched(s)
	assert.Equal(t, "RETURN VALUE:\n1", newcomer.Run("1").Text)
	d.AwaitSandboxes(t, container, newcomer.Container())
}
