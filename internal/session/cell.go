package session

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/kernelboxd/kernelboxd/container"
	"github.com/kernelboxd/kernelboxd/internal/guest"
	"github.com/kernelboxd/kernelboxd/internal/store"
	"github.com/kernelboxd/kernelboxd/jupyterproto"
	"github.com/kernelboxd/kernelboxd/kernel"
)

// Where a cell came from.
const (
	sourceAPI      = "api"
	sourceNotebook = "notebook"
)

// lastWordsTimeout bounds the wait for what a dead kernel wrote before it died.
const lastWordsTimeout = 2 * time.Second

// cell is code that is in the kernel, or about to be.
type cell struct {
	store.Running
	source     string
	language   Language
	code       string
	request    func(*kernel.Kernel) (*jupyterproto.Message, error)
	onOutput   func(Output)
	feed       *feed
	step       *Step
	checkpoint bool // take one before replying
	rewound    bool // the session was moved for it

	run     string // the kernel process that it runs in
	limits  container.Limits
	outputs *outputs
	ended   chan guest.Outcome // the guest's word that it is over
	// opening takes what was printed between cells and is still on its way, until
	// the cell's own first message shows that all has come. The session's mu guards it.
	opening *outputs
}

func newCell(running store.Running, source string, language Language, code string) *cell {
	return &cell{Running: running, source: source, language: language, code: code, ended: make(chan guest.Outcome, 1)}
}

// ending is how a cell ended. With no Reply, the kernel died or nothing is known.
type ending struct {
	guest.Outcome
	recorded bool // the connection was lost, so this is from the guest's record
}

// flight is a cell's request on the connection that it was sent on.
type flight struct {
	box    *sandbox
	kernel *kernel.Kernel
	call   *kernel.Call
}

// follow sends the cell and sees it to its end. It returns an error only if it
// had to leave the cell running.
func (s *session) follow(ctx context.Context, c *cell, box *sandbox, k *kernel.Kernel, request *jupyterproto.Message) (ending, error) {
	defer box.guest.Watch()()
	ctx, cancel := context.WithTimeoutCause(ctx, c.Timeout, errCellTimeout)
	defer cancel()
	// Not ctx: half a request would cost the connection.
	sendCtx, cancelSend := context.WithTimeout(s.ctx, answerTimeout)
	call, err := k.Start(sendCtx, request, c.hear)
	cancelSend()
	if err != nil {
		box.setKernel(nil)
		return s.settle(ctx, c, nil)
	}
	defer call.Close()
	live := &flight{box: box, kernel: k, call: call}

	select {
	case outcome := <-c.ended:
		return s.collect(c, live, outcome)
	case <-k.Done():
	case <-ctx.Done():
	}
	return s.settle(ctx, c, live)
}

// collect waits for the rest of the messages of a cell that has ended.
func (s *session) collect(c *cell, live *flight, outcome guest.Outcome) (ending, error) {
	if outcome.Exit != nil {
		ctx, cancel := context.WithTimeout(s.ctx, lastWordsTimeout)
		defer cancel()
		live.kernel.Drain(ctx)
		outcome.Reply = nil
		return ending{Outcome: outcome}, nil
	}
	ctx, cancel := context.WithTimeoutCause(s.ctx, answerTimeout, errStuck)
	defer cancel()
	reply, err := live.call.Wait(ctx)
	if err == nil {
		outcome.Reply = reply.Content
		return ending{Outcome: outcome}, nil
	}
	// The next cell connects anew, which proves the kernel or replaces it.
	live.box.setKernel(nil)
	ctx, cancel = context.WithTimeoutCause(s.ctx, answerTimeout, errCellTimeout)
	defer cancel()
	return s.settle(ctx, c, nil)
}

// settle ends a cell that did not end plainly: it must be stopped, or the
// connection that it was sent on is lost. When ctx ends, the cell is stopped.
func (s *session) settle(ctx context.Context, c *cell, live *flight) (ending, error) {
	outcome, err := s.askGuest(ctx, c)
	if errors.Is(err, guest.ErrUnknownCell) {
		if err = s.ruleOutLateStart(live); err == nil {
			outcome, err = s.askGuest(ctx, c)
		}
	}
	switch {
	case isAny(err, guest.ErrUnknownCell, ErrExpired, ErrHibernated):
		reason, _ := stopReason(ctx)
		return ending{Outcome: guest.Outcome{Stopped: reason}}, nil
	case err != nil:
		return ending{}, err
	case live != nil && (outcome.Exit != nil || live.kernel.Err() == nil):
		return s.collect(c, live, outcome)
	}
	if live != nil {
		live.call.Close()
	}
	if outcome.Reply != nil {
		c.outputs = s.newOutputs()
		c.feed.rewind()
		for _, output := range outcome.Outputs {
			c.hear(&jupyterproto.Message{Type: output.Type, Content: output.Content})
		}
	}
	return ending{Outcome: outcome, recorded: true}, nil
}

