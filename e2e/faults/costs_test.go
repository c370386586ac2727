package faults

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/e2e/internal/harness"
)

// ledger tells what Redis has spent since it was last asked.
type ledger struct {
	*cluster
	bytes, calls, microseconds float64
}

func (l *ledger) row(what string, count int) string {
	info := l.raw.Info(l.t.Context(), "commandstats").Val()
	before := *l
	l.calls = numberAfter(l.t, info, "cmdstat_evalsha:calls=")
	l.microseconds = numberAfter(l.t, info, fmt.Sprintf("cmdstat_evalsha:calls=%.0f,usec=", l.calls))
	l.bytes = 0
	for _, key := range l.raw.Keys(l.t.Context(), "*").Val() {
		l.bytes += float64(l.raw.MemoryUsage(l.t.Context(), key, 0).Val())
	}
	n := float64(count)
	return fmt.Sprintf("| %s | %.0f | %.1f | %.0f |\n", what, (l.bytes-before.bytes)/n, (l.calls-before.calls)/n, (l.microseconds-before.microseconds)/n)
}

// BenchmarkRedisCosts measures what docs/operations.md reckons with.
func BenchmarkRedisCosts(b *testing.B) {
	const (
		sessions, cellsEach, forks = 10, 20, 1000
		typicalCell                = "# %0300d\nprint('x' * 1000)"
	)
	c := startCluster(b, 1, harness.Options{Plain: true, Flags: []string{steadyLeases, "--reap-interval", "1h", onlyWhenAsked}})
	l := &ledger{cluster: c}
	table := "| Each | Bytes added | Calls | Redis time, µs |\n|---|--:|--:|--:|\n"
	measure := func(what string, count int, work func(s *harness.Session, i int)) {
		for i := range count {
			work(c.thread(0, fmt.Sprintf("%036d", i%sessions)), i)
			if i%sessions == sessions-1 && count < forks {
				time.Sleep(time.Second) // as a model would pause, so that no two calls share a delayed write
			}
		}
		table += l.row(what, count)
	}
	l.row("", 1)
	measure("New session", sessions, func(s *harness.Session, _ int) { s.Put(nil).Want(http.StatusOK) })
	measure("Cell with a key", sessions*cellsEach, func(s *harness.Session, i int) { s.OK(fmt.Sprintf(typicalCell, i), keyed(rand.Text())) })
	measure("Cell with no key", sessions*cellsEach, func(s *harness.Session, i int) { s.OK(fmt.Sprintf(typicalCell, i)) })
	measure("Checkpoint", sessions, func(s *harness.Session, _ int) { s.Post("/checkpoints", nil).Want(http.StatusOK) })
	measure("Hibernation", sessions, func(s *harness.Session, _ int) { s.Post("/hibernate", nil).Want(http.StatusOK) })
	var stored int64
	files := filesUnder(b, c.checkpoints)
	for _, size := range files {
		stored += size
	}
	measure("Fork: a hibernated thread with no history", forks, func(s *harness.Session, i int) {
		require.Less(b, s.Post("/fork", harness.JSON{"to": fmt.Sprintf("%036d", sessions+i)}).Status, http.StatusBadRequest)
	})
	report(b, "costs", table+fmt.Sprintf("\nA session with no data hibernated to %d objects of %d bytes in all.\n", len(files)/sessions, stored/sessions))
}
