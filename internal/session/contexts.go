package session

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/google/uuid"

	"github.com/kernelboxd/kernelboxd/internal/guest"
	"github.com/kernelboxd/kernelboxd/internal/store"
	"github.com/kernelboxd/kernelboxd/kernel"
)

// A context is a further kernel in the sandbox of a session with a term. Its
// cells run beside the queue, and no checkpoint holds its variables.

const (
	// DirectoryVariable, in a kernel's env, names the directory that it starts in.
	DirectoryVariable = "KERNELBOX_CWD"

	// MaxContexts is how many a session may have.
	MaxContexts = 8

	maxDirectoryBytes = 4096
)

// Errors of contexts.
var (
	ErrNoContext       = errors.New("the sandbox has no such context")
	ErrTooManyContexts = errors.New("the sandbox has all the contexts that it may have")
)

// contextTurns has each context's calls take turns.
type contextTurns struct {
	mu    sync.Mutex
	lines map[string]*contextLine // of those in use
}

type contextLine struct {
	turn lock
	// Guarded by contextTurns.mu.
	calls     int
	cells     context.Context // of those that have joined since the last restart
	stopCells context.CancelFunc
}

var errContextEnded = errors.New("the context was restarted or removed")

// contextTurn waits for a context. A cell's turn, or its wait, ends with
// errContextEnded when a call comes that clears the line.
func (s *session) contextTurn(ctx context.Context, id string, clears bool) (turn context.Context, done func(), err error) {
	turns, config := &s.term.contexts, &s.manager.config
	turn, cancel := context.WithCancelCause(ctx)
	forget := func() bool { return false }
	turns.mu.Lock()
	line := turns.lines[id]
	if line == nil {
		line = &contextLine{turn: newLock()}
		line.cells, line.stopCells = context.WithCancel(context.Background())
		turns.lines[id] = line
	}
	line.calls++
	full := !clears && line.calls > config.MaxQueue+1
	if clears {
		line.stopCells()
		line.cells, line.stopCells = context.WithCancel(context.Background())
	} else {
		forget = context.AfterFunc(line.cells, func() { cancel(errContextEnded) })
	}
	turns.mu.Unlock()
	leave := func() {
		forget()
		cancel(nil)
		turns.mu.Lock()
		defer turns.mu.Unlock()
		if line.calls--; line.calls == 0 {
			delete(turns.lines, id)
		}
	}
	wait, stopWaiting := context.WithTimeoutCause(turn, config.QueueTimeout, ErrQueueTimeout)
	defer stopWaiting()
	if err = ErrQueueFull; !full {
		err = line.turn.acquire(wait)
	}
	if err != nil {
		leave()
		return nil, nil, err
	}
	return turn, func() {
		line.turn.release()
		leave()
	}, nil
}

// Context describes one of the session's contexts.
func (h *Handle) Context(id string) (store.Context, error) {
	info, err := h.Term()
	if err != nil {
		return store.Context{}, err
	}
	i := slices.IndexFunc(info.Contexts, func(c store.Context) bool { return c.ID == id })
	if i < 0 {
		return store.Context{}, ErrNoContext
	}
	return info.Contexts[i], nil
}

// withContext calls work in the context's turn, which counts as use of the session.
func (h *Handle) withContext(ctx context.Context, id string, clears bool, work func(context.Context, *sandbox, store.Context) error) error {
	s := h.session
	if err := s.manager.admitJob(); err != nil {
		return err
	}
	defer s.manager.jobs.Done()
	ctx, done, err := s.contextTurn(ctx, id, clears)
	if err != nil {
		return err
	}
	defer done()
	entry, err := h.Context(id)
	if err != nil {
		return err
	}
	_, err = withGuest(ctx, h, access{changes: true}, func(box *sandbox) (struct{}, error) {
		defer box.guest.Watch()()
		return struct{}{}, work(ctx, box, entry)
	})
	if errors.Is(context.Cause(ctx), errContextEnded) {
		return errContextEnded
	}
	return err
}

