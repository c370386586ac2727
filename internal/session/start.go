package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/kernelboxd/kernelboxd/internal/guest"
	"github.com/kernelboxd/kernelboxd/internal/store"
)

// Ensure creates the session or starts an expired one afresh, and applies the
// options. It counts as use.
func (h *Handle) Ensure(ctx context.Context, options Options) (Info, error) {
	if err := h.check(options); err != nil {
		return Info{}, err
	}
	defer h.session.use()()
	if _, err := h.sandbox(ctx, options); err != nil {
		return Info{}, err
	}
	return h.Info()
}

// check refuses bad options before they wait in any queue.
func (h *Handle) check(options Options) error {
	if err := options.Validate(); err != nil {
		return err
	}
	if options.Profile != "" {
		if err := h.tenant.allows(options.Profile); err != nil {
			return err
		}
	}
	record := h.session.snapshot()
	return options.conflict(&record)
}

// sandbox returns the session's sandbox, and makes one if there is none. That
// goes on if ctx ends, or a caller with a short timeout would never get one.
func (h *Handle) sandbox(ctx context.Context, options Options) (*sandbox, error) {
	s := h.session
	if err := s.life.acquire(ctx); err != nil {
		return nil, err
	}
	defer s.life.release()
	record := s.snapshot()
	if err := options.conflict(&record); err != nil {
		return nil, err
	}
	box, err := s.attach()
	switch {
	case errors.Is(err, ErrNotFound), errors.Is(err, ErrExpired):
		return s.start(h.tenant, options)
	case err == nil && options.changes(&record):
		err = s.commit(ctx, 0, options.applyTo)
	}
	return box, err
}

// start gives the session a sandbox. The caller holds the life lock.
func (s *session) start(tenant Tenant, options Options) (box *sandbox, err error) {
	m := s.manager
	previous := s.snapshot()
	name := cmp.Or(options.Profile, previous.Profile, tenant.Profiles[0])
	if err := tenant.allows(name); err != nil {
		return nil, err
	}
	profile := m.profile(name)
	if profile.Image == nil {
		return nil, fmt.Errorf("%w: %q is no longer configured", ErrProfileNotAllowed, name)
	}
	if err := m.occupy(s); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			m.vacate(s)
		}
	}()

	options.applyTo(&previous)
	start := starter{session: s, profile: profile, options: options, env: previous.Env, quota: tenant.Quota, kernelID: uuid.NewString()}
	box, err = start.fromPool()
	if box == nil && err == nil {
		box, err = start.fromScratch()
	}
	if errors.Is(err, store.ErrQuota) {
		return nil, fmt.Errorf("%w: this key may have %d live at once. Delete one, or wait for one to expire", ErrQuota, tenant.Quota)
	}
	if err != nil {
		return nil, err
	}
	s.own(box)
	s.announceKernel()
	s.log.Info("session started", "sandbox", box.id, "profile", name)
	s.emit(Event{Type: EventStarted})
	return box, nil
}

func (s *session) own(box *sandbox) {
	box.owner.Store(s)
	s.mu.Lock()
	s.box = box
	s.mu.Unlock()
	if s.ctx.Err() != nil {
		s.disconnect() // the session was let go of meanwhile, and nobody else would
	}
}

// starter is one attempt to give a session a sandbox.
type starter struct {
	*session
	profile  *Profile
	options  Options
	env      map[string]string
	quota    int
	kernelID string
}

// fromPool returns nil if the pool has no sandbox to give.
func (st *starter) fromPool() (*sandbox, error) {
	pool := st.manager.pool
	spare := pool.claim(st.profile, st.env)
	if spare == nil {
		return nil, nil //nolint:nilnil // an empty pool is no failure
	}
	// The record comes first so that a refusal leaves the sandbox clean, and fit to put back.
	if err := st.save(spare.plan); err != nil {
		pool.giveBack(spare, errors.Is(err, store.ErrQuota))
		return nil, err
	}
	pool.forget(spare.plan.ID)
	ctx, cancel := context.WithTimeout(st.ctx, answerTimeout)
	defer cancel()
	err := errStuck
	if k := spare.box.liveKernel(); k != nil {
		err = prepare(ctx, k, st.env, "")
	}
	if err != nil {
		// The first cell starts another kernel, with the env. This one held nothing to mourn.
		st.log.Warn("a pooled kernel was unusable", "err", err)
		_ = spare.box.killKernel(st.ctx, guest.StopRestart)
		st.mu.Lock()
		st.record.Sandbox = withKernelRun(st.record.Sandbox, "")
		st.mu.Unlock()
	}
	return spare.box, nil
}

func (st *starter) fromScratch() (*sandbox, error) {
	m := st.manager
	plan, err := planSandbox(st.ctx, st.profile)
	if err != nil {
		return nil, err
	}
	if err := st.save(plan); err != nil {
		return nil, err
	}
	box, err := st.boot(&plan)
	if err == nil {
		if err = st.save(plan); err == nil {
			return box, nil
		}
		box.close()
	}
	// If the store cannot be told, whoever loads the record next will tell it.
	st.mu.Lock()
	lease, record := st.lease, st.record
	st.record = withoutSandbox(record)
	st.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(st.ctx), storeTimeout)
	defer cancel()
	if _, undoErr := st.abandonStart(ctx, lease, record); undoErr != nil {
		st.log.Warn("could not undo a failed start", "err", undoErr)
	}
	if m.ctx.Err() != nil {
		return nil, ErrDraining
	}
	return nil, err
}

func (st *starter) boot(plan *store.Sandbox) (*sandbox, error) {
	m := st.manager
	if err := m.boots.acquire(st.ctx); err != nil {
		return nil, err
	}
	defer m.boots.release()
	return m.boot(st.ctx, plan, st.profile, st.env)
}

func (st *starter) save(plan store.Sandbox) error {
	now := time.Now()
	return st.commit(st.ctx, st.quota, func(record *store.Record) {
		if !exists(record) {
			*record = store.Record{Version: store.FormatVersion, Key: st.key, KernelID: st.kernelID, CreatedAt: now}
		}
		record.Profile, record.Sandbox = st.profile.Name, &plan
		record.StartedAt, record.LastUsedAt = now, now
		st.options.applyTo(record)
		if plan.Started {
			record.Generation++
		}
	})
}

// withoutSandbox undoes a start. A session that never ran leaves no record.
func withoutSandbox(record store.Record) store.Record {
	if record.Generation == 0 {
		return store.Record{}
	}
	record.Sandbox = nil
	return record
}

// abandonStart removes a sandbox that never became ready, and returns the record without it.
func (s *session) abandonStart(ctx context.Context, lease store.Lease, record store.Record) (store.Record, error) {
	m := s.manager
	undone := withoutSandbox(record)
	var err error
	if exists(&undone) {
		err = m.config.Store.Save(ctx, lease, store.Update{Record: undone})
	} else {
		err = m.config.Store.Delete(ctx, lease)
	}
	if err != nil {
		return record, fmt.Errorf("undo the session's start: %w", err)
	}
	m.remove(record.Sandbox.ID)
	return undone, nil
}
