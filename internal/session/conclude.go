package session

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/kernelboxd/kernelboxd/format"
)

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
	s.manager.config.Observer.CellEnded(v.status, duration)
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
	j.left = cause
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
	c.feed.conclude(options.Notice, s.manager.config.OutputLimits)
	if box != nil && c.source == sourceAPI && c.feed == nil {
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
	if sameLoss(v.notice, s.record.Notice) && c.forModel() {
		unread := *s.record.Notice
		s.record.Notice = nil
		if j.waiters == 0 {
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
