package session

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/kernelboxd/kernelboxd/internal/store"
)

// CheckpointTerm saves a session with a term for [Handle.ForkTerm], in its
// turn. It leaves a paused one paused.
func (h *Handle) CheckpointTerm(ctx context.Context) (id string, err error) {
	info, err := h.Term()
	if err != nil {
		return "", err
	}
	if record := h.session.snapshot(); info.Paused && record.Hibernated {
		return record.Saved.Head, nil
	}
	entered := Handle{session: h.session, tenant: h.tenant, secret: info.Secret}
	return entered.presentCheckpoint(ctx)
}

// ForkTerm starts a new session from a checkpoint, with a term like this one's
// and a secret of its own. A fork that cannot start is deleted.
func (h *Handle) ForkTerm(ctx context.Context, to ThreadID, checkpoint string, length time.Duration) (TermInfo, error) {
	parent, err := h.Term()
	if err != nil {
		return TermInfo{}, err
	}
	fork, err := h.session.manager.Open(ctx, h.tenant, to)
	if err != nil {
		return TermInfo{}, err
	}
	defer fork.Close()
	if _, err := h.Fork(ctx, to, checkpoint); err != nil {
		return TermInfo{}, err
	}
	// The term comes before the sandbox, whose hosts it may narrow.
	term := parent.Term
	term.Secret, term.Request, term.Paused = rand.Text(), "", true
	from := h.session.snapshot()
	err = fork.session.commit(ctx, 0, func(record *store.Record) {
		record.Term = &term
		if from.Hibernated && from.Saved.Head == checkpoint { // it wakes as its parent would
			record.Saved.FilesOnly, record.Notice = from.Saved.FilesOnly, from.Notice
		}
	})
	var info TermInfo
	if err == nil {
		info, err = fork.Resume(ctx, length, false)
	}
	if err != nil {
		undo, cancel := context.WithTimeout(context.WithoutCancel(ctx), engineTimeout)
		defer cancel()
		_, _ = fork.Delete(undo) // if it stays, it is listed
	}
	return info, err
}
