package faults

import (
	"io/fs"
	"math"
	"net/http"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/e2e/internal/harness"
)

// goroutines counts a daemon's, apart from those that only keep an HTTP connection open.
func goroutines(t testing.TB, d *harness.Daemon) (count int, stacks string) {
	t.Helper()
	stacks = string(d.Client(t).Get("/debug/goroutines").Want(http.StatusOK).Body)
	_, groups, _ := strings.Cut(stacks, "\n")
	for group := range strings.SplitSeq(strings.TrimSpace(groups), "\n\n") {
		size, _, _ := strings.Cut(group, " ")
		n, err := strconv.Atoi(size)
		require.NoError(t, err, group)
		if !strings.Contains(group, "\tnet/http.") || strings.Contains(group, "/kernelboxd/internal/") {
			count += n
		}
	}
	return count, stacks
}

func (c *cluster) awaitFullPools() {
	c.t.Helper()
	for _, r := range c.replicas {
		harness.Eventually(c.t, "a replica has its spare and no session", func() bool {
			pool := harness.Decode[struct{ Ready, Active int }](r.Client(c.t).Get("/v1/pool"))
			return pool.Ready == 1 && pool.Active == 0
		})
	}
}

// goroutinesAtRest is what a new replica needs for itself and its one spare.
func (c *cluster) goroutinesAtRest() int {
	c.t.Helper()
	c.awaitFullPools()
	fewest := math.MaxInt
	for _, r := range c.replicas {
		count, _ := goroutines(c.t, r.Daemon)
		fewest = min(fewest, count)
	}
	return fewest
}

// assertNothingIsLeft deletes the sessions, and waits until the replicas have cleared up by themselves.
func (s *storm) assertNothingIsLeft(goroutinesAtRest int) {
	t, first := s.t, s.replicas[0]
	for _, c := range s.counters {
		session := first.Client(t).Thread(c.thread)
		harness.Eventually(t, c.thread+" is deleted", func() bool {
			return session.Do(http.MethodDelete, session.Path(""), nil).Status == http.StatusNoContent
		})
	}
	s.awaitFullPools()
	harness.Eventually(t, "only the spares are left", func() bool {
		const volumesEach = 4
		return len(first.Containers(t)) == len(s.replicas) && len(first.Volumes(t)) == volumesEach*len(s.replicas)
	})
	for _, r := range s.replicas {
		awaitGoroutines(t, r.Daemon, goroutinesAtRest)
	}
	assert.Empty(t, filesUnder(t, s.checkpoints))
}

func awaitGoroutines(t testing.TB, d *harness.Daemon, most int) {
	t.Helper()
	count, stacks := math.MaxInt, ""
	defer func() {
		if count > most {
			t.Logf("%d goroutines, where %d were at rest:\n%s", count, most, stacks)
		}
	}()
	harness.Eventually(t, "no goroutine is left over", func() bool {
		count, stacks = goroutines(t, d)
		return count <= most
	})
}

// filesUnder gives the size of each file.
func filesUnder(t testing.TB, dir string) map[string]int64 {
	t.Helper()
	files := map[string]int64{}
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return nil //nolint:nilerr // it was removed meanwhile
		}
		if info, err := entry.Info(); err == nil {
			files[path] = info.Size()
		}
		return nil
	}))
	return files
}
