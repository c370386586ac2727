package session

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	"github.com/kernelboxd/kernelboxd/format"
	"github.com/kernelboxd/kernelboxd/internal/store"
	"github.com/kernelboxd/kernelboxd/jupyterproto"
	"github.com/kernelboxd/kernelboxd/kernel"
)

// Request is a cell to run.
type Request struct {
	Code           string
	Language       Language
	Timeout        time.Duration
	Budget         int // characters of the reply's text
	IdempotencyKey string
	Observe        bool // the caller is not the model, so leave the model its notice
	Checkpoint     bool // take one before replying
	Step           *Step
	Session        Options
	// OnOutput, if set, gets output as it comes, unless the call joins or
	// replays another. It must not block, and may outlast the call.
	OnOutput func(Output)
	// Receiver, if set, gets all output and the notice likewise, and none is saved to files.
	Receiver Receiver
	Env      map[string]string // for this cell alone
}

func (r *Request) fingerprint() string {
	digest := sha256.Sum256([]byte(string(r.Language) + "\x00" + r.Code))
	return hex.EncodeToString(digest[:16])
}

// Execute runs a cell, and creates the session if need be. Whatever the code
// does, the result is a reply. An error means that the code did not run, or that
// its idempotency key will get the outcome.
func (h *Handle) Execute(ctx context.Context, request Request) (*Reply, error) {
	s := h.session
	if len(request.IdempotencyKey) > maxKeyBytes {
		return nil, tooLarge("idempotency_key", len(request.IdempotencyKey), maxKeyBytes, "bytes")
	}
	if err := cmp.Or(h.check(request.Session), request.Step.Validate(), validateEnv(request.Env)); err != nil {
		return nil, err
	}
	if request.Checkpoint {
		if err := s.manager.checkpointsOn(); err != nil {
			return nil, err
		}
	}
	fingerprint := request.fingerprint()
	if reply, err := s.replayEarly(ctx, &request, fingerprint); reply != nil || err != nil {
		return reply, err
	}
	j, joined, err := h.submit(&request, fingerprint)
	if err != nil {
		return nil, err
	}
	err = s.await(ctx, j)
	var abort *abortError
	switch {
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case j.reply != nil && joined:
		return j.reply.asReplay(), nil
	case j.reply != nil:
		return j.reply, nil
	case errors.Is(err, errInterrupted):
		return s.bareReply(StatusInterrupted, StateKept, errorInterrupted, "The call was cancelled before its code ran."), nil
	case errors.As(err, &abort):
		return s.bareReply(StatusAborted, StateLost, errorAborted, abort.cause+" The code did not run."), nil
	default:
		return nil, err
	}
}

// submit queues the request, or joins the job that has its key.
func (h *Handle) submit(request *Request, fingerprint string) (j *job, joined bool, err error) {
	s := h.session
	s.mu.Lock()
	defer s.mu.Unlock()
	s.resumeLocked()
	if j = s.queue.withKey(request.IdempotencyKey); j != nil {
		if j.fingerprint != fingerprint {
			return nil, false, errKeyReused
		}
		j.waiters++
		return j, true, nil
	}
	j = s.newJob(func(j *job) error { return h.replayOrRun(j, request) })
	j.key, j.fingerprint, j.waiters = request.IdempotencyKey, fingerprint, 1
	return j, false, s.enqueueLocked(j, false)
}

// replayOrRun moves to the step, looks the key up and runs the cell in one
// turn. Done apart, a parallel call's move could undo this call's cell.
func (h *Handle) replayOrRun(j *job, request *Request) (err error) {
	s := h.session
	c := agentCell(request, j.fingerprint)
	c.feed = s.newFeed(request.Receiver)
	if c.step != nil {
		defer s.use()()
		if c.rewound, err = h.enterStep(j.ctx, c.step, request.Session); err != nil {
			return err
		}
	}
	runs, err := s.runsOf(j.ctx, j.key)
	if err != nil {
		return err
	}
	if j.reply, err = s.replay(j.ctx, runs, j.fingerprint, true); j.reply == nil && err == nil {
		c.Earlier = asEarlier(runs)
		return h.run(j, c, request.Session)
	}
	if c.rewound && err == nil {
		j.reply.State = StateRewound
	}
	return err
}

