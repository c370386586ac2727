package session

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kernelboxd/kernelboxd/internal/checkpoint"
	"github.com/kernelboxd/kernelboxd/internal/guest"
	"github.com/kernelboxd/kernelboxd/internal/store"
)

const (
	// saveTimeout bounds saving or loading one checkpoint.
	saveTimeout = 10 * time.Minute
	// The parts of a checkpoint: the variables, and the guest's archives under a prefix.
	variablesPart = "variables"
	filesPrefix   = "files/"
)

var errOutdated = errors.New("the session's kernel was replaced meanwhile")

// capture is a checkpoint that is being taken. It holds the session's saving lock.
type capture struct {
	*session
	ctx    context.Context
	cancel context.CancelFunc
	record store.Record // as it was when the state was fixed
	edits  int
	kind   string
	began  time.Time
	draft  *checkpoint.Draft
	meta   checkpointMeta

	variablesDone chan struct{}
	variablesErr  error
}

// takeCheckpoint saves the state. Only the running job may call it.
func (s *session) takeCheckpoint(ctx context.Context, kind string) (*source, error) {
	c, err := s.beginCapture(ctx, kind)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, c.cancel)()
	return c.finish()
}

// beginCapture fixes the state: it forks the kernel and stores the files. Only
// the running job may call it. Once it has returned, cells may run again, and
// finish must be called.
func (s *session) beginCapture(ctx context.Context, kind string) (*capture, error) {
	box, err := s.existing(ctx)
	if err != nil {
		return nil, err
	}
	k, err := s.kernelOf(ctx, box)
	if err != nil {
		return nil, err
	}
	if err := s.saving.acquire(ctx); err != nil {
		return nil, err
	}
	c := &capture{session: s, kind: kind, began: time.Now(), variablesDone: make(chan struct{})}
	c.ctx, c.cancel = context.WithTimeout(s.ctx, saveTimeout)
	defer context.AfterFunc(ctx, c.cancel)()
	s.mu.Lock()
	c.record, c.edits, s.stopSaving = s.record, s.edits, c.cancel
	if s.cell == nil || !s.cell.forModel() { // or its reply is about to tell
		c.meta.Untold = c.record.Notice
	}
	s.mu.Unlock()
	c.draft = s.shelf(&c.record).Begin(s.manager.config.MaxCheckpointBytes)
	if c.record.Sandbox == nil {
		return nil, c.end(ErrExpired)
	}
	c.meta.Image, c.meta.Undone = c.record.Sandbox.Image, c.record.Saved.Undone
	if err := c.noteProcesses(box); err != nil {
		return nil, c.end(fmt.Errorf("list the processes: %w", err))
	}

	stream, err := box.saveVariables(c.ctx, k)
	if err != nil {
		return nil, c.end(fmt.Errorf("save the variables: %w", err))
	}
	go func() {
		defer close(c.variablesDone)
		defer stream.close()
		c.variablesErr = c.draft.Put(c.ctx, variablesPart, "", stream)
		c.meta.Skipped = stream.skipped
	}()
	if err := c.storeFiles(box); err != nil {
		c.cancel()
		<-c.variablesDone
		return nil, c.end(fmt.Errorf("save the files: %w", err))
	}
	return c, nil
}

// storeFiles reads only the archives that have changed since the head.
func (c *capture) storeFiles(box *sandbox) error {
	plan, err := box.guest.PlanArchive(c.ctx)
	if err != nil {
		return err
	}
	for _, skipped := range plan.Skipped {
		c.meta.SkippedFiles = append(c.meta.SkippedFiles, Skipped{Name: skipped.Name, Reason: skipped.Reason})
	}
	var previous *checkpoint.Manifest
	if head, err := c.openCheckpoint(c.ctx, c.record.Saved.Head); err == nil {
		previous = head.manifest
	}
	for _, part := range plan.Parts {
		// A chunk may have been found damaged since, and then the part is read again.
		if old, has := previous.Part(filesPrefix + part.Name); has && old.Fingerprint == part.Fingerprint && c.draft.Reuse(old) == nil {
			continue
		}
		if err := c.storeArchive(box, part); err != nil {
			return err
		}
	}
	return nil
}

