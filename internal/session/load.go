package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kernelboxd/kernelboxd/internal/checkpoint"
	"github.com/kernelboxd/kernelboxd/internal/guest"
	"github.com/kernelboxd/kernelboxd/internal/store"
	"github.com/kernelboxd/kernelboxd/kernel"
)

const (
	// maxFallbacks is how many checkpoints are tried when the newer ones are damaged.
	maxFallbacks = 3
	// maxNamed is how many cells, or variables, a notice names.
	maxNamed = 8
	// maxIdleRecoveries stops variables that kill each new kernel by themselves.
	maxIdleRecoveries = 3
)

// loaded is what came back from a checkpoint.
type loaded struct {
	source    *source
	variables bool      // false if only its files did
	harmful   bool      // its variables crashed the kernel
	missing   []Skipped // what it never held, and what would not load
}

// loadInto fills a new sandbox. If the variables crash its kernel, the files still count.
func (s *session) loadInto(ctx context.Context, fresh *spare, src *source, filesOnly bool) (loaded, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, saveTimeout, errStuck)
	defer cancel()
	if err := s.saving.acquire(ctx); err != nil {
		return loaded{}, err
	}
	defer s.saving.release()
	record := s.snapshot()
	shelf, box := s.shelf(&record), fresh.box
	if err := box.loadFiles(ctx, shelf, src.manifest); err != nil {
		if isCheckpointFault(err) {
			return loaded{}, err
		}
		return loaded{}, sandboxError("restore the files", err)
	}
	fresh.plan.Lost = src.lostProcesses()
	result := loaded{source: src, missing: src.leftBehind()}
	k := box.liveKernel()
	if filesOnly {
		return result, nil
	}
	if k == nil {
		return loaded{}, sandboxError("restore the variables", errStuck)
	}
	missing, err := src.loadVariables(ctx, box, k, shelf)
	switch {
	case err == nil:
		result.variables, result.missing = true, append(missing, result.missing...)
		return result, nil
	case isCheckpointFault(err):
		return loaded{}, err
	case calledOff(ctx) || !box.connected():
		return loaded{}, sandboxError("restore the variables", err)
	}
	s.log.Warn("a checkpoint's variables could not be loaded", "checkpoint", src.ID, "err", err)
	result.harmful, fresh.plan.KernelRun = true, ""
	return result, box.killKernel(s.ctx, guest.StopRestart)
}

// calledOff reports whether a load ended for its caller's reasons, which say nothing against the checkpoint.
func calledOff(ctx context.Context) bool {
	return ctx.Err() != nil && !errors.Is(context.Cause(ctx), errStuck)
}

func (b *sandbox) loadFiles(ctx context.Context, shelf *checkpoint.Shelf, manifest *checkpoint.Manifest) error {
	for _, part := range manifest.Parts {
		if strings.HasPrefix(part.Name, filesPrefix) {
			archive := shelf.Read(ctx, part)
			if err := errors.Join(b.guest.WriteArchive(ctx, archive), archive.Close()); err != nil {
				return err
			}
		}
	}
	return b.guest.FinishArchives(ctx)
}

func (src *source) loadVariables(ctx context.Context, box *sandbox, k *kernel.Kernel, shelf *checkpoint.Shelf) ([]Skipped, error) {
	part, has := src.manifest.Part(variablesPart)
	if !has {
		return nil, fmt.Errorf("%w: it has no variables", checkpoint.ErrCorrupt)
	}
	missing, err := box.loadVariables(ctx, k, shelf, part)
	return slices.Concat(src.Skipped, missing), err
}

// lineage lists the head, and then the earlier checkpoints that it grew from.
func lineage(saved *store.Saved) []string {
	var ids []string
	for _, c := range slices.Backward(saved.Checkpoints) {
		if c.ID == saved.Head || len(ids) > 0 && len(ids) < maxFallbacks && !isUndone(saved.Undone, c.Execution) {
			ids = append(ids, c.ID)
		}
	}
	return ids
}

func isUndone(undone []store.Span, number int64) bool {
	return slices.ContainsFunc(undone, func(span store.Span) bool { return span.First <= number && number <= span.Last })
}

