package session

import (
	"fmt"
	"slices"

	"github.com/kernelboxd/kernelboxd/internal/store"
)

const (
	maxParents     = 2000
	maxStepIDBytes = 128
	maxRuns        = 512
	maxUploads     = 256
)

var errCollected = fmt.Errorf("%w, or could not be saved. Go on from a later point or in a new thread. --max-checkpoints sets how many are kept", ErrCollected)

// Step places a call in a graph's history. Ids must sort by time, as LangGraph's do.
type Step struct {
	ID      string       `json:"id" doc:"The graph checkpoint that the call's node runs from."`
	Parents []StepParent `json:"parents,omitempty" doc:"The checkpoints whose nodes ran before it in this history, nearest first."`
	More    bool         `json:"more,omitempty" doc:"There are further parents."`
	Replay  string       `json:"replay,omitempty" doc:"Names a run of the step from its start. A new name takes back what the step has done."`
}

// StepParent is an ancestor of a step.
type StepParent struct {
	ID    string `json:"id"`
	Input bool   `json:"input,omitempty" doc:"It began a turn."`
}

// Validate checks the sizes. A nil step is valid.
func (step *Step) Validate() error {
	if step == nil {
		return nil
	}
	if len(step.Parents) > maxParents {
		return tooLarge("step.parents", len(step.Parents), maxParents, "entries")
	}
	bad := func(id string) bool { return id == "" || len(id) > maxStepIDBytes }
	if bad(step.ID) || len(step.Replay) > maxStepIDBytes || slices.ContainsFunc(step.Parents, func(p StepParent) bool { return bad(p.ID) }) {
		return invalid("step", "must have ids of 1 to %d bytes", maxStepIDBytes)
	}
	return nil
}

// route is the way from a session's travel to a step.
type route struct {
	target int    // the run whose end is the state that the step needs
	joins  bool   // that run is the step's own, so it goes on
	turn   string // the ancestor that changes made between steps belong to, if any
}

// routeTo needs a travel that has its origin.
func routeTo(travel *store.Travel, step *Step) (route, error) {
	if own, found := ownRun(travel, step); found {
		return route{target: own, joins: true}, nil
	}
	for i, parent := range step.Parents {
		if run, found := lastRun(travel, parent.ID); found {
			return route{target: run, turn: turnStart(step.Parents[:i])}, nil
		}
		if parent.ID <= travel.Forgotten {
			return route{}, errCollected
		}
	}
	if step.More {
		return route{}, ErrMoreAncestors
	}
	return route{turn: turnStart(step.Parents)}, nil
}

// inside reports whether the state is the step's already, so that there is nothing to do.
func inside(travel *store.Travel, step *Step) bool {
	own, found := ownRun(travel, step)
	return found && own == travel.At && travel.Open
}

// ownRun finds the run that a call is part of. A call that names no replay, as
// after an interrupt, goes on with the last.
func ownRun(travel *store.Travel, step *Step) (int, bool) {
	i, found := lastRun(travel, step.ID)
	return i, found && (step.Replay == "" || step.Replay == travel.Runs[i].Replay)
}

func lastRun(travel *store.Travel, id string) (int, bool) {
	for i, run := range slices.Backward(travel.Runs) {
		if run.Step == id {
			return i, true
		}
	}
	return 0, false
}

// turnStart picks among the ancestors since the last known one. An upload may
// have come before any of their turns, so it goes to the earliest, and every
// branch of those turns has it.
func turnStart(unknown []StepParent) string {
	for _, parent := range slices.Backward(unknown) {
		if parent.Input {
			return parent.ID
		}
	}
	if len(unknown) > 0 {
		return unknown[0].ID
	}
	return ""
}

// withRun returns travel at a further run. The oldest gives way, but never the first, which is the origin.
func withRun(travel store.Travel, run store.StepRun) store.Travel {
	travel.Runs = append(slices.Clone(travel.Runs), run)
	if len(travel.Runs) > maxRuns {
		travel.Forgotten = max(travel.Forgotten, travel.Runs[1].Step)
		travel.Runs = slices.Delete(travel.Runs, 1, 2)
	}
	travel.At = len(travel.Runs) - 1
	return travel
}