func (c *capture) storeArchive(box *sandbox, part guest.ArchivePart) error {
	archive, err := box.guest.ReadArchive(c.ctx, part.Name)
	if err != nil {
		return err
	}
	defer archive.Close()
	return c.draft.Put(c.ctx, filesPrefix+part.Name, part.Fingerprint, archive)
}

// finish waits for the variables, and makes the checkpoint the session's head.
func (c *capture) finish() (*source, error) {
	if <-c.variablesDone; c.variablesErr != nil {
		return nil, c.end(fmt.Errorf("save the variables: %w", c.variablesErr))
	}
	manifest, err := c.draft.Commit(c.ctx, mustMarshal(c.meta))
	if err != nil {
		return nil, c.end(err)
	}
	entry := store.Checkpoint{ID: manifest.ID, Kind: c.kind, CreatedAt: time.Now(), Execution: c.record.Executions}
	if err := c.publish(entry); err != nil {
		return nil, c.end(err)
	}
	c.manager.config.Observer.CheckpointStored(manifest.Bytes, manifest.StoredBytes)
	c.emit(Event{Type: EventCheckpointed, Execution: entry.Execution, Detail: entry.ID})
	return &source{Checkpoint: entry, checkpointMeta: c.meta, manifest: manifest}, c.end(nil)
}

func (c *capture) publish(entry store.Checkpoint) error {
	s := c.session
	s.mu.Lock()
	edited, before, wanted := s.edits != c.edits, len(s.record.Saved.Checkpoints), s.wanted
	s.mu.Unlock()
	err := s.commit(c.ctx, 0, func(record *store.Record) {
		if record.Sandbox != nil && record.Sandbox.KernelRun == c.record.Sandbox.KernelRun {
			record.Saved = withHead(record.Saved, entry, s.manager.config.MaxCheckpoints, wanted)
			record.Saved.Dirty = edited
		}
	})
	s.mu.Lock()
	if s.edits != c.edits {
		s.editedLocked()
	}
	saved := s.record.Saved
	s.mu.Unlock()
	switch {
	case err != nil:
		return err
	case saved.Head != entry.ID:
		return errOutdated
	case len(saved.Checkpoints) <= before:
		s.collectLater()
	}
	return nil
}

// end gives up the saving lock, and reports a failure that was not a cancellation.
func (c *capture) end(err error) error {
	s := c.session
	failed := err != nil && !errors.Is(c.ctx.Err(), context.Canceled) || isAny(err, checkpoint.ErrTooLarge, checkpoint.ErrFull, checkpoint.ErrUnavailable)
	c.cancel()
	c.draft.Discard()
	outcome := "cancelled"
	s.mu.Lock()
	s.stopSaving = nil
	if failed {
		s.saveFailedAt, outcome = time.Now(), "failed"
	} else if err == nil {
		s.saveFailedAt, outcome = time.Time{}, "ok"
	}
	s.mu.Unlock()
	s.manager.config.Observer.CheckpointEnded(c.kind, outcome, time.Since(c.began))
	s.saving.release()
	if errors.Is(err, checkpoint.ErrTooLarge) {
		err = fmt.Errorf("%w: the limit is %s. Delete variables or files, or raise --max-checkpoint-bytes",
			checkpoint.ErrTooLarge, describeBytes(s.manager.config.MaxCheckpointBytes))
	}
	if failed {
		s.log.Warn("could not take a checkpoint", "err", err)
		s.emit(Event{Type: EventCheckpointFailed, Detail: describeFailure(err)})
		s.collectLater()
	}
	return checkpointError(err)
}

// describeFailure says why a checkpoint failed, without what only the operator should see.
func describeFailure(err error) string {
	_, storeDown := errors.AsType[*store.UnavailableError](err)
	switch {
	case storeDown, errors.Is(err, checkpoint.ErrUnavailable):
		return "its store is not answering"
	case errors.Is(err, checkpoint.ErrFull):
		return "its store is full"
	default:
		return fmt.Sprintf("%.300s", err)
	}
}