func agentCell(request *Request, fingerprint string) *cell {
	c := newCell(store.Running{
		ExecutionID:    rand.Text(),
		IdempotencyKey: request.IdempotencyKey,
		Fingerprint:    fingerprint,
		Timeout:        request.Timeout,
		Budget:         request.Budget,
		Observe:        request.Observe,
		Streamed:       request.Receiver != nil,
	}, sourceAPI, request.Language, cleanCode(request.Code))
	c.onOutput, c.step, c.checkpoint = request.OnOutput, request.Step, request.Checkpoint
	c.request = func(k *kernel.Kernel) (*jupyterproto.Message, error) {
		metadata := map[string]any{"kernelbox": cellMetadata{
			Timeout: c.Timeout.Seconds(), Language: c.language, Agent: true, AllForms: request.Receiver != nil, Env: request.Env,
		}}
		return k.NewMessage("execute_request", c.ExecutionID, metadata, jupyterproto.ExecuteRequest{Code: c.code, StoreHistory: true})
	}
	return c
}

// cellMetadata is what the launcher reads from an execute_request.
type cellMetadata struct {
	Timeout  float64           `json:"timeout"`
	Language Language          `json:"language,omitempty"`
	Agent    bool              `json:"agent,omitempty"`
	AllForms bool              `json:"all_forms,omitempty"`
	Env      map[string]string `json:"env,omitempty"`
}

// run is the work of a cell's job.
func (h *Handle) run(j *job, c *cell, options Options) error {
	s := h.session
	defer s.use()()
	if c.step == nil && len(s.snapshot().Saved.Travel.Runs) > 0 {
		if _, err := h.sandbox(j.ctx, options); err != nil {
			return err
		}
		s.leaveStep(j.ctx)
	}
	box, k, err := h.kernel(j.ctx, options)
	if err != nil {
		return err
	}
	request, err := c.request(k)
	if err != nil {
		return fmt.Errorf("make the execute_request: %w", err)
	}
	if err := s.begin(j.ctx, c); err != nil {
		return err
	}
	j.begun = true
	end, err := s.follow(j.ctx, c, box, k, request)
	return s.conclude(j, c, end, err)
}

// kernel returns an idle kernel, after making or repairing whatever that takes.
func (h *Handle) kernel(ctx context.Context, options Options) (box *sandbox, k *kernel.Kernel, err error) {
	for range kernelAttempts {
		if box, err = h.sandbox(ctx, options); err != nil {
			return nil, nil, err
		}
		if k, err = h.session.kernelOf(ctx, box); err == nil || box.connected() || ctx.Err() != nil {
			break
		}
	}
	return box, k, err
}

// begin numbers the cell and makes it the running one. A cell with a key is in
// the store before it is in the kernel, which is what makes it run at most once.
func (s *session) begin(ctx context.Context, c *cell) error {
	s.mu.Lock()
	if err := context.Cause(ctx); err != nil || s.record.Sandbox == nil {
		s.mu.Unlock()
		return cmp.Or(err, ErrExpired)
	}
	if s.record.Executions == 0 {
		s.keys = newKeyFilter()
	}
	s.record.Executions++
	c.Number, c.StartedAt = s.record.Executions, time.Now()
	s.record.Running = &c.Running
	s.recoveries = 0
	s.editedLocked()
	s.journalLocked(c, nil, nil)
	s.mu.Unlock()

	var err error
	if c.IdempotencyKey != "" {
		err = s.flush(ctx)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil || s.record.Sandbox == nil {
		s.unbeginLocked(c)
		return cmp.Or(err, ErrExpired)
	}
	s.enterLocked(c)
	if c.forModel() {
		c.outputs, s.late = cmp.Or(s.late, c.outputs), nil
		c.opening = c.outputs
	}
	c.outputs.listen(c.onOutput)
	s.emit(Event{Type: EventCellStarted, Execution: c.Number})
	return nil
}

// unbeginLocked frees the key of a cell that will not run. The write that
// failed may have been applied all the same, so it is written over.
func (s *session) unbeginLocked(c *cell) {
	if !exists(&s.record) {
		return
	}
	s.record.Running = nil
	s.record.Executions--
	s.unsaved.dropExecution(c.Number)
	s.unsaved.addReceipt(receiptBefore(c))
	s.saveSoonLocked()
}

func (s *session) enterLocked(c *cell) {
	c.run, c.limits = s.record.Sandbox.KernelRun, s.record.Sandbox.Limits
	c.outputs = s.newOutputs()
	s.cell = c
}

func (s *session) newOutputs() *outputs {
	return &outputs{collector: format.NewCollector(s.manager.config.OutputLimits)}
}
