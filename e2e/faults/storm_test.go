package faults

import (
	"context"
	"flag"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/e2e/internal/harness"
)

var (
	seeds  = flag.String("seeds", "2", "the storms to run, apart by commas")
	rounds = flag.Int("rounds", 1, "how often a storm has each fault")
)

// storm is clients that count while faults strike. The seed fixes the faults,
// their order and the clients' work. The timing is the machine's.
type storm struct {
	*cluster
	random   *rand.Rand
	witness  *witness
	counters []*counter
}

func TestStorm(t *testing.T) {
	t.Parallel()
	for text := range strings.SplitSeq(*seeds, ",") {
		seed, err := strconv.ParseUint(text, 10, 64)
		require.NoError(t, err)
		t.Run("Seed"+text, func(t *testing.T) {
			t.Parallel()
			t.Logf("to run it again: scripts/with-env.sh go test ./e2e/faults -v -run TestStorm -seeds %d -rounds %d", seed, *rounds)
			runStorm(t, seed)
		})
	}
}

func runStorm(t *testing.T, seed uint64) {
	s := &storm{random: rand.New(rand.NewPCG(seed, 0)), witness: startWitness(t)}
	s.cluster = startCluster(t, 3, harness.Options{Flags: []string{
		"--allow-private-host", s.witness.address, "--pool", "1", "--checkpoint-delay", "200ms", "--drain-timeout", "1s",
	}})
	atRest := s.goroutinesAtRest()

	ctx, giveUp := context.WithCancel(t.Context())
	stop := make(chan struct{})
	var clients sync.WaitGroup
	defer clients.Wait()
	defer giveUp()
	for i, thread := range []string{"a", "b", "c", "d"} {
		c := &counter{thread: thread, spared: i < 2, random: rand.New(rand.NewPCG(seed, uint64(i+1))), replicas: s.replicas, witness: s.witness}
		s.counters = append(s.counters, c)
		clients.Go(func() { c.run(ctx, stop) })
	}
	for range *rounds {
		for _, i := range s.random.Perm(len(faults)) {
			s.inflict(faults[i])
		}
	}
	close(stop)
	defer time.AfterFunc(harness.Patience, giveUp).Stop()
	clients.Wait()

	s.audit()
	s.assertNothingIsLeft(atRest)
}

// inflict strikes while a cell is running, and sees what became of that cell.
// The other clients are wherever they happen to be. A second fault often hits the recovery.
func (s *storm) inflict(f fault) {
	victims := slices.DeleteFunc(slices.Clone(s.counters), func(c *counter) bool { return c.spared && f.harmsSandbox })
	victim := victims[s.random.IntN(len(victims))]
	at := target{thread: victim.thread, heads: s.random.IntN(2) == 0, spell: time.Duration(s.random.IntN(4000)) * time.Millisecond}
	mendFirst := s.random.IntN(2) == 0
	aftershock, lull := faults[s.random.IntN(len(faults))], time.Duration(s.random.IntN(1000))*time.Millisecond

	s.witness.holdNext(at.thread)
	s.await(victim, "has a cell running", func(history) bool { return s.witness.heldKey() != "" })
	key := s.witness.heldKey()
	isHeld := func(c call) bool { return c.key == key }
	at.owner, at.container = s.owner(at.thread), s.container(at.thread)
	s.t.Logf("%s: %s, under the cell %s", time.Now().Format("15:04:05.000"), f.name, key)

	mend := f.strike(s.cluster, at)
	if mendFirst {
		mend()
		s.witness.release()
	} else {
		s.witness.release()
		time.Sleep(at.spell / 4) // the others move on, and leave what is broken behind
		mend()
	}
	if !aftershock.harmsSandbox {
		time.Sleep(lull)
		at.owner = s.owner(at.thread)
		s.t.Logf("%s: then %s", time.Now().Format("15:04:05.000"), aftershock.name)
		aftershock.strike(s.cluster, at)()
	}
	h := s.await(victim, "has the reply to "+key, func(h history) bool { return slices.ContainsFunc(h.calls, isHeld) })
	held := h.calls[slices.IndexFunc(h.calls, isHeld)]
	if f.harmsSandbox {
		assert.Contains(s.t, []string{"crashed", "aborted"}, held.Status, "%s: %s", f.name, held.Text)
	} else {
		assert.Equal(s.t, "ok", held.Status, "%s: %s", f.name, held.Text)
	}
}

func (s *storm) await(c *counter, what string, condition func(history) bool) (h history) {
	s.t.Helper()
	harness.Eventually(s.t, c.thread+" "+what, func() bool {
		var err error
		h, err = c.history()
		require.NoError(s.t, err)
		return condition(h)
	})
	return h
}

func (s *storm) audit() {
	runs := s.witness.runsByKey()
	outcomes := map[string]int{}
	for _, c := range s.counters {
		h, err := c.history()
		require.NoError(s.t, err)
		for _, violation := range h.violations(runs) {
			s.t.Error(violation)
		}
		for _, c := range h.calls {
			outcomes[c.Status]++
			if c.tellsOfLoss() {
				outcomes["notices"]++
			}
		}
		outcomes["retries"] += c.retries
	}
	s.t.Logf("%d increments ran: %v", len(runs), outcomes)
	assert.Positive(s.t, outcomes["notices"])
	assert.Positive(s.t, outcomes["retries"])
}
