package session

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kernelboxd/kernelboxd/internal/checkpoint"
	"github.com/kernelboxd/kernelboxd/internal/store"
)

// The kinds of checkpoint, by what asked for it.
const (
	kindManual = "manual"
	kindAuto   = "auto"
	kindStep   = "step"
)

// autoKept is how many automatic checkpoints stay. The older stands in if the newer is damaged.
const autoKept = 2

// Checkpoint describes a saved state. Its JSON is served, and stored in replies.
type Checkpoint struct {
	ID          string    `json:"id"`
	Kind        string    `json:"kind" doc:"manual, auto or step."`
	CreatedAt   time.Time `json:"created_at"`
	Execution   int64     `json:"execution" doc:"The number of the last cell before it."`
	Bytes       int64     `json:"bytes" doc:"Of its variables and files."`
	StoredBytes int64     `json:"stored_bytes" doc:"What it added to the store."`
	Skipped     []Skipped `json:"skipped" nullable:"false" doc:"What could not be saved."`
}

// Skipped is a variable, a file or a process that a checkpoint lacks.
type Skipped struct {
	Name   string `json:"name"`
	Reason string `json:"reason"`
}

// checkpointMeta is the session's part of a manifest, and so a stored format.
type checkpointMeta struct {
	Image        string       `json:"image"`
	Skipped      []Skipped    `json:"skipped,omitempty"`
	SkippedFiles []Skipped    `json:"skipped_files,omitempty"`
	Undone       []store.Span `json:"undone,omitempty"`
	Running      []int        `json:"running,omitempty"` // the pids of its processes
	Lost         *store.Lost  `json:"lost,omitempty"`
	// Untold is a loss that the state already lacks, and that the model had not heard of.
	Untold *store.Notice `json:"untold,omitempty"`
}

// source is a checkpoint whose manifest has been read.
type source struct {
	store.Checkpoint
	checkpointMeta
	manifest *checkpoint.Manifest
}

func (src *source) describe() Checkpoint {
	return Checkpoint{
		ID:          src.ID,
		Kind:        src.Kind,
		CreatedAt:   src.CreatedAt.UTC(),
		Execution:   src.Execution,
		Bytes:       src.manifest.Bytes,
		StoredBytes: src.manifest.StoredBytes,
		Skipped:     append(append([]Skipped{}, src.Skipped...), src.leftBehind()...),
	}
}

func (m *Manager) checkpointsOn() error {
	if m.config.Checkpoints == nil {
		return ErrCheckpointsOff
	}
	return nil
}

// shelf is named by the kernel id, so that a later session with the same thread id shares nothing.
func (s *session) shelf(record *store.Record) *checkpoint.Shelf {
	return s.manager.config.Checkpoints.Shelf(s.key.Tenant, record.KernelID)
}

func findCheckpoint(saved *store.Saved, id string) (store.Checkpoint, bool) {
	i := slices.IndexFunc(saved.Checkpoints, func(c store.Checkpoint) bool { return c.ID == id })
	if i < 0 {
		return store.Checkpoint{}, false
	}
	return saved.Checkpoints[i], true
}

func (s *session) openCheckpoint(ctx context.Context, id string) (*source, error) {
	if err := s.manager.checkpointsOn(); err != nil {
		return nil, err
	}
	record := s.snapshot()
	entry, found := findCheckpoint(&record.Saved, id)
	if !found {
		return nil, fmt.Errorf("%w: %.80q", ErrNoCheckpoint, id)
	}
	ctx, cancel := context.WithTimeout(ctx, engineTimeout)
	defer cancel()
	manifest, err := s.shelf(&record).Manifest(ctx, id)
	if err != nil {
		return nil, fmt.Errorf("open the checkpoint %s: %w", id, err)
	}
	src := &source{Checkpoint: entry, manifest: manifest}
	if err := json.Unmarshal(manifest.Meta, &src.checkpointMeta); err != nil {
		return nil, fmt.Errorf("open the checkpoint %s: %w: %w", id, checkpoint.ErrCorrupt, err)
	}
	return src, nil
}

// Checkpoint saves the session's variables and files, in its turn.
func (h *Handle) Checkpoint(ctx context.Context) (Checkpoint, error) {
	s := h.session
	if err := s.manager.checkpointsOn(); err != nil {
		return Checkpoint{}, err
	}
	defer s.use()()
	var taken *source
	err := s.inTurn(ctx, func(ctx context.Context) (err error) {
		if _, err = h.awake(ctx); err == nil {
			taken, err = s.takeCheckpoint(ctx, kindManual)
		}
		return err
	})
	if err != nil {
		return Checkpoint{}, err
	}
	return taken.describe(), nil
}

// Checkpoints lists the session's checkpoints, oldest first. It neither wakes
// the session nor renews it. One whose manifest is damaged is left out.
func (h *Handle) Checkpoints(ctx context.Context) ([]Checkpoint, error) {
	record := h.session.snapshot()
	if !exists(&record) {
		return nil, ErrNotFound
	}
	list := []Checkpoint{}
	for _, entry := range record.Saved.Checkpoints {
		src, err := h.session.openCheckpoint(ctx, entry.ID)
		if isAny(err, checkpoint.ErrCorrupt, ErrNoCheckpoint) {
			continue
		}
		if err != nil {
			return nil, err
		}
		list = append(list, src.describe())
	}
	return list, nil
}

// checkpointError names a failure that has no better name, and leaves the others theirs.
func checkpointError(err error) error {
	_, storeDown := errors.AsType[*store.UnavailableError](err)
	if err == nil || storeDown || isAny(err, checkpoint.ErrTooLarge, checkpoint.ErrFull, checkpoint.ErrUnavailable, ErrMoved, ErrDraining) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrCheckpointFailed, err)
}
