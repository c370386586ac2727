package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/kernelboxd/kernelboxd/internal/store"
)

// Ensure creates the session, wakes it or starts it afresh, and applies the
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
	return h.sandboxUnless(ctx, options, func(error) bool { return false })
}

// awake returns the session's sandbox. It wakes the session, but never starts one afresh.
func (h *Handle) awake(ctx context.Context) (*sandbox, error) {
	return h.sandboxUnless(ctx, Options{}, func(why error) bool { return !errors.Is(why, ErrHibernated) })
}

func (h *Handle) sandboxUnless(ctx context.Context, options Options, refuse func(whyNone error) bool) (*sandbox, error) {
	s := h.session
	if err := s.life.acquire(ctx); err != nil {
		return nil, err
	}
	defer s.life.release()
	record := s.snapshot()
	if err := cmp.Or(h.admit(), options.conflict(&record)); err != nil {
		return nil, err
	}
	box, err := s.attach()
	switch {
	case isAny(err, ErrNotFound, ErrExpired, ErrHibernated) && !refuse(err):
		return s.start(h.tenant, options)
	case err == nil && options.changes(&record):
		err = s.commit(ctx, 0, options.applyTo)
	}
	return box, err
}

// starter gives a session a sandbox.
type starter struct {
	*session
	profile  *Profile
	options  Options
	env      map[string]string
	quota    int
	kernelID string
}

// start needs the life lock.
func (s *session) start(tenant Tenant, options Options) (*sandbox, error) {
	m := s.manager
	record := s.snapshot()
	profile, err := m.profileFor(tenant, cmp.Or(options.Profile, record.Profile, tenant.Profiles[0]))
	if err != nil {
		return nil, err
	}
	options.applyTo(&record)
	st := starter{session: s, profile: profile, options: options, env: record.Env, quota: tenant.Quota, kernelID: uuid.NewString()}
	event := EventStarted
	var box *sandbox
	switch err = m.occupy(s, tenant.Quota); {
	case err != nil:
	case record.Hibernated:
		event = EventWoken
		began := time.Now()
		box, err = st.wake()
		m.config.Observer.SessionWoken(time.Since(began), err)
	default:
		box, err = st.attempt(nil)
	}
	if err != nil {
		m.vacate(s)
		if errors.Is(err, store.ErrQuota) {
			err = fmt.Errorf("%w: this key may have %d live at once. Delete or hibernate one", ErrQuota, tenant.Quota)
		}
		return nil, cmp.Or(context.Cause(s.ctx), err)
	}
	s.own(box)
	s.announceKernel()
	s.log.Info("session started", "sandbox", box.id, "profile", profile.Name, "woken", record.Hibernated)
	s.emit(Event{Type: event})
	return box, nil
}

func (m *Manager) profileFor(tenant Tenant, name string) (*Profile, error) {
	if err := tenant.allows(name); err != nil {
		return nil, err
	}
	profile := m.profile(name)
	if profile.Image == nil {
		return nil, fmt.Errorf("%w: %q is no longer configured", ErrProfileNotAllowed, name)
	}
	return profile, nil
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

// filler loads state into a new sandbox, and returns what that changes in the record.
type filler func(*spare) (change func(*store.Record), err error)

// attempt gets a sandbox and makes it the session's, or leaves all as it was.
func (st *starter) attempt(fill filler) (*sandbox, error) {
	pool := st.manager.pool
	fresh, err := pool.take(st.ctx, st.profile, st.env, st.reserve)
	if err != nil {
		st.unreserve()
		return nil, err
	}
	fresh.box.heir.Store(st.session)
	change := func(*store.Record) {}
	if fill != nil {
		change, err = fill(fresh)
	}
	if err == nil {
		now := time.Now()
		err = st.commit(st.ctx, 0, func(record *store.Record) {
			record.Sandbox, record.LastUsedAt, record.Hibernated = &fresh.plan, now, false
			record.Generation++
			change(record)
		})
	}
	if err != nil {
		st.unreserve()
		pool.drop(fresh, err)
		return nil, err
	}
	pool.forget(fresh.plan.ID)
	return fresh.box, nil
}

// drop gets rid of a sandbox that did not become the session's. If the write that
// says it did may have been applied, another replica may be using it by now, so
// it is left to the reaper.
func (p *pool) drop(fresh *spare, why error) {
	if !storeIsDown(why) && !errors.Is(why, ErrMoved) {
		p.destroy(fresh)
		return
	}
	fresh.box.close()
	p.forget(fresh.plan.ID)
}

// reserve records a sandbox before it is made or used, which is also what counts it against the quota.
func (st *starter) reserve(plan store.Sandbox) error {
	now := time.Now()
	plan.Started, plan.KernelRun = false, ""
	return st.commit(st.ctx, st.quota, func(record *store.Record) {
		if !exists(record) {
			*record = store.Record{Version: store.FormatVersion, Key: st.key, KernelID: st.kernelID, CreatedAt: now, LastUsedAt: now}
		}
		if !record.Hibernated {
			record.StartedAt = now
		}
		record.Profile, record.Sandbox = st.profile.Name, &plan
		st.options.applyTo(record)
	})
}

// unreserve undoes reserve. If the store cannot be told, whoever loads the record next will tell it.
func (st *starter) unreserve() {
	if st.write.acquire(context.WithoutCancel(st.ctx)) != nil {
		return
	}
	defer st.write.release()
	st.mu.Lock()
	lease, record := st.lease, st.record
	if record.Sandbox != nil {
		st.record = withoutSandbox(record)
	}
	st.mu.Unlock()
	if record.Sandbox == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(st.ctx), storeTimeout)
	defer cancel()
	if _, err := st.abandonStart(ctx, lease, record); err != nil {
		st.log.Warn("could not undo a failed start", "err", err)
	}
}

// withoutSandbox undoes a start. A session that never ran leaves no record.
func withoutSandbox(record store.Record) store.Record {
	if record.Generation == 0 {
		return store.Record{}
	}
	record.Sandbox = nil
	return record
}

// abandonStart saves the record without a sandbox that never became ready, and returns it.
func (s *session) abandonStart(ctx context.Context, lease store.Lease, record store.Record) (store.Record, error) {
	sessions := s.manager.config.Store
	undone := withoutSandbox(record)
	var err error
	if exists(&undone) {
		err = sessions.Save(ctx, lease, store.Update{Record: undone})
	} else {
		err = sessions.Delete(ctx, lease)
	}
	if err != nil {
		return record, fmt.Errorf("undo the session's start: %w", err)
	}
	return undone, nil
}