// recoverVariables gives a new kernel the variables of the last whole
// checkpoint, and says so in the notice. The files are left as they are.
func (s *session) recoverVariables(ctx context.Context, box *sandbox, k *kernel.Kernel) error {
	if s.manager.config.Checkpoints == nil {
		return nil
	}
	ctx, cancel := context.WithTimeoutCause(ctx, saveTimeout, errStuck)
	defer cancel()
	if err := s.saving.acquire(ctx); err != nil {
		return err
	}
	defer s.saving.release()
	s.mu.Lock()
	record := s.record
	s.stopSaving = cancel
	s.recoveries++
	futile := s.recoveries > maxIdleRecoveries
	s.mu.Unlock()
	switch {
	case record.Saved.Head == "" || record.Saved.FilesOnly:
		return nil
	case futile:
		s.giveUpVariables(leftHarmful)
		return nil
	}
	for _, id := range lineage(&record.Saved) {
		src, err := s.openCheckpoint(ctx, id)
		var missing []Skipped
		if err == nil {
			missing, err = src.loadVariables(ctx, box, k, s.shelf(&record))
		}
		switch {
		case err == nil:
			s.noteRecovery(ctx, &record, src, missing)
			return nil
		case errors.Is(err, checkpoint.ErrCorrupt):
			s.log.Warn("a checkpoint is damaged", "checkpoint", id, "err", err)
		case isCheckpointFault(err), calledOff(ctx), !box.connected():
			s.mu.Lock()
			s.recoveries--
			s.mu.Unlock()
			return err
		default:
			s.giveUpVariables(leftHarmful)
			return sandboxError("restore the variables", errors.Join(err, box.killKernel(s.ctx, guest.StopRestart)))
		}
	}
	s.giveUpVariables(leftDamaged)
	return nil
}

const (
	leftHarmful = "The checkpoint's variables crash the kernel, so variables and imports were lost; files were kept."
	leftDamaged = "The checkpoint is damaged, so variables and imports were lost; files were kept."
)

func (s *session) giveUpVariables(left string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.record.Saved.FilesOnly = true
	s.renoticeLocked(StateLost, left)
}

func (s *session) noteRecovery(ctx context.Context, record *store.Record, src *source, missing []Skipped) {
	left := sentences(
		"Variables were restored from the last checkpoint; files were kept as they are.",
		damagedNewer(record, src),
		s.laterCells(ctx, record, src, "Changes to variables by these later cells are lost:"),
		describeMissing(missing),
	)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.renoticeLocked(StateRestored, left)
}

// renoticeLocked revises the notice of the kernel's loss. A reply may have had it already.
func (s *session) renoticeLocked(state State, left string) {
	s.record.Notice = revised(cmp.Or(s.record.Notice, &store.Notice{Cause: "The kernel was replaced."}), state, left)
	s.saveSoonLocked()
}

func sentences(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), " ")
}

func damagedNewer(record *store.Record, src *source) string {
	if src.ID == record.Saved.Head {
		return ""
	}
	return "A newer checkpoint was damaged."
}

// laterCells names the cells since a checkpoint by their first lines, which a model knows them by.
func (s *session) laterCells(ctx context.Context, record *store.Record, src *source, lead string) string {
	var names []string
	unnamed := 0
	for number := record.Executions; number > src.Execution; number-- {
		if isUndone(record.Saved.Undone, number) {
			continue
		}
		if len(names) == maxNamed {
			unnamed++
			continue
		}
		name := fmt.Sprintf("#%d", number)
		if entry, err := s.execution(ctx, number); err == nil {
			firstLine, _, _ := strings.Cut(strings.TrimSpace(entry.Code), "\n")
			name += fmt.Sprintf(" `%.50s`", firstLine)
		}
		names = append(names, name)
	}
	if len(names) == 0 {
		return ""
	}
	if unnamed > 0 {
		names = append(names, fmt.Sprintf("%d before", unnamed))
	}
	slices.Reverse(names)
	return lead + " " + strings.Join(names, ", ") + "."
}

func describeMissing(missing []Skipped) string {
	if len(missing) == 0 {
		return ""
	}
	var names []string
	for i, item := range missing {
		if i < maxNamed {
			item.Name += " (" + cmp.Or(item.Reason, "unknown reason") + ")"
		}
		names = append(names, item.Name)
	}
	return "Not restored: " + strings.Join(names, ", ") + "."
}
