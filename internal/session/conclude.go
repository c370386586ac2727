package session

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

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

// conclude gives the job its reply, and records it. left is why the cell could
// not be followed to its end, if it could not.
func (s *session) conclude(j *job, c *cell, end ending, left error) error {
	ctx, cancel := s.untilAborted(j)
	defer cancel()
	if left == nil {
		s.recoverNow(ctx, c, &end)
	}
	var abort *abortError
	var v verdict
	switch {
	case errors.As(context.Cause(j.ctx), &abort) && (left != nil || end.executeReply() == nil):
		v = s.judgeAborted(c, abort)
	case left != nil:
		return s.leaveRunning(j, c, left)
	default:
		v = s.judge(c, &end)
	}
	duration := time.Since(c.StartedAt)
	if end.recorded {
		duration = end.Duration
	}
	var taken *Checkpoint
	if c.checkpoint && v.status != StatusAborted {
		taken = s.checkpointAfter(ctx, &v)
	}
	reply := s.render(c, &v)
	reply.Checkpoint, reply.DurationMS = taken, duration.Milliseconds()
	for _, file := range end.Files {
		reply.Files = append(reply.Files, ChangedFile(file))
	}
	j.reply = reply
	s.finish(j, c, &v)
	return nil
}

// leaveRunning gives up on a cell that goes on without us. A key gets its
// outcome later. Without one an error would invite a retry, and a second run.
func (s *session) leaveRunning(j *job, c *cell, cause error) error {
	s.mu.Lock()
	s.cell = nil
	s.mu.Unlock()
	if c.IdempotencyKey != "" {
		return cause
	}
	reason := "the connection to the sandbox was lost"
	if errors.Is(cause, ErrDraining) {
		reason = ErrDraining.Error()
	}
	j.reply = s.render(c, &verdict{status: StatusAborted, state: StateKept, failure: &format.Error{
		Name:  errorAborted,
		Value: "The cell's outcome is unknown, because " + reason + ". It may still be running; check its effects before running it again.",
	}})
	return nil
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
			v.failure.Traceback = end.Exit.Stderr // faulthandler's report, after a segfault
		}
	default:
		v.status, v.failure = StatusAborted, unknownOutcome()
	}
	v.remarks = append(v.remarks, c.limitRemarks(end)...)
	return v
}

// untilAborted is for what follows a cell, which its timeout or interrupt must not cut short.
func (s *session) untilAborted(j *job) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(s.ctx)
	stop := context.AfterFunc(j.ctx, func() {
		if _, aborted := errors.AsType[*abortError](context.Cause(j.ctx)); aborted {
			cancel()
		}
	})
	return ctx, func() {
		stop()
		cancel()
	}
}

// recoverNow brings the variables back before the reply, so that it can say just what is left.
func (s *session) recoverNow(ctx context.Context, c *cell, end *ending) {
	if end.Exit != nil {
		s.noteLoss(c.run, exitCause(end.Exit, end.Exit.Run, c.limits))
	}
	record := s.snapshot()
	if record.Sandbox == nil || record.Sandbox.KernelRun != "" || record.Saved.Head == "" || record.Saved.FilesOnly {
		return
	}
	if box, err := s.existing(ctx); err == nil {
		_, _ = s.kernelOf(ctx, box) // the next call tries again, and reports
	}
}

// checkpointAfter takes the checkpoint that a call asked for, or says why not.
func (s *session) checkpointAfter(ctx context.Context, v *verdict) *Checkpoint {
	taken, err := s.takeCheckpoint(ctx, kindManual)
	if err != nil {
		v.remarks = append(v.remarks, "No checkpoint was taken: "+describeFailure(err)+".")
		return nil
	}
	return new(taken.describe())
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

const makeRoom = "Close and delete files to make room."

// limitRemarks names the limits that a cell ran into, where its error does not.
func (c *cell) limitRemarks(end *ending) []string {
	var remarks []string
	if end.OOMKills > 0 && end.Exit == nil {
		remarks = append(remarks, fmt.Sprintf("A process was killed for lack of memory (the memory limit is %s).", describeBytes(c.limits.Memory)))
	}
	if end.DiskFull && end.Stopped != guest.StopDisk {
		remarks = append(remarks, fmt.Sprintf("The session's files have reached the disk limit of %s. %s", describeBytes(c.limits.Disk), makeRoom))
	}
	return remarks
}

func (s *session) render(c *cell, v *verdict) *Reply {
	notice := v.remarks
	if v.notice != nil {
		notice = append([]string{noticeText(v.notice)}, notice...)
	}
	ctx, cancel := context.WithTimeout(s.ctx, answerTimeout)
	defer cancel()
	options := format.Options{Budget: c.Budget, Notice: strings.Join(notice, " ")}
	s.mu.Lock()
	box, generation := s.box, s.record.Generation
	s.mu.Unlock()
	if box != nil && c.source == sourceAPI {
		options.Save = func(name string, data []byte) (string, bool) {
			path, err := box.guest.SaveOutput(ctx, fmt.Sprintf("%d-%s", c.Number, name), data)
			return path, err == nil
		}
	}
	reply := newReply(v.status, v.state, c.outputs.render(v.failure, options))
	reply.Generation, reply.ExecutionID = generation, c.ExecutionID
	return reply
}

// finish records the job's reply. A notice stays pending until a model has it.
func (s *session) finish(j *job, c *cell, v *verdict) {
	whole := mustMarshal(j.reply)
	brief := whole
	if slim := j.reply.slim(); c.IdempotencyKey != "" && slim != j.reply {
		brief = mustMarshal(slim)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cell = nil
	if !exists(&s.record) {
		return
	}
	s.record.Running = nil
	if v.notice != nil && v.notice == s.record.Notice && c.forModel() {
		s.record.Notice = nil
		if j.waiters == 0 {
			unread := *v.notice
			unread.ToldIn = c.Number
			s.record.Notice = &unread
		}
	}
	if j.waiters == 0 && c.IdempotencyKey == "" && c.forModel() { // nobody will ever read this reply
		for _, remark := range v.remarks {
			s.remarks.add(remark)
		}
	}
	s.journalLocked(c, whole, brief)
	s.emit(Event{Type: EventCellEnded, Execution: c.Number, Detail: string(v.status)})
	if v.status != StatusAborted && s.record.Sandbox != nil && s.record.Sandbox.KernelRun == "" {
		s.warmUpLocked()
	}
}

func mustMarshal(value any) json.RawMessage {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err) // our own types, and raw JSON that has been parsed once
	}
	return data
}
