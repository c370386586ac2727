package faults

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/e2e/internal/harness"
	"github.com/kernelboxd/kernelboxd/internal/store"
	"github.com/kernelboxd/kernelboxd/internal/store/storetest"
)

func TestRedisWithTLSAndAPassword(t *testing.T) {
	t.Parallel()
	addr, authority := storetest.StartRedisWithTLS(t, "--requirepass", "hush/hush")
	bundle := filepath.Join(t.TempDir(), "ca.pem")
	require.NoError(t, os.WriteFile(bundle, authority, 0o600))
	options := func(password string) harness.Options {
		return harness.Options{
			Flags: []string{steadyLeases, "--image", harness.Image(t), "--ca-bundle", bundle},
			Env:   []string{"KERNELBOX_REDIS_URL=rediss://:" + password + "@" + addr},
		}
	}
	d := harness.StartWith(t, options("hush%2Fhush"))
	d.Client(t).Thread("t").OK("x = 1")
	d.Stop(t)
	d.Resume(t)
	assert.Equal(t, "1", d.Client(t).Thread("t").Eval("x"))
	assert.NoFileExists(t, filepath.Join(d.DataDir, d.Deployment+".db"))

	report, err := doctor(t, d, "--redis-url", "rediss://:hush@"+addr, "--ca-bundle", bundle)
	require.Error(t, err)
	assert.Contains(t, report, "WRONGPASS")
	assert.NotContains(t, report+d.Log(), "hush")
}

// doctor checks the daemon's deployment.
func doctor(t *testing.T, d *harness.Daemon, flags ...string) (string, error) {
	t.Helper()
	args := []string{"doctor", "--deployment", d.Deployment, "--data-dir", d.DataDir, "--image", harness.Image(t)}
	report, err := d.CLI(t, append(args, flags...)...).CombinedOutput()
	return string(report), err
}

func TestAnEmptiedRedis(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1, harness.Options{Flags: []string{onlyWhenAsked}})
	d, live := c.replicas[0].Daemon, c.thread(0, "live")
	live.OK("x = 1", harness.JSON{"checkpoint": true})
	ofLive := filesUnder(t, c.checkpoints)
	live.Post("/fork", harness.JSON{"to": "asleep", "checkpoint": c.awaitRecord("live", "exists", func(store.Record) bool { return true }).Saved.Head})
	require.Greater(t, len(filesUnder(t, c.checkpoints)), len(ofLive))

	require.NoError(t, c.raw.FlushAll(t.Context()).Err())
	c.awaitRecord("live", "is written again unasked", func(record store.Record) bool { return record.Saved.Head != "" })
	assert.Equal(t, "RETURN VALUE:\n1", live.OK("x").Text)
	live.Get("/v1/sessions/asleep").Want(http.StatusNotFound)

	settings := []string{"--redis-url", c.redis.URL, "--checkpoint-store", c.checkpoints}
	report, _ := doctor(t, d, settings...) // other checks depend on the machine
	assert.Regexp(t, `warn +checkpoints +stray sessions.*: 1\n`, report)
	require.Greater(t, len(filesUnder(t, c.checkpoints)), len(ofLive))
	report, _ = doctor(t, d, append(settings, "--remove-strays")...)
	assert.Contains(t, report, "stray sessions removed: 1\n")
	assert.Equal(t, ofLive, filesUnder(t, c.checkpoints))
	assert.Equal(t, "RETURN VALUE:\n1", live.OK("x").Text)
}

func TestATTLEndsAHibernatedSessionUnasked(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1, harness.Options{Flags: []string{steadyLeases, onlyWhenAsked}})
	s := c.thread(0, "t")
	s.OK("x = 1", harness.JSON{"session": harness.JSON{"ttl": 3600}})
	s.Post("/hibernate", nil).Want(http.StatusOK)
	require.NotEmpty(t, filesUnder(t, c.checkpoints))
	c.replicas[0].Stop(t)

	record := c.awaitRecord("t", "is hibernated", func(record store.Record) bool { return record.Hibernated })
	record.ExpiresAt = time.Now() // the hour passes
	lease, err := c.store.Acquire(t.Context(), record.Key, store.Replica{ID: "clock"})
	require.NoError(t, err)
	require.NoError(t, c.store.Save(t.Context(), lease, store.Update{Record: record}))

	c.replicas[0].Resume(t)
	harness.Eventually(t, "the checkpoints are gone", func() bool { return len(filesUnder(t, c.checkpoints)) == 0 })
	assert.Equal(t, "expired", s.Info().Status)
}

func TestABackupRestores(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1, harness.Options{Flags: []string{onlyWhenAsked}})
	d, s := c.replicas[0].Daemon, c.thread(0, "t")
	s.OK("x = 'backed up'")
	s.Post("/checkpoints", nil).Want(http.StatusOK)
	snapshot, checkpoints := t.TempDir(), t.TempDir()
	out, err := exec.CommandContext(t.Context(), "redis-cli", "-u", c.redis.URL, "--rdb", filepath.Join(snapshot, "dump.rdb")).CombinedOutput()
	require.NoError(t, err, "%s", out)
	require.NoError(t, os.CopyFS(checkpoints, os.DirFS(c.checkpoints)))
	s.Delete()
	d.Stop(t)

	d.Flags = append(d.Flags, "--redis-url", storetest.StartRedis(t, "--dir", snapshot).URL, "--checkpoint-store", checkpoints)
	d.Resume(t)
	reply := insist(s, "x", "k")
	assert.Equal(t, []string{"restored", "'backed up'"}, []string{reply.State, reply.Result})
	assert.Contains(t, reply.Text, "NOTICE: ")
	d.Stop(t) // before its Redis does
}
