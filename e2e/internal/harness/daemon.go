package harness

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/internal/store/storetest"
)

// Options say how a daemon differs from the default one, apart from having no pool.
type Options struct {
	Flags  []string
	Env    []string // NAME=value, added to the test's own
	Config string   // the YAML of --config
	Plain  bool     // without the race detector, which multiplies memory
}

// Daemon is a `kernelboxd serve` with its own deployment, key and data directory.
type Daemon struct {
	Options    // read again by each [Daemon.Resume]
	Deployment string
	Key        string // the operator's
	DataDir    string

	dir     string
	process atomic.Pointer[process] // the latest, running or not
}

// Start runs a daemon with these flags of serve.
func Start(t testing.TB, flags ...string) *Daemon {
	t.Helper()
	return StartWith(t, Options{Flags: flags})
}

// StartWith runs a daemon until the test ends, and then removes its containers
// and volumes. A race report, a panic or an unclean exit fails the test.
func StartWith(t testing.TB, options Options) *Daemon {
	t.Helper()
	deployment := newDeployment()
	t.Cleanup(func() { require.NoError(t, sweep(deployment)) })
	d, err := newDaemon(options, t.TempDir(), deployment)
	require.NoError(t, err)
	return d.runDuring(t)
}

// Replica runs a second daemon with the same options, deployment and key, and
// its own data directory. With --redis-url the two share their sessions.
func (d *Daemon) Replica(t testing.TB) *Daemon {
	t.Helper()
	return d.ReplicaWith(t, d.Options)
}

// ReplicaWith is [Daemon.Replica] with other options.
func (d *Daemon) ReplicaWith(t testing.TB, options Options) *Daemon {
	t.Helper()
	replica, err := newDaemon(options, t.TempDir(), d.Deployment)
	require.NoError(t, err)
	replica.Key = d.Key
	return replica.runDuring(t)
}

// OnEachStore runs the test twice in parallel: on a daemon with the embedded
// store, and on one with a Redis of its own.
func OnEachStore(t *testing.T, options Options, test func(t *testing.T, d *Daemon)) {
	t.Helper()
	t.Run("Embedded", func(t *testing.T) {
		t.Parallel()
		test(t, StartWith(t, options))
	})
	t.Run("Redis", func(t *testing.T) {
		t.Parallel()
		withRedis := options
		withRedis.Flags = slices.Concat(options.Flags, []string{"--redis-url", storetest.StartRedis(t).URL})
		test(t, StartWith(t, withRedis))
	})
}

func newDeployment() string { return "e2e-" + strings.ToLower(rand.Text()[:10]) }

func newDaemon(options Options, dir, deployment string) (*Daemon, error) {
	_, err := image()
	options.Flags, options.Env = slices.Clone(options.Flags), slices.Clone(options.Env)
	return &Daemon{Options: options, Deployment: deployment, Key: rand.Text(), DataDir: filepath.Join(dir, "data"), dir: dir}, err
}

func (d *Daemon) runDuring(t testing.TB) *Daemon {
	t.Helper()
	t.Cleanup(func() {
		err := d.close()
		if t.Failed() {
			t.Logf("the end of the daemon's log:\n%s", tail(d.Log(), *logBytes))
		}
		require.NoError(t, err)
	})
	d.Resume(t)
	return d
}

// URL is where the daemon listens. It changes with [Daemon.Resume], unless --listen is given.
func (d *Daemon) URL() string { return d.process.Load().url }

// PID is the daemon's process id.
func (d *Daemon) PID() int { return d.process.Load().cmd.Process.Pid }

// Resume starts a daemon that was stopped or killed again, with its data.
func (d *Daemon) Resume(t testing.TB) {
	t.Helper()
	require.NoError(t, d.launch())
}

// Signal sends a signal, and does not wait.
func (d *Daemon) Signal(t testing.TB, signal os.Signal) {
	t.Helper()
	require.NoError(t, d.process.Load().cmd.Process.Signal(signal))
}

// Stop sends SIGTERM and waits for a clean exit.
func (d *Daemon) Stop(t testing.TB) {
	t.Helper()
	d.Signal(t, syscall.SIGTERM)
	d.AwaitExit(t)
}

// AwaitExit waits for a clean exit.
func (d *Daemon) AwaitExit(t testing.TB) {
	t.Helper()
	require.NoError(t, d.process.Load().await())
}

// Kill is kill -9.
func (d *Daemon) Kill(t testing.TB) {
	t.Helper()
	d.Signal(t, os.Kill)
	require.ErrorContains(t, d.process.Load().await(), "killed")
}

// Reload replaces the configuration file, sends SIGHUP, and waits until the
// daemon has taken it or refused it.
func (d *Daemon) Reload(t testing.TB, config string) {
	t.Helper()
	before := strings.Count(d.Log(), "reloaded")
	d.Config = config
	require.NoError(t, d.writeConfig())
	d.Signal(t, syscall.SIGHUP)
	Eventually(t, "the daemon has read its file", func() bool { return strings.Count(d.Log(), "reloaded") > before })
}

func (d *Daemon) configPath() string { return filepath.Join(d.dir, "config.yaml") }

func (d *Daemon) writeConfig() error { return os.WriteFile(d.configPath(), []byte(d.Config), 0o600) }

func (d *Daemon) close() error {
	p := d.process.Load()
	if p == nil || p.awaited.Load() {
		return d.checkLog()
	}
	_ = p.cmd.Process.Signal(syscall.SIGCONT) // await reports one that has ended
	_ = p.cmd.Process.Signal(syscall.SIGTERM)
	return errors.Join(p.await(), d.checkLog())
}
