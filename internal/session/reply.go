package session

import (
	"crypto/rand"

	"github.com/kernelboxd/kernelboxd/format"
)

// Status is how a cell ended.
type Status string

// The statuses. StatusRunning is seen only in the history.
const (
	StatusOK          Status = "ok"
	StatusError       Status = "error"
	StatusTimeout     Status = "timeout"
	StatusInterrupted Status = "interrupted"
	StatusCrashed     Status = "crashed"
	StatusAborted     Status = "aborted"
	StatusRunning     Status = "running"
)

// State is what has become of a session's variables.
type State string

// The states.
const (
	StateKept     State = "kept"
	StateRestored State = "restored"
	StateRewound  State = "rewound"
	StateLost     State = "lost"
)

// The names of the errors that the daemon reports in a cell's place.
const (
	errorTimeout     = "TimeoutError"
	errorInterrupted = "KeyboardInterrupt"
	errorDied        = "KernelDied"
	errorAborted     = "Aborted"
	errorDisk        = "DiskLimitError"
)

// Reply is the outcome of a cell. Its JSON is both served and stored, so add to
// it and never change it.
type Reply struct {
	Status      Status        `json:"status" doc:"ok, error, timeout, interrupted, crashed or aborted."`
	Text        string        `json:"text" doc:"All of the reply, for a model to read."`
	Stdout      string        `json:"stdout"`
	Stderr      string        `json:"stderr"`
	Result      *string       `json:"result" doc:"The text form of the cell's last expression."`
	Error       *format.Error `json:"error"`
	Displays    []Display     `json:"displays" nullable:"false"`
	Files       []ChangedFile `json:"files" nullable:"false" doc:"What the cell made or changed under /workspace."`
	Truncated   bool          `json:"truncated"`
	State       State         `json:"state" doc:"What became of the variables: kept, restored, rewound or lost."`
	Generation  int           `json:"generation" doc:"How many kernels the session has had."`
	ExecutionID string        `json:"execution_id"`
	DurationMS  int64         `json:"duration_ms"`
	Checkpoint  *Checkpoint   `json:"checkpoint,omitempty" doc:"The one that the call asked for, unless it failed."`
	Replayed    bool          `json:"replayed" doc:"The code was run by an earlier call with the same idempotency key."`
}

// Display is an image or other rich output.
type Display struct {
	Data format.Bundle `json:"data" doc:"Its forms by MIME type; images are base64."`
}

// ChangedFile is a file that a cell wrote.
type ChangedFile struct {
	Path string `json:"path"`
	Size int64  `json:"size"`
}

func newReply(status Status, state State, output format.Output) *Reply {
	reply := &Reply{
		Status:    status,
		State:     state,
		Text:      output.Text,
		Stdout:    output.Stdout,
		Stderr:    output.Stderr,
		Result:    output.Result,
		Error:     output.Error,
		Truncated: output.Truncated,
		Displays:  make([]Display, len(output.Displays)),
		Files:     []ChangedFile{},
	}
	for i, bundle := range output.Displays {
		reply.Displays[i].Data = bundle
	}
	return reply
}

// bareReply answers for a cell of which there is no output. It leaves any
// notice for the next reply.
func (s *session) bareReply(status Status, state State, name, value string) *Reply {
	record := s.snapshot()
	if record.Notice != nil && state == StateKept {
		state = stateAfter(record.Notice)
	}
	reply := newReply(status, state, s.newOutputs().render(&format.Error{Name: name, Value: value}, format.Options{}))
	reply.Generation, reply.ExecutionID = record.Generation, rand.Text()
	return reply
}

func (r *Reply) asReplay() *Reply {
	replay := *r
	replay.Replayed = true
	return &replay
}

// The most bytes that a receipt keeps of a reply's text, and of each other part.
const (
	slimTextLimit = 64 << 10
	slimLimit     = 4 << 10
)

// slim returns the reply without its bulk, or itself if it has none.
func (r *Reply) slim() *Reply {
	slim := *r
	dropped := len(r.Displays) > 0
	slim.Displays = []Display{}
	for _, stream := range []*string{&slim.Stdout, &slim.Stderr} {
		if len(*stream) > slimLimit {
			*stream, dropped = "", true
		}
	}
	if r.Result != nil && len(*r.Result) > slimLimit {
		slim.Result, dropped = nil, true
	}
	if r.Error != nil && len(r.Error.Value)+len(r.Error.Traceback) > slimLimit {
		slim.Error, dropped = &format.Error{Name: r.Error.Name}, true
	}
	if len(r.Text) > slimTextLimit {
		slim.Text, dropped = "The code was run by an earlier call, whose output is no longer kept. Its status was "+string(r.Status)+".", true
	}
	if !dropped {
		return r
	}
	slim.Truncated = true
	return &slim
}
