package session

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/kernelboxd/kernelboxd/format"
	"github.com/kernelboxd/kernelboxd/internal/guest"
	"github.com/kernelboxd/kernelboxd/internal/store"
	"github.com/kernelboxd/kernelboxd/jupyterproto"
	"github.com/kernelboxd/kernelboxd/kernel"
)

// ExecuteInContext runs a cell in one of the session's contexts, in that
// context's language. The request must have a receiver. The cell is in no
// history, and ending ctx interrupts it.
func (h *Handle) ExecuteInContext(ctx context.Context, id string, request Request) (reply *Reply, err error) {
	s := h.session
	if err := validateEnv(request.Env); err != nil {
		return nil, err
	}
	err = h.withContext(ctx, id, false, func(ctx context.Context, box *sandbox, entry store.Context) error {
		k, err := s.contextKernel(ctx, box, &entry, request.Receiver.Notice)
		if err != nil {
			return err
		}
		defer k.Close()
		request.Language = Language(entry.Language)
		c := agentCell(&request, "")
		c.outputs, c.feed = s.newOutputs(), s.newFeed(request.Receiver)
		if sandbox := s.snapshot().Sandbox; sandbox != nil {
			c.limits = sandbox.Limits
		}
		notice, began := s.attendCommand(), time.Now()
		end, err := s.followInContext(ctx, box, k, id, c)
		heard := notice(err == nil && ctx.Err() == nil)
		if err != nil {
			return err
		}
		if end.Exit != nil && ctx.Err() == nil { // this reply tells of the loss
			entry.Run = ""
			_ = s.commitContext(ctx, entry) // else the next one does again
		}
		status, state, failure := c.judgeInContext(&end)
		s.manager.config.Observer.CellEnded(status, time.Since(began))
		c.feed.conclude(sentences(append(c.limitRemarks(&end), heard)...), s.manager.config.OutputLimits)
		reply = newReply(status, state, c.outputs.render(failure, format.Options{}))
		reply.ExecutionID, reply.DurationMS = c.ExecutionID, time.Since(began).Milliseconds()
		return nil
	})
	if errors.Is(err, errContextEnded) {
		return s.bareReply(StatusAborted, StateLost, errorAborted, "The context was restarted or removed, which stopped the cell. "+variablesLost), nil
	}
	return reply, err
}

// idleContext stops a cell that an earlier daemon left behind, whose caller has gone with it.
func (b *sandbox) idleContext(ctx context.Context, id string, env map[string]string) (guest.Kernel, error) {
	ctx, cancel := context.WithTimeout(ctx, bootTimeout)
	defer cancel()
	process, err := b.guest.EnsureKernel(ctx, id, env)
	if err != nil || process.Cell == "" {
		return process, err
	}
	if _, err := b.guest.StopCell(ctx, id, process.Cell, guest.StopInterrupt); err != nil {
		return process, err
	}
	return b.guest.EnsureKernel(ctx, id, env)
}

// followInContext sends the cell and sees it to its end, which it brings about if ctx ends first.
func (s *session) followInContext(ctx context.Context, box *sandbox, k *kernel.Kernel, id string, c *cell) (ending, error) {
	request, err := c.request(k)
	if err != nil {
		return ending{}, fmt.Errorf("make the execute_request: %w", err)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, c.Timeout, errCellTimeout)
	defer cancel()
	call, err := k.Start(ctx, request, c.feed.add)
	if err != nil {
		return ending{}, sandboxError("send the cell", err)
	}
	defer call.Close()
	reply, err := call.Wait(ctx)

	settleCtx, cancelSettle := context.WithTimeout(s.ctx, answerTimeout)
	defer cancelSettle()
	var end ending
	if err == nil {
		// The guest adds which limits the cell met. The reply is enough without.
		end.Outcome, _ = box.guest.AwaitCell(settleCtx, id, c.ExecutionID)
		end.Reply = reply.Content
		return end, nil
	}
	reason := guest.StopInterrupt
	if errors.Is(context.Cause(ctx), errCellTimeout) {
		reason = guest.StopTimeout
	}
	if k.Err() != nil { // a kernel that is dying is no cell to interrupt
		waitCtx, cancelWait := context.WithTimeout(settleCtx, lastWordsTimeout)
		defer cancelWait()
		k.Drain(waitCtx)
		end.Outcome, err = box.guest.AwaitCell(waitCtx, id, c.ExecutionID)
	}
	if err != nil {
		if end.Outcome, err = box.guest.StopCell(settleCtx, id, c.ExecutionID, reason); err != nil {
			return ending{}, sandboxError("learn the cell's outcome", err)
		}
	}
	call.Close()
	c.feed.rewind()
	for _, output := range end.Outputs {
		c.feed.add(&jupyterproto.Message{Type: output.Type, Content: output.Content})
	}
	return end, nil
}

func (c *cell) judgeInContext(end *ending) (Status, State, *format.Error) {
	state, left := StateKept, allKept
	if end.Exit != nil {
		state, left = StateLost, variablesLost
	}
	status, failure := StatusAborted, unknownOutcome()
	switch reply := end.executeReply(); {
	case end.Stopped != "":
		status, failure = c.stopFailure(end.Stopped, left)
		if reply != nil {
			failure.Traceback = strings.Join(reply.Traceback, "\n")
		}
	case reply != nil:
		status, failure = ownFailure(reply)
	case end.Exit != nil:
		status, failure = StatusCrashed, &format.Error{
			Name: errorDied, Value: exitCause(end.Exit, end.Exit.Run, c.limits) + " " + left, Traceback: crashReport(end.Exit.Stderr),
		}
	}
	return status, state, failure
}