// CreateContext starts a kernel in the given directory.
func (h *Handle) CreateContext(ctx context.Context, language Language, directory string) (store.Context, error) {
	if len(directory) > maxDirectoryBytes {
		return store.Context{}, tooLarge("cwd", len(directory), maxDirectoryBytes, "bytes")
	}
	if _, err := h.ListDirectory(ctx, nil, directory); err != nil {
		return store.Context{}, err
	}
	entry := store.Context{ID: uuid.NewString(), Language: string(language), Directory: directory}
	err := h.withTerm(ctx, func(info TermInfo) error {
		if len(info.Contexts) >= MaxContexts {
			return ErrTooManyContexts
		}
		return h.session.commitTerm(ctx, func(term *store.Term) { term.Contexts = append(slices.Clone(term.Contexts), entry) })
	})
	if err != nil {
		return store.Context{}, err
	}
	if err := h.RestartContext(ctx, entry.ID); err != nil {
		undo, cancel := context.WithTimeout(context.WithoutCancel(ctx), answerTimeout)
		defer cancel()
		_ = h.RemoveContext(undo, entry.ID) // if it stays, it is listed
		return store.Context{}, err
	}
	return entry, nil
}

// RestartContext replaces a context's kernel, and aborts any cell in it.
func (h *Handle) RestartContext(ctx context.Context, id string) error {
	return h.withDeadContext(ctx, id, func(box *sandbox, entry store.Context) error {
		entry.Run = "" // its loss was asked for
		k, err := h.session.contextKernel(ctx, box, &entry, h.session.remark)
		if err == nil {
			k.Close()
		}
		return err
	})
}

// RemoveContext ends a context's kernel, and aborts any cell in it.
func (h *Handle) RemoveContext(ctx context.Context, id string) error {
	return h.withDeadContext(ctx, id, func(*sandbox, store.Context) error {
		return h.session.commitTerm(ctx, func(term *store.Term) {
			term.Contexts = slices.DeleteFunc(slices.Clone(term.Contexts), func(c store.Context) bool { return c.ID == id })
		})
	})
}

// withDeadContext aborts the context's cells, running or waiting, and kills its kernel.
func (h *Handle) withDeadContext(ctx context.Context, id string, work func(*sandbox, store.Context) error) error {
	return h.withContext(ctx, id, true, func(ctx context.Context, box *sandbox, entry store.Context) error {
		if err := box.guest.KillKernel(ctx, id, guest.StopRestart); err != nil {
			return err
		}
		return work(box, entry)
	})
}

// contextKernel connects to a context's kernel for the length of one call, and
// starts it if need be. tell hears of any loss before the record forgets it.
func (s *session) contextKernel(ctx context.Context, box *sandbox, entry *store.Context, tell func(string)) (*kernel.Kernel, error) {
	record := s.snapshot()
	if record.Sandbox == nil {
		return nil, whyNoSandbox(&record)
	}
	profile, place := s.manager.profile(record.Profile), map[string]string{DirectoryVariable: entry.Directory}
	process, err := box.idleContext(ctx, entry.ID, overlay(profile.Env, record.Env, place))
	if err != nil {
		return nil, sandboxError("start the context's kernel", err)
	}
	k, err := box.connectKernel(ctx, entry.ID, process)
	if err != nil {
		if ctx.Err() == nil && box.connected() { // the next call starts another, and says so
			err = errors.Join(err, box.guest.KillKernel(ctx, entry.ID, guest.StopTimeout))
		}
		return nil, sandboxError("reach the context's kernel", err)
	}
	if process.Run == entry.Run {
		return k, nil
	}
	if entry.Run != "" {
		tell(contextLoss(process.LastExit, entry.Run, record.Sandbox))
	}
	if err := prepare(ctx, k, place, profile.Startup); err != nil {
		tell(fmt.Sprintf("The context's new kernel could not be set up: %.300s.", err))
	}
	if err = context.Cause(ctx); err == nil {
		entry.Run = process.Run
		err = s.commitContext(ctx, *entry)
	}
	if err != nil {
		k.Close()
		return nil, err
	}
	return k, nil
}

func (s *session) commitContext(ctx context.Context, entry store.Context) error {
	return s.commitTerm(ctx, func(term *store.Term) {
		term.Contexts = slices.Clone(term.Contexts)
		if i := slices.IndexFunc(term.Contexts, func(c store.Context) bool { return c.ID == entry.ID }); i >= 0 {
			term.Contexts[i] = entry
		}
	})
}

func contextLoss(exit *guest.Exit, run string, sandbox *store.Sandbox) string {
	const lost = "This context's variables and imports were lost."
	switch {
	case exit == nil || exit.Run != run:
		return "The sandbox was paused, forked or restarted, and only the default context's variables are saved. " + lost
	case exit.Killed == guest.StopRestart:
		return "The context was restarted. " + lost
	default:
		return exitCause(exit, run, sandbox.Limits) + " " + lost
	}
}
