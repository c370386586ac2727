package session

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/kernelboxd/kernelboxd/internal/store"
)

// session is a thread that this replica owns. It need not exist in the store.
type session struct {
	manager *Manager
	key     store.Key
	log     *slog.Logger
	ctx     context.Context // ends when this replica lets go of the session
	cancel  context.CancelCauseFunc
	life    lock
	saving  lock
	write   lock
	term    termState
	pins    int // guarded by the manager's mu

	mu       sync.Mutex  // guards the rest; never held during I/O; taken before the manager's
	lease    store.Lease // zero until loaded
	record   store.Record
	unsaved  journal
	keys     *keyFilter
	box      *sandbox // nil until attached
	queue    queue
	users    int      // calls that keep the session from being idle
	cell     *cell    // the one that is running
	late     *outputs // what was printed between cells
	remarks  remarks
	commands map[*remarks]struct{} // of the running commands
	lostRun  string                // the last kernel process that was reported as gone
	viewers  map[*Notebook]struct{}

	edits                   int       // counts the calls that may have changed the state
	recoveries              int       // since a cell last began
	hibernateFailures       int       // in a row
	restedAt                time.Time // no background checkpoint begins before
	wanted                  string    // the checkpoint that the running job will restore
	saveFailedAt            time.Time
	stopSaving              context.CancelFunc // of the checkpoint that is being taken or loaded
	expiring, checkpointing bool               // upkeep that is under way
}

// Handle is a caller's hold on a session, which need not exist yet.
type Handle struct {
	session *session
	tenant  Tenant
	secret  string // set by EnterTerm
}

// Open makes this replica the owner of a thread, or returns a [*RemoteError].
// It neither creates the session nor renews it. The handle must be closed.
func (m *Manager) Open(ctx context.Context, tenant Tenant, thread ThreadID) (*Handle, error) {
	s, err := m.pinForCaller(ctx, store.Key{Tenant: tenant.Name, Thread: string(thread)})
	if err != nil {
		return nil, err
	}
	_ = s.endIfDue(ctx) // so that a TTL is exact; a failure is tried again in the background
	return &Handle{session: s, tenant: tenant}, nil
}

// Close ends the hold. It does nothing to the session.
func (h *Handle) Close() { h.session.unpin() }

func (m *Manager) pin(ctx context.Context, key store.Key) (*session, error) {
	m.mu.Lock()
	if m.closed {
		m.mu.Unlock()
		return nil, ErrDraining
	}
	s := m.sessions[key]
	if s == nil {
		s = m.newSession(key)
		m.sessions[key] = s
	}
	s.pins++
	m.mu.Unlock()
	if err := s.load(ctx); err != nil {
		s.unpin()
		return nil, err
	}
	return s, nil
}

func (m *Manager) newSession(key store.Key) *session {
	s := &session{
		manager: m,
		key:     key,
		log:     m.config.Log.With("tenant", key.Tenant, "thread", ThreadID(key.Thread).Digest()),
		life:    newLock(),
		saving:  newLock(),
		write:   newLock(),
		term:    newTermState(),
	}
	s.ctx, s.cancel = context.WithCancelCause(m.ctx)
	return s
}

// spawn runs a task that keeps the session in memory.
func (s *session) spawn(task func()) bool {
	m := s.manager
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return false
	}
	s.pins++
	m.tasks.Go(func() {
		defer s.unpin()
		task()
	})
	return true
}

// unpin lets go of the session once nothing uses it and it has no sandbox.
func (s *session) unpin() {
	m := s.manager
	s.mu.Lock()
	m.mu.Lock()
	s.pins--
	unused := s.pins == 0 && s.record.Sandbox == nil && !m.closed && m.sessions[s.key] == s
	if unused {
		delete(m.sessions, s.key)
	}
	lease := s.lease
	m.mu.Unlock()
	s.mu.Unlock()
	if !unused {
		return
	}
	s.cancel(ErrMoved)
	if lease.Epoch == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(m.ctx, storeTimeout)
	defer cancel()
	s.settleEvents(ctx)
	if err := m.config.Store.Release(ctx, lease); err != nil {
		s.log.Debug("could not release the lease", "err", err)
	}
}

// load takes the lease and reads the record, once.
func (s *session) load(ctx context.Context) error {
	if s.epoch() != 0 {
		return nil
	}
	if err := s.write.acquire(ctx); err != nil {
		return err
	}
	defer s.write.release()
	if s.epoch() != 0 {
		return nil
	}
	m := s.manager
	ctx, cancel := context.WithTimeout(s.ctx, storeTimeout)
	defer cancel()
	lease, err := m.config.Store.Acquire(ctx, s.key, m.config.Replica)
	if err != nil {
		return fmt.Errorf("acquire the session: %w", err)
	}
	if lease.Owner.ID != m.config.Replica.ID {
		return &RemoteError{Owner: lease.Owner}
	}
	record, err := m.config.Store.Get(ctx, s.key)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return fmt.Errorf("read the session: %w", err)
	}
	if record.Sandbox != nil && !record.Sandbox.Started {
		unready := record.Sandbox.ID
		if record, err = s.abandonStart(ctx, lease, record); err != nil {
			return err
		}
		m.spawn(func() { m.remove(unready) })
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.lease, s.record = lease, record
	if record.Sandbox != nil {
		m.mu.Lock()
		m.occupied[s] = struct{}{} // even beyond the limit: it is running already
		m.mu.Unlock()
		s.resumeLocked()
	}
	return nil
}

func (s *session) epoch() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lease.Epoch
}

// snapshot returns the record. What it points to is replaced and never changed,
// so the copy is safe to read.
func (s *session) snapshot() store.Record {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.record
}

func exists(record *store.Record) bool { return record.Version != 0 }

// use keeps the session from being idle until done is called.
func (s *session) use() (done func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.users++
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.users--
		if s.record.Sandbox != nil {
			s.record.LastUsedAt = time.Now()
			s.saveSoonLocked()
		}
	}
}

// retire drops a session that another replica now owns, and touches nothing.
func (s *session) retire() {
	m := s.manager
	m.mu.Lock()
	current := m.sessions[s.key] == s
	if current {
		delete(m.sessions, s.key)
	}
	m.mu.Unlock()
	if current {
		s.log.Warn("another replica has taken the session over")
	}
	s.cancel(ErrMoved)
	m.vacate(s)
	m.spawn(s.disconnect)
}

// disconnect closes the stream to the sandbox, which goes on running.
func (s *session) disconnect() {
	s.mu.Lock()
	box := s.box
	s.box = nil
	s.mu.Unlock()
	if box != nil {
		box.close()
	}
}
