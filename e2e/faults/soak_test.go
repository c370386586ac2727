package faults

import (
	"crypto/rand"
	"flag"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/e2e/internal/harness"
)

var (
	soakCells    = flag.Int("cells", 10_000, "how many cells the soak runs")
	soakSessions = flag.Int("sessions", 200, "over how many sessions")
)

const (
	// inFlight is how many calls the soak has under way at once.
	inFlight = 4
	// stretches divide the cells. The first warms up, and the second is the baseline.
	stretches    = 5
	samplesEach  = 5
	soakReplicas = 2
	countingCell = "n = globals().get('n', 0) + 1\n%s\nn"
)

// soak sends every session in turn a cell, through one replica and then the other.
type soak struct {
	*cluster
	sent int
}

// BenchmarkSoak fails unless each daemon's memory is flat. It is a benchmark so
// that only `make soak` runs it.
func BenchmarkSoak(b *testing.B) {
	require.GreaterOrEqual(b, *soakCells, stretches*samplesEach*inFlight, "-cells")
	require.GreaterOrEqual(b, *soakSessions, inFlight, "-sessions")
	s := &soak{cluster: startCluster(b, soakReplicas, harness.Options{Plain: true, Flags: []string{
		"--lease-ttl", "10s", "--reap-interval", "30s", "--max-sessions", strconv.Itoa(*soakSessions),
	}})}
	require.NoError(b, s.raw.ConfigSet(b.Context(), "appendfsync", "everysec").Err())
	atRest, _ := goroutines(b, s.replicas[0].Daemon)
	s.forEachSession(http.MethodPut, harness.JSON{}, http.StatusOK)

	began := time.Now()
	var footprints [stretches][soakReplicas]footprint
	for stretch := range footprints {
		footprints[stretch] = s.runStretch(stretch)
	}
	took := time.Since(began)
	for i := range soakReplicas {
		assert.Empty(b, footprints[stretches-1][i].growthSince(footprints[1][i]), "replica %d; .cache/soak has its heap profiles", i+1)
	}

	s.forEachSession(http.MethodDelete, nil, http.StatusNoContent)
	s.replicas[0].AwaitSandboxes(b)
	for _, r := range s.replicas {
		awaitGoroutines(b, r.Daemon, atRest)
	}
	assert.Empty(b, filesUnder(b, s.checkpoints))
	report(b, "soak", s.figures(footprints, took))
}

func (s *soak) session(replica, number int) *harness.Session {
	return s.thread(replica%soakReplicas, strconv.Itoa(number))
}

func (s *soak) forEachSession(method string, body any, want int) {
	for first := 0; first < *soakSessions; first += inFlight {
		var calls []*harness.Call
		for number := first; number < min(first+inFlight, *soakSessions); number++ {
			session := s.session(number, number)
			calls = append(calls, session.Begin(method, session.Path(""), body))
		}
		for _, call := range calls {
			call.Wait().Want(want)
		}
	}
}

func (s *soak) runStretch(stretch int) (floors [soakReplicas]footprint) {
	var samples [soakReplicas][]footprint
	for sample := range samplesEach {
		for until := *soakCells * (stretch*samplesEach + sample + 1) / (stretches * samplesEach); s.sent < until; {
			s.runCells(min(inFlight, until-s.sent))
		}
		for i, r := range s.replicas {
			samples[i] = append(samples[i], footprintOf(s.t, r.Daemon))
		}
	}
	for i := range floors {
		floors[i] = floorOf(samples[i])
		s.keepHeapProfile(i, stretch)
	}
	return floors
}

func (s *soak) keepHeapProfile(replica, stretch int) {
	dir := filepath.Join(harness.Root(s.t), ".cache", "soak")
	require.NoError(s.t, os.MkdirAll(dir, 0o700))
	profile := s.replicas[replica].Client(s.t).Get("/debug/heap").Want(http.StatusOK).Body
	require.NoError(s.t, os.WriteFile(filepath.Join(dir, fmt.Sprintf("replica%d-fifth%d.pprof", replica+1, stretch+1)), profile, 0o600))
}

// runCells checks each count, so a cell that was lost or repeated fails the soak.
func (s *soak) runCells(count int) {
	var checks []func()
	for ; count > 0; count-- {
		number, round := s.sent%*soakSessions, s.sent / *soakSessions
		work, fields, status := variedCell(s.sent + round)
		s.sent++
		call := s.session(number+round/2, number).BeginRun(fmt.Sprintf(countingCell, work), fields)
		checks = append(checks, func() {
			reply := call.Wait().Reply()
			require.Equal(s.t, []string{status, "kept"}, []string{reply.Status, reply.State}, reply.Text)
			require.Equal(s.t, strconv.Itoa(round+1), reply.Result+reply.Error.Value)
		})
	}
	for _, check := range checks {
		check()
	}
}

// variedCell gives each hundred cells the same mix.
func variedCell(i int) (work string, fields harness.JSON, status string) {
	fields, status = keyed(rand.Text()), "ok"
	switch {
	case i%100 == 0:
		fields["checkpoint"] = true
	case i%10 == 1: // in each stretch for every session, whose buffers grow at the first
		work = "print('long line ' * 10_000)"
	case i%10 == 2:
		work, status = "raise ValueError(n)", "error"
	case i%10 == 3:
		work = "open('notes.txt', 'a').write(str(n))"
	case i%10 == 4:
		work = "display({'text/html': '<b>bold</b>' * 100}, raw=True)"
	case i%2 == 1:
		work, fields = "print(n)", nil
	}
	return work, fields, status
}

func (s *soak) figures(footprints [stretches][soakReplicas]footprint, took time.Duration) string {
	var text strings.Builder
	fmt.Fprintf(&text, "%d cells over %d sessions took %.0f s.\n\n", s.sent, *soakSessions, took.Seconds())
	text.WriteString("| Cells | Heap, MiB | Resident, MiB | Goroutines |\n|---|--:|--:|--:|\n")
	for i, of := range footprints {
		fmt.Fprintf(&text, "| %d to %d | %.1f and %.1f | %.1f and %.1f | %.0f and %.0f |\n", i*s.sent/stretches+1, (i+1)*s.sent/stretches,
			of[0].heap/(1<<20), of[1].heap/(1<<20), of[0].resident/(1<<20), of[1].resident/(1<<20), of[0].goroutines, of[1].goroutines)
	}
	return text.String()
}
