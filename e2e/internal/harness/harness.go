// Package harness runs `kernelboxd serve` for black-box tests, and calls it over HTTP.
//
// Helpers fail their test when they cannot do their job, so call them from the
// test's own goroutine. Those named Begin return at once, for calls that must overlap.
package harness

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Patience bounds every wait. It is for an overloaded machine, and measures nothing.
const Patience = 5 * time.Minute

// parallelism is above the number of cores, since most tests wait.
const parallelism = "8"

var logBytes = flag.Int("log-bytes", 4<<10, "how much of each daemon's log a failed test shows")

var (
	scratch string // holds the binaries and the shared daemon's files
	shared  *Daemon
)

// Main runs the tests, and removes what they share.
func Main(m *testing.M) int {
	flag.Parse()
	err := defaultFlag("test.parallel", parallelism)
	if err == nil {
		scratch, err = os.MkdirTemp("", "kernelboxd-e2e-")
	}
	code := 1
	if err == nil {
		code = m.Run()
		if shared != nil {
			err = errors.Join(shared.close(), sweep(shared.Deployment))
		}
		err = errors.Join(err, os.RemoveAll(scratch))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "FAIL:", err)
		return 1
	}
	return code
}

func defaultFlag(name, value string) error {
	given := false
	flag.Visit(func(f *flag.Flag) { given = given || f.Name == name })
	if given {
		return nil
	}
	return flag.Set(name, value)
}

// Shared returns the one daemon that has the default settings and no pool. Tests
// leave its process alone, and touch only their own sessions.
func Shared(t testing.TB) *Daemon {
	t.Helper()
	require.NoError(t, startShared())
	t.Cleanup(func() { require.NoError(t, shared.checkLog()) })
	return shared
}

var startShared = sync.OnceValue(func() (err error) {
	dir, err := os.MkdirTemp(scratch, "shared-")
	if err != nil {
		return err
	}
	if shared, err = newDaemon(Options{}, dir, newDeployment()); err != nil {
		return err
	}
	return shared.launch()
})

// Eventually waits until the condition holds. It runs it on the test's goroutine.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	giveUp := time.Now().Add(Patience)
	for delay := 10 * time.Millisecond; !condition(); delay = min(2*delay, 400*time.Millisecond) {
		require.True(t, time.Now().Before(giveUp), "gave up waiting until %s", what)
		time.Sleep(delay)
	}
}
