package store

import "time"

// Saved is a session's index of its checkpoints, whose content is elsewhere.
// Like those in record.go, these JSON names are the stored format.
type Saved struct {
	Checkpoints []Checkpoint `json:"checkpoints,omitempty"` // oldest first
	// Head is the checkpoint that the session's state is, or has grown from.
	Head  string `json:"head,omitempty"`
	Dirty bool   `json:"dirty,omitempty"` // the state may have changed since Head
	// FilesOnly keeps Head's variables from coming back by themselves: a restart
	// cleared them, or they crash the kernel.
	FilesOnly bool `json:"files_only,omitempty"`
	// Undone are the executions that a restore took back. Their keys are free again.
	Undone []Span `json:"undone,omitempty"`
	Travel Travel `json:"travel,omitzero"`
}

// Checkpoint names one saved state.
type Checkpoint struct {
	ID        string    `json:"id"`
	Kind      string    `json:"kind"` // "manual", "auto" or "step"
	CreatedAt time.Time `json:"created_at"`
	Execution int64     `json:"execution"` // the number of the last one before it
}

// Span is a range of execution numbers, both ends included.
type Span struct {
	First int64 `json:"first"`
	Last  int64 `json:"last"`
}

// Travel maps the steps of a graph to checkpoints.
type Travel struct {
	// Runs are in the order they began. The first, with no step, is the state before any.
	Runs []StepRun `json:"runs,omitempty"`
	At   int       `json:"at,omitempty"` // the index of the run that the state follows from
	// Open means that the run at At may still change the state, so its end is not saved yet.
	Open bool `json:"open,omitempty"`
	// Drifted means that calls with no step have changed the state since that end.
	Drifted bool `json:"drifted,omitempty"`
	// Uploads are the paths that such calls wrote. They follow the session onto any branch.
	Uploads []string `json:"uploads,omitempty"`
	// Forgotten is the latest step whose run has been dropped from Runs.
	Forgotten string `json:"forgotten,omitempty"`
}

// StepRun is one run of a graph step.
type StepRun struct {
	Step   string `json:"step,omitempty"`
	Replay string `json:"replay,omitempty"` // tells it from other runs of the same step
	// End is the checkpoint of the state that the run left; empty if that could not be saved.
	End   string `json:"end,omitempty"`
	Empty bool   `json:"empty,omitempty"` // that state is a new sandbox's, and needs no checkpoint
}
