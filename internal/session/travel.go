package session

import (
	"context"
	"errors"
	"slices"

	"github.com/kernelboxd/kernelboxd/internal/store"
)

// enterStep puts the session into the state that the step's history implies,
// and reports whether that took a restore. A step that follows the last one
// takes none. Only the running job may call it.
func (h *Handle) enterStep(ctx context.Context, step *Step, options Options) (moved bool, err error) {
	s := h.session
	if err := s.manager.checkpointsOn(); err != nil {
		return false, err
	}
	if _, err := h.sandbox(ctx, options); err != nil {
		return false, err
	}
	travel := s.snapshot().Saved.Travel
	if inside(&travel, step) {
		return false, nil
	}
	if len(travel.Runs) == 0 {
		travel = withRun(travel, s.origin(ctx))
		step = &Step{ID: step.ID, Run: step.Run} // none of its ancestors can be known
	}
	known, nearer := runOf(&travel, step), 0
	target := known
	if known < 0 {
		if target, nearer, err = nearestAncestor(&travel, step); err != nil {
			return false, err
		}
	}
	if travel.Open && known != travel.At {
		travel = s.sealed(ctx, travel)
	}
	if err := context.Cause(ctx); err != nil {
		return false, err // an end that was not saved for this reason must not be recorded so
	}
	if moved = target != travel.At; moved {
		if err := h.moveTo(ctx, &travel, target); err != nil {
			return false, err
		}
	}
	if known < 0 {
		if turn := turnStart(step.Parents[:nearer]); turn != "" && travel.Drifted {
			travel = withRun(travel, store.StepRun{Step: turn, End: s.pinState(ctx)})
		}
		travel = withRun(travel, store.StepRun{Step: step.ID})
	}
	s.setTravel(opened(travel, step))
	return moved, nil
}

// origin is the state that time travel first finds, and never goes behind.
func (s *session) origin(ctx context.Context) store.StepRun {
	if record := s.snapshot(); record.Saved.Head == "" && !record.Saved.Dirty {
		return store.StepRun{Empty: true}
	}
	return store.StepRun{End: s.pinState(ctx)}
}

// sealed saves the end of the open run.
func (s *session) sealed(ctx context.Context, travel store.Travel) store.Travel {
	travel.Runs = slices.Clone(travel.Runs)
	travel.Runs[travel.At].End, travel.Open = s.pinState(ctx), false
	return travel
}

// pinState returns a checkpoint of the present state, or "" if none could be
// taken. That must not stop the conversation; only a rewind to here is refused.
func (s *session) pinState(ctx context.Context) string {
	if s.saving.acquire(ctx) != nil { // a checkpoint may be about to become the head
		return ""
	}
	s.mu.Lock()
	saved := &s.record.Saved
	head := saved.Head
	current := head != "" && !saved.Dirty && !saved.FilesOnly
	if current {
		saved.Checkpoints = slices.Clone(saved.Checkpoints)
		for i := range saved.Checkpoints {
			if c := &saved.Checkpoints[i]; c.ID == head && c.Kind == kindAuto {
				c.Kind = kindStep
			}
		}
	}
	s.mu.Unlock()
	s.saving.release()
	if current {
		return head
	}
	taken, err := s.takeCheckpoint(ctx, kindStep)
	if err != nil {
		return ""
	}
	return taken.ID
}

// moveTo restores the end of a run. The travel is saved with the new sandbox,
// or a crash between the two would leave the session on a branch it is not on.
func (h *Handle) moveTo(ctx context.Context, travel *store.Travel, target int) error {
	s := h.session
	s.setTravel(*travel) // the seal holds even if the move fails
	var src *source
	if run := travel.Runs[target]; !run.Empty {
		var err error
		if src, err = s.openCheckpoint(ctx, run.End); errors.Is(err, ErrNoCheckpoint) {
			return errCollected
		} else if err != nil {
			return err
		}
	}
	travel.At, travel.Drifted = target, len(travel.Uploads) > 0
	return h.replace(ctx, src, travel, nil)
}

func (s *session) setTravel(travel store.Travel) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.record.Sandbox != nil {
		s.record.Saved.Travel = travel
		s.saveSoonLocked()
	}
}

// leaveStep is called before a call with no step changes the state. What it
// does belongs to the history that follows, so the open run ends here. Only the
// running job may call it.
func (s *session) leaveStep(ctx context.Context) {
	travel := s.snapshot().Saved.Travel
	if len(travel.Runs) == 0 {
		return
	}
	if travel.Open {
		travel = s.sealed(ctx, travel)
	}
	if travel.Drifted = true; ctx.Err() == nil {
		s.setTravel(travel)
	}
}

// place does for a call outside the queue what a cell's job does for its cell.
// With no step, a change made beside a running cell is part of that cell's step.
func (h *Handle) place(ctx context.Context, step *Step, options Options, changes bool) error {
	s := h.session
	s.mu.Lock()
	travel, beside := s.record.Saved.Travel, s.cell != nil
	s.mu.Unlock()
	switch {
	case step != nil && !inside(&travel, step):
		return s.inTurn(ctx, func(ctx context.Context) error {
			_, err := h.enterStep(ctx, step, options)
			return err
		})
	case step == nil && changes && len(travel.Runs) > 0 && !travel.Drifted && !beside:
		return s.inTurn(ctx, func(ctx context.Context) error {
			s.leaveStep(ctx)
			return nil
		})
	}
	return nil
}

// noteUpload has a file that was sent between steps follow the session onto any branch.
func (s *session) noteUpload(path string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if travel := &s.record.Saved.Travel; travel.Drifted && len(travel.Uploads) < maxUploads && !slices.Contains(travel.Uploads, path) {
		travel.Uploads = append(slices.Clone(travel.Uploads), path)
		s.saveSoonLocked()
	}
}
