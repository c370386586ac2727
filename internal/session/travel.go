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
	var way route // the first step follows the origin, whatever its parents
	if len(travel.Runs) == 0 {
		travel = withRun(travel, s.origin(ctx))
	} else if way, err = routeTo(&travel, step); err != nil {
		return false, err
	}
	s.want(travel.Runs[way.target].End)
	defer s.want("")
	if travel.Open {
		travel = s.sealed(ctx, travel)
	}
	if way.target != travel.At {
		if moved, err = h.moveTo(ctx, &travel, way.target); err != nil {
			return false, err
		}
	}
	if way.turn != "" && travel.Drifted {
		travel = withRun(travel, store.StepRun{Step: way.turn, End: s.pinState(ctx)})
	}
	if !way.joins {
		travel = withRun(travel, store.StepRun{Step: step.ID, Replay: step.Replay})
	}
	travel.Open, travel.Drifted, travel.Uploads = true, false, nil
	if err := s.setTravel(ctx, travel); err != nil {
		return false, err
	}
	return moved, s.flush(ctx) // or after a crash, what this step does would pass for the last one's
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

// moveTo goes to the end of a run, and reports whether that took a restore. The
// travel is saved with the new sandbox, or a crash between the two would leave
// the session on a branch it is not on.
func (h *Handle) moveTo(ctx context.Context, travel *store.Travel, target int) (restored bool, err error) {
	s := h.session
	if err := s.setTravel(ctx, *travel); err != nil { // the seal holds even if the move fails
		return false, err
	}
	run := travel.Runs[target]
	if run.End != "" && run.End == travel.Runs[travel.At].End && !travel.Drifted {
		travel.At = target // the steps between them only read
		return false, nil
	}
	var src *source
	if !run.Empty {
		if src, err = s.openCheckpoint(ctx, run.End); errors.Is(err, ErrNoCheckpoint) {
			return false, errCollected
		} else if err != nil {
			return false, err
		}
	}
	travel.At, travel.Drifted = target, len(travel.Uploads) > 0
	return true, h.replace(ctx, src, travel, nil)
}

// setTravel fails once ctx has ended, since an end that went unsaved for that
// reason alone must not be recorded as lost.
func (s *session) setTravel(ctx context.Context, travel store.Travel) error {
	if err := context.Cause(ctx); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.record.Sandbox != nil {
		s.record.Saved.Travel = travel
		s.saveSoonLocked()
	}
	return nil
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
	travel.Drifted = true
	_ = s.setTravel(ctx, travel) // the caller's own work fails with the same cause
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
