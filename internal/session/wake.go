package session

import (
	"fmt"

	"github.com/kernelboxd/kernelboxd/internal/checkpoint"
	"github.com/kernelboxd/kernelboxd/internal/store"
)

// wake tries the checkpoints from the newest, and then the newest one's files
// alone. Each try takes a sandbox of its own, since a failed one leaves files.
func (st *starter) wake() (*sandbox, error) {
	record := st.snapshot()
	if err := st.manager.checkpointsOn(); err != nil {
		return nil, fmt.Errorf("%w, so this hibernated session cannot be woken. Delete it, or turn them on", err)
	}
	ids := lineage(&record.Saved)
	for i, id := range append(ids, record.Saved.Head) {
		src, err := st.openCheckpoint(st.ctx, id)
		var box *sandbox
		if err == nil {
			box, err = st.attempt(st.waker(&record, src, i == len(ids)))
		}
		if !isAny(err, checkpoint.ErrCorrupt, ErrNoCheckpoint) {
			return box, err
		}
		st.log.Warn("a checkpoint is damaged", "checkpoint", id, "err", err)
	}
	return st.attempt(func(*spare) (func(*store.Record), error) {
		return func(record *store.Record) {
			record.Saved.Head = ""
			record.Notice = &store.Notice{Cause: "The session could not be woken, because its checkpoints are damaged.", FilesLost: true}
		}, nil
	})
}

func (st *starter) waker(asleep *store.Record, src *source, variablesDamaged bool) filler {
	return func(fresh *spare) (func(*store.Record), error) {
		got, err := st.loadInto(st.ctx, fresh, src, variablesDamaged || asleep.Saved.FilesOnly)
		if err != nil {
			return nil, err
		}
		notice := st.wakeNotice(asleep, &got, variablesDamaged)
		return func(record *store.Record) {
			record.Saved.Head, record.Saved.Dirty, record.Saved.FilesOnly = src.ID, false, !got.variables
			record.Notice = notice
		}, nil
	}
}

// wakeNotice is the pending one if nothing was left out.
func (s *session) wakeNotice(asleep *store.Record, got *loaded, variablesDamaged bool) *store.Notice {
	pending, src := asleep.Notice, got.source
	fellBack := pending != nil && pending.Left == leftToCheckpoint
	behind := fellBack || src.ID != asleep.Saved.Head
	state, left := StateRestored, "Its variables and files are back."
	switch {
	case got.harmful:
		state, left = StateLost, leftHarmful
	case variablesDamaged:
		state, left = StateLost, leftDamaged
	case behind && !got.variables:
		state, left = StateLost, "Variables and imports were lost; files were restored from the last checkpoint."
	case behind:
		left = "Variables and files were restored from the last checkpoint."
	case len(got.missing) == 0:
		return pending
	case !got.variables:
		state, left = StateLost, variablesLost
	}
	left = sentences(left, damagedNewer(asleep, src),
		s.laterCells(s.ctx, asleep, src, "The effects of these later cells are lost:"), describeMissing(got.missing))
	if !fellBack {
		pending = following(pending, store.Notice{Cause: "The session was saved and has been woken.", FilesOlder: behind})
	}
	return revised(pending, state, left)
}
