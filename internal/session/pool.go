package session

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kernelboxd/kernelboxd/internal/store"
)

// spare is a ready sandbox that no session has had.
type spare struct {
	plan    store.Sandbox
	box     *sandbox
	profile *Profile
	storeID string // that it is labelled with
}

// pool keeps spares ready. They have no record: they belong to this replica
// while it lives, and are reaped when it is gone.
type pool struct {
	manager *Manager
	wakeUp  chan struct{}

	mu    sync.Mutex
	ready []*spare            // oldest first
	held  map[string]struct{} // ids of the ready ones, and of those on their way in or out
}

func newPool(m *Manager) *pool {
	return &pool{manager: m, wakeUp: make(chan struct{}, 1), held: map[string]struct{}{}}
}

// take returns a ready sandbox with the env: a spare if one suits, and otherwise
// a new one. It calls reserve before it makes or touches either. The caller must
// then call forget or destroy.
func (p *pool) take(ctx context.Context, profile *Profile, env map[string]string, reserve func(store.Sandbox) error) (*spare, error) {
	m := p.manager
	if s := p.claim(profile, env); s != nil {
		if err := reserve(s.plan); err != nil {
			p.giveBack(s, errors.Is(err, store.ErrQuota))
			return nil, err
		}
		if s.setEnv(ctx, env) == nil {
			m.config.Observer.PoolAsked(profile.Name, true)
			return s, nil
		}
		p.destroy(s)
	}
	plan, err := planSandbox(ctx, profile)
	if err != nil {
		return nil, err
	}
	if err := reserve(plan); err != nil {
		return nil, err
	}
	m.config.Observer.PoolAsked(profile.Name, false)
	if err := m.awaitBootSlot(ctx); err != nil {
		return nil, err
	}
	defer m.boots.release()
	s := &spare{plan: plan, profile: profile}
	return s, p.boot(ctx, s, env)
}

func (m *Manager) awaitBootSlot(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, m.config.QueueTimeout,
		fmt.Errorf("%w: other sandboxes have been starting for %s. Try again", ErrQueueTimeout, m.config.QueueTimeout))
	defer cancel()
	return m.boots.acquire(ctx)
}

func (s *spare) setEnv(ctx context.Context, env map[string]string) error {
	k := s.box.liveKernel()
	if k == nil {
		return errStuck
	}
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	return prepare(ctx, k, env, "")
}

// boot makes the spare's sandbox, or leaves nothing of it.
func (p *pool) boot(ctx context.Context, s *spare, env map[string]string) (err error) {
	p.mu.Lock()
	p.held[s.plan.ID] = struct{}{}
	p.mu.Unlock()
	began := time.Now()
	s.box, err = p.manager.boot(ctx, &s.plan, s.profile, env)
	if !errors.Is(ctx.Err(), context.Canceled) {
		p.manager.config.Observer.SandboxBooted(s.profile.Name, time.Since(began), err)
	}
	if err != nil {
		p.destroy(s)
	}
	return err
}

func (p *pool) claim(profile *Profile, env map[string]string) *spare {
	for name := range env {
		if readAtStart(name) {
			return nil
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.IndexFunc(p.ready, func(s *spare) bool { return s.profile == profile && s.usable() })
	if i < 0 {
		return nil
	}
	claimed := p.ready[i]
	p.ready = slices.Delete(p.ready, i, i+1)
	return claimed
}

// readAtStart reports whether setting the variable in a running Python would come too late.
func readAtStart(name string) bool {
	return strings.HasPrefix(name, "PYTHON") || strings.HasPrefix(name, "LD_") || strings.HasPrefix(name, "LC_") ||
		strings.HasSuffix(name, "_NUM_THREADS") || name == "LANG" || name == "HOME" || name == "TMPDIR"
}

func (s *spare) usable() bool { return s.box.connected() && s.box.liveKernel() != nil }

// giveBack returns an unused spare. Unless it is sure that no record names the
// spare, it is destroyed: no sandbox may ever serve two sessions.
func (p *pool) giveBack(s *spare, unrecorded bool) {
	if !unrecorded {
		p.destroy(s)
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ready = slices.Insert(p.ready, 0, s)
}

// forget is called once a sandbox is a session's, or is gone.
func (p *pool) forget(id string) {
	p.mu.Lock()
	delete(p.held, id)
	p.mu.Unlock()
	p.wake()
}

func (p *pool) holds(id string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	_, held := p.held[id]
	return held
}

func (p *pool) destroy(s *spare) {
	if s.box != nil {
		s.box.close()
	}
	p.manager.remove(s.plan.ID)
	p.forget(s.plan.ID)
}

func (p *pool) wake() {
	select {
	case p.wakeUp <- struct{}{}:
	default:
	}
}

func (p *pool) discard(unwanted func(*spare) bool) {
	var group errgroup.Group
	p.mu.Lock()
	p.ready = slices.DeleteFunc(p.ready, func(s *spare) bool {
		if !unwanted(s) {
			return false
		}
		group.Go(func() error {
			p.destroy(s)
			return nil
		})
		return true
	})
	p.mu.Unlock()
	_ = group.Wait()
}

func (p *pool) close() { p.discard(func(*spare) bool { return true }) }

// PoolStatus counts a replica's sandboxes.
type PoolStatus struct {
	Ready  int `json:"ready" doc:"Sandboxes that wait for a session."`
	Target int `json:"target" doc:"How many should."`
	Active int `json:"active" doc:"Sandboxes that have a session."`
}

// Pool reports on this replica's sandboxes, by profile.
func (m *Manager) Pool() map[string]PoolStatus {
	ready := m.pool.readyByProfile()
	report := map[string]PoolStatus{}
	for name, profile := range *m.profiles.Load() {
		report[name] = PoolStatus{Ready: ready[name], Target: profile.Pool}
	}
	for _, s := range m.resident() {
		if record := s.snapshot(); record.Sandbox != nil {
			status := report[record.Profile]
			status.Active++
			report[record.Profile] = status
		}
	}
	return report
}