// ruleOutLateStart makes sure that a request which the guest has not seen begin
// cannot begin behind our back. A new connection is ready only once the kernel
// has dealt with all before it, and a kernel that takes none is replaced.
func (s *session) ruleOutLateStart(live *flight) error {
	if live != nil && live.kernel.Err() == nil {
		if sandbox := s.snapshot().Sandbox; sandbox != nil {
			s.noteLoss(sandbox.KernelRun, causeUnresponsive)
		}
		_ = live.box.killKernel(s.ctx, guest.StopTimeout) // if it lives, connecting finds that out
	}
	box, err := s.existing(s.ctx)
	if err == nil {
		_, err = s.kernelOf(s.ctx, box)
	}
	return err
}

// askGuest gets the cell's outcome from the guest, through any number of lost streams.
func (s *session) askGuest(ctx context.Context, c *cell) (guest.Outcome, error) {
	for failures := 0; ; {
		reason, err := stopReason(ctx)
		if err != nil {
			return guest.Outcome{}, err
		}
		box, err := s.existing(s.ctx)
		if err != nil {
			return guest.Outcome{}, err
		}
		outcome, err := box.endOf(ctx, s.ctx, c, reason)
		switch {
		case err == nil, errors.Is(err, guest.ErrUnknownCell):
			return outcome, err
		case reason == "":
			pause(ctx, redialDelay)
		case failures < dialAttempts && errors.Is(err, guest.ErrDisconnected):
			failures++
		default:
			s.log.Warn("the guest could not stop a cell", "err", err)
			if err := s.forceRestart(s.ctx); err != nil {
				return guest.Outcome{}, err
			}
			return guest.Outcome{Stopped: reason}, nil
		}
	}
}

// endOf waits for the cell until cellCtx ends or, given a reason, stops it.
func (b *sandbox) endOf(cellCtx, sessionCtx context.Context, c *cell, reason guest.StopReason) (guest.Outcome, error) {
	if reason == "" {
		return b.guest.AwaitCell(cellCtx, mainKernel, c.ExecutionID)
	}
	ctx, cancel := context.WithTimeout(sessionCtx, answerTimeout)
	defer cancel()
	return b.guest.StopCell(ctx, mainKernel, c.ExecutionID, reason)
}

// stopReason says why a cell must be stopped now, if it must. An error means
// that the cell is no longer ours to stop.
func stopReason(ctx context.Context) (guest.StopReason, error) {
	switch cause := context.Cause(ctx); {
	case errors.Is(cause, errCellTimeout):
		return guest.StopTimeout, nil
	case errors.Is(cause, errInterrupted):
		return guest.StopInterrupt, nil
	default:
		return "", cause
	}
}

func (s *session) onGuestEvent(event guest.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case event.Ended != nil && s.cell != nil && s.cell.ExecutionID == event.Cell:
		select {
		case s.cell.ended <- *event.Ended:
		default:
		}
	case event.Exit != nil && len(s.viewers) > 0 && s.record.Sandbox != nil && s.record.Sandbox.KernelRun == event.Exit.Run:
		s.startKernelLocked(event.Exit.Run) // a notebook must learn of the death now, not at its next cell
	}
}

func (s *session) onKernelMessage(channel jupyterproto.Channel, msg *jupyterproto.Message, claimed bool) {
	s.mu.Lock()
	for viewer := range s.viewers {
		viewer.routeLocked(channel, msg)
	}
	if c := s.cell; c != nil && channel == jupyterproto.IOPub && msg.ParentID == c.ExecutionID {
		c.opening = nil
	}
	var late *outputs
	if !claimed && msg.Type == "stream" {
		late = s.lateOutputsLocked()
	}
	s.mu.Unlock()
	if late != nil {
		late.add(msg)
	}
}

// lateOutputsLocked returns the place for text that belongs to no call.
func (s *session) lateOutputsLocked() *outputs {
	if s.cell != nil && s.cell.opening != nil {
		return s.cell.opening
	}
	if s.late == nil {
		s.late = s.newOutputs()
	}
	return s.late
}

// executeReply is nil if the cell has no reply that can be read.
func (e *ending) executeReply() *jupyterproto.ExecuteReply {
	var reply jupyterproto.ExecuteReply
	if e.Exit != nil || json.Unmarshal(e.Reply, &reply) != nil {
		return nil
	}
	return &reply
}
