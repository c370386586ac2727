package session

import (
	"fmt"
	"strings"

	"github.com/kernelboxd/kernelboxd/format"
	"github.com/kernelboxd/kernelboxd/internal/guest"
	"github.com/kernelboxd/kernelboxd/internal/store"
	"github.com/kernelboxd/kernelboxd/jupyterproto"
)

// verdict is what a reply says about a cell, apart from its output.
type verdict struct {
	status  Status
	state   State
	failure *format.Error
	notice  *store.Notice // the loss that this reply tells of
	remarks []string
}

// judgeAborted leaves the notice to the next reply, which is the first from the new kernel.
func (s *session) judgeAborted(c *cell, abort *abortError) verdict {
	s.noteLoss(c.run, abort.cause)
	record := s.snapshot()
	state := StateLost
	if record.Hibernated {
		state = StateRestored
	}
	return verdict{status: StatusAborted, state: state, failure: &format.Error{
		Name: errorAborted, Value: abort.cause + " The cell was stopped. " + inBrief(&record),
	}}
}

func (s *session) judge(c *cell, end *ending) verdict {
	cause := ""
	if end.Exit != nil {
		cause = exitCause(end.Exit, end.Exit.Run, c.limits)
	}
	var v verdict
	s.mu.Lock()
	record := s.record
	if c.forModel() {
		v.remarks, s.remarks = s.remarks, nil
	}
	s.mu.Unlock()
	if v.notice, v.state = record.Notice, stateAfter(record.Notice); v.notice == nil && c.rewound {
		v.state = StateRewound
	}
	survived := record.Sandbox != nil && c.run != "" && record.Sandbox.KernelRun == c.run
	left := allKept
	if !survived {
		left = inBrief(&record)
		if cause == "" && v.notice != nil {
			cause = v.notice.Cause
		}
	}

	reply := end.executeReply()
	switch {
	case end.Stopped != "":
		v.status, v.failure = c.stopFailure(end.Stopped, left)
		if reply != nil && reply.Name == errorInterrupted {
			v.failure.Traceback = strings.Join(reply.Traceback, "\n") // where it was stuck
		}
	case reply != nil:
		v.status, v.failure = ownFailure(reply)
	case !survived:
		v.status, v.failure = StatusCrashed, &format.Error{Name: errorDied, Value: cause}
		if end.Exit != nil {
			v.failure.Traceback = crashReport(end.Exit.Stderr)
		}
	default:
		v.status, v.failure = StatusAborted, unknownOutcome()
	}
	v.remarks = append(v.remarks, c.limitRemarks(end)...)
	return v
}

// crashReport shortens what faulthandler writes after a segfault to the frames
// above the launcher's own, which are listed first.
func crashReport(stderr string) string {
	for _, rest := range []string{`  File "/opt/kernelbox/`, "Extension modules: "} {
		stderr, _, _ = strings.Cut(stderr, "\n"+rest)
	}
	return strings.TrimSpace(stderr)
}

func (c *cell) forModel() bool { return c.source == sourceAPI && !c.Observe }

func unknownOutcome() *format.Error {
	return &format.Error{Name: errorAborted, Value: "The cell's outcome is unknown, and it was not run again. Check its effects before you run it again."}
}

func ownFailure(reply *jupyterproto.ExecuteReply) (Status, *format.Error) {
	if reply.Status == "ok" {
		return StatusOK, nil
	}
	return StatusError, &format.Error{Name: reply.Name, Value: reply.Value, Traceback: strings.Join(reply.Traceback, "\n")}
}

func (c *cell) stopFailure(reason guest.StopReason, left string) (Status, *format.Error) {
	switch reason {
	case guest.StopTimeout:
		return StatusTimeout, &format.Error{
			Name:  errorTimeout,
			Value: fmt.Sprintf("The cell was stopped after its timeout of %s. %s", describeDuration(c.Timeout), left),
		}
	case guest.StopDisk:
		return StatusError, &format.Error{
			Name:  errorDisk,
			Value: fmt.Sprintf("The cell was stopped for writing past the disk limit of %s. %s %s", describeBytes(c.limits.Disk), makeRoom, left),
		}
	default:
		return StatusInterrupted, &format.Error{Name: errorInterrupted, Value: "The cell was interrupted. " + left}
	}
}

const (
	makeRoom = "Close and delete files to make room."
	thinned  = "The session had used up its limit on processes and threads, so the newest background processes were killed."
)

// limitRemarks names the limits that a cell ran into, where its error does not.
func (c *cell) limitRemarks(end *ending) []string {
	var remarks []string
	if end.OOMKills > 0 && end.Exit == nil {
		remarks = append(remarks, fmt.Sprintf("A process was killed for lack of memory (the memory limit is %s).", describeBytes(c.limits.Memory)))
	}
	if end.Thinned {
		remarks = append(remarks, thinned)
	}
	if end.DiskFull && end.Stopped != guest.StopDisk {
		remarks = append(remarks, fmt.Sprintf("The session's files have reached the disk limit of %s. %s", describeBytes(c.limits.Disk), makeRoom))
	}
	return remarks
}
