package faults

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kernelboxd/kernelboxd/e2e/internal/harness"
)

// history is what one thread's only client was told, in order.
type history struct {
	spared bool // its sandbox was never harmed, so it has no excuse for a loss
	calls  []call
}

// call is an increment, or the repeat of one. If it is ok, it prints the keys that the counter holds.
type call struct {
	key string
	harness.Reply
}

func (c *call) tellsOfLoss() bool { return c.State != "kept" && strings.HasPrefix(c.Text, "NOTICE: ") }

// audit follows one history.
type audit struct {
	runs       map[string]int // by key, as the witness saw them
	first      map[string]call
	expected   []string // the counter as it was last shown
	told       bool     // of a loss that has yet to show
	violations []string
}

// violations lists the promises that a history breaks.
func (h history) violations(runs map[string]int) []string {
	a := audit{runs: runs, first: map[string]call{}}
	for _, c := range h.calls {
		if h.spared && c.State != "kept" {
			a.report(c, "lost state for no reason")
		}
		if first, repeat := a.first[c.key]; repeat {
			a.checkRepeat(first, c)
		} else {
			a.first[c.key] = c
			a.checkIncrement(c)
		}
	}
	return a.violations
}

func (a *audit) report(c call, problem string, args ...any) {
	a.violations = append(a.violations, fmt.Sprintf("%s %s; its reply was %s and %s: %.400q", c.key, fmt.Sprintf(problem, args...), c.Status, c.State, c.Text))
}

// checkRepeat allows another text: a reply that died unsaved with its daemon is made again from what the sandbox knows.
func (a *audit) checkRepeat(first, c call) {
	if !c.Replayed || c.ExecutionID != first.ExecutionID {
		a.report(c, "was not replayed")
	}
	a.told = a.told || c.tellsOfLoss() && c.Text != first.Text
}

func (a *audit) checkIncrement(c call) {
	if a.runs[c.key] > 1 {
		a.report(c, "ran %d times", a.runs[c.key])
	}
	a.told = a.told || c.tellsOfLoss()
	if c.Status != "ok" {
		if c.Status != "crashed" && c.Status != "aborted" {
			a.report(c, "failed")
		}
		return
	}
	counted := strings.Fields(c.Stdout)
	if a.runs[c.key] == 0 || len(counted) == 0 || counted[len(counted)-1] != c.key {
		a.report(c, "was acknowledged and not counted")
	}
	if len(slices.Compact(slices.Sorted(slices.Values(counted)))) < len(counted) {
		a.report(c, "shows an increment twice")
	}
	missing := slices.DeleteFunc(a.expected, func(key string) bool { return slices.Contains(counted, key) })
	if len(missing) > 0 && !a.told {
		a.report(c, "lacks %v without a notice", missing)
	}
	// A kernel can die between a cell's end and its reply, whose notice is then about that cell too.
	a.expected, a.told = counted, c.tellsOfLoss() && len(missing) == 0
}

func TestTheAuditCatchesForgedHistories(t *testing.T) {
	t.Parallel()
	reply := func(key, status, state, text string) call {
		return call{key, harness.Reply{Status: status, State: state, Text: text, ExecutionID: key}}
	}
	ok := func(key, counted string) call {
		c := reply(key, "ok", "kept", counted)
		c.Stdout = counted
		return c
	}
	told := func(c call) call {
		c.State, c.Text = "restored", "NOTICE: gone\n\n"+c.Text
		return c
	}
	replayed := func(c call) call {
		c.Replayed = true
		return c
	}
	a, b := ok("a", "a"), ok("b", "a b")
	for name, forged := range map[string]struct {
		calls  []call
		spared bool
		runsOf map[string]int // others ran once
		want   string
	}{
		"Plain":               {calls: []call{a, b, replayed(a)}, spared: true},
		"UnknownOutcome":      {calls: []call{a, reply("b", "aborted", "kept", ""), ok("c", "a b c")}, spared: true},
		"LossWithANotice":     {calls: []call{a, b, told(ok("c", "a c")), ok("d", "a c d")}},
		"LossToldByACrash":    {calls: []call{a, told(reply("b", "crashed", "", "")), ok("c", "c")}},
		"DoubleRunRolledBack": {calls: []call{a, told(b)}, runsOf: map[string]int{"b": 2}, want: "b ran 2 times"},
		"DoubleCount":         {calls: []call{a, ok("b", "a a b")}, want: "b shows an increment twice"},
		"RepeatRunAnew":       {calls: []call{a, a}, want: "a was not replayed"},
		"SilentLoss":          {calls: []call{a, b, ok("c", "a c")}, want: "c lacks [b] without a notice"},
		"StateWithNoNotice":   {calls: []call{a, reply("b", "crashed", "lost", ""), ok("c", "c")}, want: "c lacks [a] without"},
		"NoticeUsedTwice":     {calls: []call{a, told(ok("b", "b")), ok("c", "c")}, want: "c lacks [b] without"},
		"OldNoticeReplayed":   {calls: []call{told(a), b, replayed(told(a)), ok("c", "c")}, want: "c lacks [a b] without"},
		"AcknowledgedNotRun":  {calls: []call{a}, runsOf: map[string]int{"a": 0}, want: "a was acknowledged and not counted"},
		"AnothersReply":       {calls: []call{a, ok("b", "a")}, want: "b was acknowledged and not counted"},
		"NeedlessLoss":        {calls: []call{a, told(ok("b", "b"))}, spared: true, want: "b lost state for no reason"},
		"CellFailed":          {calls: []call{reply("a", "error", "kept", "")}, want: "a failed"},
	} {
		runs := map[string]int{"a": 1, "b": 1, "c": 1, "d": 1}
		maps.Copy(runs, forged.runsOf)
		got := history{spared: forged.spared, calls: forged.calls}.violations(runs)
		if forged.want == "" {
			assert.Empty(t, got, name)
		} else if assert.Len(t, got, 1, name) {
			assert.Contains(t, got[0], forged.want, name)
		}
	}
}
