package session

import (
	"context"
	"crypto/subtle"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/kernelboxd/kernelboxd/container"
	"github.com/kernelboxd/kernelboxd/internal/egress"
	"github.com/kernelboxd/kernelboxd/internal/store"
)

// A session with a term lives for a set time, and is then deleted or paused.
// Until then it keeps its sandbox however idle it is, since a checkpoint would
// not bring its processes back. Its secret admits calls to it alone.

// Errors of sessions with a term. One that has ended is [ErrNotFound].
var (
	ErrPaused      = errors.New("the session is paused")
	ErrWrongSecret = errors.New("that is not the session's secret")
)

// termState is what a session with a term keeps in memory.
type termState struct {
	changing    lock        // while the term begins, pauses, resumes or ends; taken before the queue
	pausing     atomic.Bool // no call is admitted, since the checkpoint would miss what it changed
	contexts    contextTurns
	connections connections
}

func newTermState() termState {
	return termState{changing: newLock(), contexts: contextTurns{lines: map[string]*contextLine{}}}
}

// TermInfo describes a session with a term. It holds the secret.
type TermInfo struct {
	Info
	store.Term
	Tenant    string
	Limits    container.Limits
	Egress    egress.Policy // its profile's
	Retention time.Duration // how long it is kept once paused; 0 is for ever
}

func termRuns(record *store.Record) bool { return record.Term != nil && !record.Term.Paused }

func termOver(record *store.Record) bool {
	return termRuns(record) && !time.Now().Before(record.Term.EndsAt)
}

// liveTerm is nil if the record has no term, or is as good as deleted.
func liveTerm(record *store.Record) *store.Term {
	hasState := record.Hibernated || record.Sandbox != nil && record.Sandbox.Started
	if record.Term == nil || !hasState || outOfTime(record) || termOver(record) && !record.Term.PauseAtEnd {
		return nil
	}
	return record.Term
}

func (m *Manager) describeTerm(record *store.Record) (TermInfo, error) {
	term := liveTerm(record)
	if term == nil {
		return TermInfo{}, ErrNotFound
	}
	profile := m.profile(record.Profile)
	info := TermInfo{
		Info: m.describe(record), Term: *term, Tenant: record.Tenant,
		Limits: profile.Limits, Egress: profile.Egress, Retention: m.config.Retention,
	}
	if record.Sandbox != nil {
		info.Limits = record.Sandbox.Limits
	}
	// Nothing tends a session with no sandbox, so its pause may not be recorded yet.
	info.Paused = term.Paused || termOver(record) && record.Sandbox == nil
	return info, nil
}

// Term neither wakes the session nor renews it.
func (h *Handle) Term() (TermInfo, error) {
	record := h.session.snapshot()
	return h.session.manager.describeTerm(&record)
}

// DescribeTerm is [Handle.Term] for a session that another replica may own.
func (m *Manager) DescribeTerm(ctx context.Context, tenant Tenant, thread ThreadID) (TermInfo, error) {
	record := m.freshest(&store.Record{Key: store.Key{Tenant: tenant.Name, Thread: string(thread)}})
	if !exists(record) {
		stored, err := m.config.Store.Get(ctx, record.Key)
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return TermInfo{}, fmt.Errorf("read the session: %w", err)
		}
		record = &stored
	}
	return m.describeTerm(record)
}

// EachTerm visits a tenant's sessions that have a term.
func (m *Manager) EachTerm(ctx context.Context, tenant Tenant, visit func(TermInfo)) error {
	for after := ""; ; {
		records, err := m.config.Store.List(ctx, tenant.Name, after, listBatch)
		if err != nil {
			return fmt.Errorf("list the sessions: %w", err)
		}
		for i := range records {
			if info, err := m.describeTerm(m.freshest(&records[i])); err == nil {
				visit(info)
			}
		}
		if len(records) < listBatch {
			return nil
		}
		after = records[len(records)-1].Thread
	}
}

// CheckSecret takes the same time however much of the secret is right.
func (t *TermInfo) CheckSecret(secret string) error {
	if subtle.ConstantTimeCompare([]byte(secret), []byte(t.Secret)) != 1 {
		return ErrWrongSecret
	}
	return nil
}

