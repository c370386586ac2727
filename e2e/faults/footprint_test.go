package faults

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/e2e/internal/harness"
)

// What may be added to a footprint that is still called flat.
const (
	heapSlack      = 2 << 20
	residentSlack  = 16 << 20
	goroutineSlack = 30
)

// footprint is what a daemon holds. Its heap is what a collection finds alive, stacks included.
type footprint struct{ heap, resident, goroutines float64 }

func footprintOf(t testing.TB, d *harness.Daemon) footprint {
	t.Helper()
	client := d.Client(t)
	metric := func(name string) float64 {
		return numberAfter(t, string(client.Get("/metrics").Want(http.StatusOK).Body), "\n"+name+" ")
	}
	f := footprint{resident: metric("process_resident_memory_bytes"), goroutines: metric("go_goroutines")}
	for range 2 { // the second collection empties the pools of buffers
		client.Get("/debug/heap").Want(http.StatusOK)
	}
	f.heap = metric("go_memstats_next_gc_bytes") / 2 // the collector aims at twice what is alive
	return f
}

func numberAfter(t testing.TB, text, label string) (number float64) {
	t.Helper()
	_, rest, _ := strings.Cut(text, label)
	_, err := fmt.Sscanf(rest, "%g", &number)
	require.NoError(t, err, label)
	return number
}

// floorOf leaves out what calls in flight hold. A leak raises the floor too.
func floorOf(samples []footprint) footprint {
	floor := samples[0]
	for _, f := range samples {
		floor = footprint{min(floor.heap, f.heap), min(floor.resident, f.resident), min(floor.goroutines, f.goroutines)}
	}
	return floor
}

// growthSince is empty if the footprint is flat.
func (f footprint) growthSince(earlier footprint) (growth []string) {
	check := func(what string, from, to, slack float64) {
		if to > from+slack {
			growth = append(growth, fmt.Sprintf("%s grew from %.0f to %.0f", what, from, to))
		}
	}
	check("heap", earlier.heap, f.heap, heapSlack)
	check("resident set", earlier.resident, f.resident, residentSlack)
	check("goroutines", earlier.goroutines, f.goroutines, goroutineSlack)
	return growth
}

func TestTheSoakTellsALeakFromASpike(t *testing.T) {
	t.Parallel()
	const cellsBetween = 6000
	base := footprint{heap: 20 << 20, resident: 60 << 20, goroutines: 1500}
	spike := footprint{2 * base.heap, 2 * base.resident, 2 * base.goroutines}
	assert.Empty(t, floorOf([]footprint{spike, base, spike}).growthSince(base))
	leak := footprint{base.heap + 400*cellsBetween, base.resident + 3000*cellsBetween, base.goroutines + cellsBetween/100}
	assert.Len(t, floorOf([]footprint{leak, spike, leak}).growthSince(base), 3)
}
