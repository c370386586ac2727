package session

import (
	"cmp"
	"context"
	"sync"

	"github.com/kernelboxd/kernelboxd/internal/egress"
	"github.com/kernelboxd/kernelboxd/internal/store"
)

// connections lets a change of a session's hosts close what was opened under the old ones.
type connections struct {
	mu     sync.Mutex
	open   context.Context
	closed context.CancelFunc
}

func (c *connections) lifetime() context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open == nil {
		c.open, c.closed = context.WithCancel(context.Background())
	}
	return c.open
}

func (c *connections) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open != nil {
		c.closed()
		c.open = nil
	}
}

// egressPolicy is the policy for one connection, and calls hangUp if that is outdated before done is called.
func (b *sandbox) egressPolicy(hangUp func()) (policy egress.Policy, done func() bool) {
	policy = b.manager.profile(b.profile).Egress
	s := b.session()
	if s == nil {
		return policy, func() bool { return false }
	}
	done = context.AfterFunc(s.term.connections.lifetime(), hangUp)
	if term := s.snapshot().Term; term != nil && term.Narrowed {
		policy = policy.Narrowed(term.Hosts)
	}
	return policy, done
}

// session finds the session also before it owns the stream, since the user's
// code runs while variables are loaded and while a lost stream is replaced.
func (b *sandbox) session() *session {
	if s := cmp.Or(b.owner.Load(), b.heir.Load()); s != nil {
		return s
	}
	for _, s := range b.manager.resident() {
		if sandbox := s.snapshot().Sandbox; sandbox != nil && sandbox.ID == b.id {
			return s
		}
	}
	return b.owner.Load()
}

// Narrow leaves a session with a term only the given hosts of those that its
// profile allows, or all of those again. It closes the connections that are open.
func (h *Handle) Narrow(ctx context.Context, narrowed bool, hosts []string) error {
	return h.withTerm(ctx, func(TermInfo) error {
		err := h.session.commitTerm(ctx, func(term *store.Term) { term.Narrowed, term.Hosts = narrowed, hosts })
		if err == nil {
			h.session.term.connections.close()
		}
		return err
	})
}

// Profile returns a profile that the tenant may use, which must not be changed.
func (m *Manager) Profile(tenant Tenant, name string) (*Profile, error) {
	return m.profileFor(tenant, name)
}