// EnterTerm admits a call by the session's secret. From then on the handle
// neither starts the session afresh nor wakes it from a pause.
func (h *Handle) EnterTerm(ctx context.Context, secret string, mayResume bool) error {
	h.secret = secret
	err := h.admit()
	if !errors.Is(err, ErrPaused) {
		return err
	}
	return h.withTerm(ctx, func(info TermInfo) error {
		switch {
		case !info.Paused:
			return nil
		case !info.AutoResume || !mayResume:
			return ErrPaused
		}
		return h.resume(ctx, max(info.Length, minAutoResume))
	})
}

// minAutoResume leaves a call that resumes a session the time to do its work.
const minAutoResume = 5 * time.Minute

// admit says why a handle that a secret has entered may not use the session now.
func (h *Handle) admit() error {
	if h.secret == "" {
		return nil
	}
	info, err := h.Term()
	if err != nil {
		return err
	}
	if info.CheckSecret(h.secret) != nil {
		return ErrNotFound // another session has its id now
	}
	if info.Paused || h.session.term.pausing.Load() || !time.Now().Before(info.EndsAt) {
		return ErrPaused
	}
	return nil
}

// BeginTerm makes the session. If it has a term already, it returns that one.
func (h *Handle) BeginTerm(ctx context.Context, options Options, term store.Term) (TermInfo, error) {
	s := h.session
	if term.PauseAtEnd {
		if err := s.manager.checkpointsOn(); err != nil {
			return TermInfo{}, fmt.Errorf("%w, so nothing can be paused", err)
		}
	}
	if err := s.term.changing.acquire(ctx); err != nil {
		return TermInfo{}, err
	}
	defer s.term.changing.release()
	if info, err := h.Term(); err == nil {
		return info, nil
	}
	if _, err := s.deleteIf(ctx, func(record *store.Record) bool { return record.Term != nil }); err != nil {
		return TermInfo{}, err
	}
	if _, err := h.Info(); err == nil {
		return TermInfo{}, ErrExists
	}
	term.EndsAt = time.Now().Add(bootTimeout + term.Length) // the start is not counted
	options.term = &term
	if _, err := h.Ensure(ctx, options); err != nil {
		return TermInfo{}, err
	}
	if err := s.renewTerm(context.WithoutCancel(ctx), term.Length); err != nil {
		return TermInfo{}, err
	}
	return h.Term()
}

// withTerm keeps others from changing the term, after seeing to one that is over.
func (h *Handle) withTerm(ctx context.Context, change func(TermInfo) error) error {
	s := h.session
	if err := s.term.changing.acquire(ctx); err != nil {
		return err
	}
	defer s.term.changing.release()
	if err := s.closeTerm(ctx); err != nil {
		return err
	}
	info, err := h.Term()
	if err != nil {
		return err
	}
	return change(info)
}

// withChangedTerm leaves the old term to those who hold a snapshot.
func withChangedTerm(record *store.Record, change func(*store.Term)) {
	if record.Term != nil {
		term := *record.Term
		change(&term)
		record.Term = &term
	}
}

func (s *session) commitTerm(ctx context.Context, change func(*store.Term)) error {
	return s.commit(ctx, 0, func(record *store.Record) { withChangedTerm(record, change) })
}

func (s *session) renewTerm(ctx context.Context, length time.Duration) error {
	end := time.Now().Add(length)
	return s.commitTerm(ctx, func(term *store.Term) { term.Length, term.EndsAt, term.Paused = length, end, false })
}

// SetTerm has the term end after length from now, be that sooner or later than before.
func (h *Handle) SetTerm(ctx context.Context, length time.Duration) error {
	return h.withTerm(ctx, func(info TermInfo) error {
		if info.Paused {
			return ErrPaused
		}
		return h.session.renewTerm(ctx, length)
	})
}

// tendTerm sees to a term that ran out while nobody asked about it.
func (s *session) tendTerm() {
	if s.term.changing.acquire(s.ctx) != nil {
		return
	}
	err := s.closeTerm(s.ctx)
	s.term.changing.release()
	if err != nil {
		s.log.Debug("could not end the session's term yet", "err", err)
		pause(s.ctx, saveRetryDelay)
	}
}

// closeTerm deletes or pauses a session whose term is over. The caller holds the term's lock.
func (s *session) closeTerm(ctx context.Context) error {
	record := s.snapshot()
	switch {
	case !termOver(&record):
		return nil
	case record.Term.PauseAtEnd && liveTerm(&record) != nil:
		return s.pauseAtEnd(ctx, record.Term.FilesOnlyAtEnd)
	}
	_, err := s.deleteIf(ctx, termOver)
	return err
}
