package session

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kernelboxd/kernelboxd/container"
	"github.com/kernelboxd/kernelboxd/internal/guest"
	"github.com/kernelboxd/kernelboxd/internal/store"
	"github.com/kernelboxd/kernelboxd/kernel"
)

const (
	attachTimeout = 10 * time.Second
	// bootTimeout covers the container, the kernel and the start-up code.
	bootTimeout = 3 * time.Minute
)

// sandbox is one stream to a sandbox. A lost stream is replaced by a new value.
type sandbox struct {
	manager *Manager
	id      string
	profile string
	guest   *guest.Client
	cancel  context.CancelFunc      // ends its egress
	owner   atomic.Pointer[session] // nil in the pool
	heir    atomic.Pointer[session] // that has taken it from the pool, and may be loading a checkpoint into it

	mu     sync.Mutex
	kernel *kernel.Kernel
}

// planSandbox names a sandbox of the profile, which is yet to be made.
func planSandbox(ctx context.Context, profile *Profile) (store.Sandbox, error) {
	image, err := profile.Image(ctx)
	if err != nil {
		return store.Sandbox{}, sandboxError("get the image", err)
	}
	id := make([]byte, 10)
	_, _ = rand.Read(id) // never fails
	return store.Sandbox{
		ID:        hex.EncodeToString(id),
		Secret:    rand.Text(),
		Image:     image,
		Limits:    profile.Limits,
		Isolation: profile.Isolation,
	}, nil
}

// sandboxError blames the sandbox for a failure that has no better name.
func sandboxError(action string, err error) error {
	var storeDown *store.UnavailableError
	if errors.Is(err, container.ErrUnavailable) || errors.As(err, &storeDown) || errors.Is(err, ErrSandbox) {
		return fmt.Errorf("%s: %w", action, err)
	}
	return fmt.Errorf("%w: %s: %w", ErrSandbox, action, err)
}

func (m *Manager) spec(ctx context.Context, plan *store.Sandbox) (container.Spec, error) {
	storeID, err := m.config.Store.ID(ctx)
	return container.Spec{
		ID:        plan.ID,
		Origin:    container.Origin{Store: storeID, Replica: m.config.Replica.ID},
		Image:     plan.Image,
		Limits:    plan.Limits,
		Isolation: plan.Isolation,
		Secret:    plan.Secret,
		GuestArgs: guest.Args(plan.Secret, plan.Limits),
	}, err
}

// boot makes the planned sandbox, with a kernel that is ready for a cell, and
// notes that in the plan. After a failure the caller removes the sandbox.
func (m *Manager) boot(ctx context.Context, plan *store.Sandbox, profile *Profile, env map[string]string) (*sandbox, error) {
	ctx, cancel := context.WithTimeout(ctx, bootTimeout)
	defer cancel()
	spec, err := m.spec(ctx, plan)
	if err != nil {
		return nil, err
	}
	if err := m.config.Runtime.Create(ctx, spec); err != nil {
		return nil, sandboxError("create it", err)
	}
	// No cell can be in the relay's way yet, so a slow dial is a busy engine, and worth the wait.
	box, err := m.dial(ctx, plan, profile.Name, 0, engineTimeout)
	if err != nil {
		return nil, sandboxError("attach to it", err)
	}
	if plan.KernelRun, err = box.startFirstKernel(ctx, profile, env); err != nil {
		box.close()
		return nil, sandboxError("start its kernel", err)
	}
	plan.Started = true
	return box, nil
}

func (m *Manager) dial(ctx context.Context, plan *store.Sandbox, profile string, epoch int64, timeout time.Duration) (*sandbox, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout+m.config.DialPatience)
	defer cancel()
	stream, err := m.config.Runtime.Dial(ctx, plan.ID, plan.Secret)
	if err != nil {
		return nil, err
	}
	lifetime, end := context.WithCancel(m.ctx)
	box := &sandbox{manager: m, id: plan.ID, profile: profile, cancel: end}
	box.guest, err = guest.Attach(ctx, stream, guest.Options{
		Secret:   plan.Secret,
		Epoch:    epoch,
		OnEvent:  box.onEvent,
		OnEgress: func(conn net.Conn) { box.serveEgress(lifetime, conn) },
	})
	if err != nil {
		end()
		return nil, err
	}
	return box, nil
}

// remove tries once. What it leaves has no record, so the reaper will find it.
func (m *Manager) remove(id string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(m.ctx), engineTimeout)
	defer cancel()
	if err := m.config.Runtime.Remove(ctx, id); err != nil {
		m.config.Log.Warn("could not remove a sandbox; it will be tried again", "sandbox", id, "err", err)
	}
}

func (b *sandbox) connected() bool {
	select {
	case <-b.guest.Done():
		return false
	default:
		return true
	}
}

func (b *sandbox) close() {
	b.cancel()
	_ = b.guest.Close()
	b.setKernel(nil)
}

func (b *sandbox) onEvent(event guest.Event) {
	switch s := b.owner.Load(); {
	case s == nil:
	case event.Process != 0:
		s.edited() // the files that it wrote want saving
	case event.Kernel == mainKernel:
		s.onGuestEvent(event)
	}
}

func (b *sandbox) serveEgress(ctx context.Context, conn net.Conn) {
	log, refused := b.manager.config.Log, func(string, string) {}
	if s := b.owner.Load(); s != nil {
		log, refused = s.log, s.noteRefusal
	}
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	policy, done := b.egressPolicy(hangUp)
	defer done()
	b.manager.config.Proxy.Serve(ctx, conn, policy, log.With("sandbox", b.id), refused)
}
