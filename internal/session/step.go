package session

import (
	"fmt"
	"maps"
	"slices"

	"github.com/kernelboxd/kernelboxd/internal/store"
)

const (
	maxParents     = 2000
	maxStepIDBytes = 128
	maxRuns        = 512
	maxTasks       = 64
	maxUploads     = 256
)

// Step places a call in a graph's history. Ids must sort by time, as LangGraph's do.
type Step struct {
	ID      string       `json:"id" doc:"The graph checkpoint that the call's node runs from."`
	Parents []StepParent `json:"parents,omitempty" doc:"The checkpoints whose nodes ran before it in this history, nearest first."`
	More    bool         `json:"more,omitempty" doc:"There are further parents."`
	Run     *StepRun     `json:"run,omitempty" doc:"Set inside a subgraph."`
}

// StepParent is an ancestor of a step.
type StepParent struct {
	ID    string `json:"id"`
	Child string `json:"child,omitempty" doc:"Its child on the way to the step."`
	Input bool   `json:"input,omitempty" doc:"It began a turn."`
}

// StepRun tells one run of a subgraph from another in the same step.
type StepRun struct {
	Task  string `json:"task" doc:"The top-level task."`
	Start string `json:"start" doc:"Its first inner checkpoint."`
}

// Validate checks the sizes. A nil step is valid.
func (step *Step) Validate() error {
	if step == nil {
		return nil
	}
	if len(step.Parents) > maxParents {
		return tooLarge("step.parents", len(step.Parents), maxParents, "entries")
	}
	ids := []string{step.ID}
	for _, parent := range step.Parents {
		ids = append(ids, parent.ID)
	}
	if step.Run != nil {
		ids = append(ids, step.Run.Task, step.Run.Start)
	}
	if slices.ContainsFunc(ids, func(id string) bool { return id == "" || len(id) > maxStepIDBytes }) {
		return invalid("step", "must have ids of 1 to %d bytes", maxStepIDBytes)
	}
	return nil
}

// runOf returns the index of the step's own run, or -1 if this is a new one. A
// task that starts from another inner checkpoint is running again.
func runOf(travel *store.Travel, step *Step) int {
	latest := -1
	for i, run := range slices.Backward(travel.Runs) {
		if run.Step != step.ID {
			continue
		}
		if step.Run == nil && (latest < 0 || i == travel.At) {
			latest = i
		}
		if step.Run == nil {
			continue
		}
		start, tookPart := run.Tasks[step.Run.Task]
		if start == step.Run.Start {
			return i
		}
		if !tookPart && i == lastRunOf(travel, step.ID) {
			latest = i
		}
	}
	return latest
}

func lastRunOf(travel *store.Travel, step string) int {
	for i, run := range slices.Backward(travel.Runs) {
		if run.Step == step {
			return i
		}
	}
	return -1
}

// nearestAncestor returns the run that a new one follows, and how many of the
// step's parents are nearer than that.
func nearestAncestor(travel *store.Travel, step *Step) (run, nearer int, err error) {
	for nearer, parent := range step.Parents {
		for i, candidate := range slices.Backward(travel.Runs) {
			if candidate.Step == parent.ID && (parent.Child == "" || began(&candidate) < parent.Child) {
				return i, nearer, nil
			}
		}
		if parent.ID <= travel.Forgotten {
			return 0, 0, errCollected
		}
	}
	if step.More {
		return 0, 0, ErrMoreAncestors
	}
	return 0, len(step.Parents), nil
}

var errCollected = fmt.Errorf("%w. Go on from a later point or in a new thread, or raise --max-checkpoints", ErrCollected)

func began(run *store.StepRun) string {
	if len(run.Tasks) == 0 {
		return run.Step
	}
	return slices.Min(slices.Collect(maps.Values(run.Tasks)))
}

// turnStart picks the ancestor that changes made between steps belong to, so
// that every branch of the turn has them. It is empty if there is none.
func turnStart(nearer []StepParent) string {
	if i := slices.IndexFunc(nearer, func(parent StepParent) bool { return parent.Input }); i >= 0 {
		return nearer[i].ID
	}
	if len(nearer) > 0 {
		return nearer[0].ID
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

// opened returns travel inside the run at At, which the step's task takes part in.
func opened(travel store.Travel, step *Step) store.Travel {
	travel.Open, travel.Drifted, travel.Uploads = true, false, nil
	if run := travel.Runs[travel.At]; step.Run != nil && run.Tasks[step.Run.Task] == "" && len(run.Tasks) < maxTasks {
		run.Tasks = overlay(run.Tasks, map[string]string{step.Run.Task: step.Run.Start})
		travel.Runs = slices.Clone(travel.Runs)
		travel.Runs[travel.At] = run
	}
	return travel
}

// inside reports whether the state is the step's already, so that there is nothing to do.
func inside(travel *store.Travel, step *Step) bool {
	return travel.Open && runOf(travel, step) == travel.At &&
		(step.Run == nil || travel.Runs[travel.At].Tasks[step.Run.Task] == step.Run.Start)
}
