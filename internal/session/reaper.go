package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kernelboxd/kernelboxd/container"
	"github.com/kernelboxd/kernelboxd/internal/store"
)

const (
	// The first rounds come quickly, since the engine may still be making what a killed daemon asked for.
	firstReapDelay = time.Second
	retentionBatch = 500
	// diskSlack is how far past twice its limit a sandbox may be found. A fast
	// writer overshoots by some hundred megabytes before its guest stops it.
	diskSlack = 512 << 20
)

// reaper squares the engine, the store and this replica with each other. Its
// first round is the daemon's crash recovery.
type reaper struct {
	*Manager
	suspects map[string]bool // unaccounted for in the last round
}

func (m *Manager) reapForever() {
	r := reaper{Manager: m}
	for delay := firstReapDelay; ; delay = min(2*delay, m.config.ReapInterval) {
		if err := r.round(); err != nil && m.ctx.Err() == nil {
			m.config.Log.Warn("could not check for leftovers; nothing was removed for it", "err", err)
		}
		if !pause(m.ctx, min(delay, m.config.ReapInterval)) {
			return
		}
	}
}

func (r *reaper) round() error {
	ctx, cancel := context.WithTimeout(r.ctx, engineTimeout)
	defer cancel()
	// The engine is asked first. A sandbox is recorded before it is made, so
	// any that it lists is in the records that are read after.
	sandboxes, engineErr := r.config.Runtime.List(ctx)
	mine := r.accountedFor(sandboxes)
	records, err := r.config.Store.Live(ctx)
	if err != nil {
		return errors.Join(engineErr, err)
	}
	r.adopt(records)
	if engineErr != nil {
		return engineErr
	}
	for _, record := range records {
		mine[record.Sandbox.ID] = true
	}
	return errors.Join(r.removeOrphans(sandboxes, mine), r.enforceDisk(), r.enforceTTLs(), r.enforceRetention())
}

// accountedFor looks in the pool before the sessions, which is the way that sandboxes move.
func (r *reaper) accountedFor(sandboxes []container.Info) map[string]bool {
	known := map[string]bool{}
	for _, sandbox := range sandboxes {
		known[sandbox.ID] = r.pool.holds(sandbox.ID)
	}
	for _, s := range r.resident() {
		if sandbox := s.snapshot().Sandbox; sandbox != nil {
			known[sandbox.ID] = true
		}
	}
	return known
}

// adopt takes over the live sessions that have no owner, so that they expire
// on time and their background work has its egress. For that it also mends its own streams.
func (r *reaper) adopt(records []store.Record) {
	var group errgroup.Group
	group.SetLimit(bulkParallelism)
	for _, record := range records {
		r.mu.Lock()
		resident, draining := r.sessions[record.Key], r.draining
		r.mu.Unlock()
		if draining {
			break
		}
		group.Go(func() error {
			if resident != nil {
				resident.reconnect()
			} else if s, err := r.pin(r.ctx, record.Key); err == nil {
				defer s.unpin()
				_, _ = s.existing(r.ctx) // the session's next call tries again, and reports
			}
			return nil
		})
	}
	_ = group.Wait()
}

// removeOrphans removes what our store made and nobody accounts for. An empty
// or foreign store has another id, and so removes nothing.
func (r *reaper) removeOrphans(sandboxes []container.Info, known map[string]bool) error {
	ctx, cancel := context.WithTimeout(r.ctx, storeTimeout)
	defer cancel()
	storeID, err := r.config.Store.ID(ctx)
	if err != nil {
		return err
	}
	replicas, err := r.config.Store.Replicas(ctx)
	if err != nil {
		return err
	}
	suspects := map[string]bool{}
	for _, sandbox := range sandboxes {
		maker := sandbox.Origin.Replica
		inAnothersPool := maker != r.config.Replica.ID && slices.ContainsFunc(replicas, func(alive store.Replica) bool { return alive.ID == maker })
		switch {
		case known[sandbox.ID], sandbox.Origin.Store != storeID, inAnothersPool, r.ctx.Err() != nil:
		case r.suspects[sandbox.ID]: // one round's grace covers a replica that is late with its heartbeat
			r.config.Log.Info("removing an orphaned sandbox", "sandbox", sandbox.ID)
			r.remove(sandbox.ID)
			fallthrough
		default:
			suspects[sandbox.ID] = true
		}
	}
	r.suspects = suspects
	return nil
}

// enforceDisk does not rely on the guests, which a cell may have got the better of.
func (r *reaper) enforceDisk() error {
	if r.occupancy() == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(r.ctx, engineTimeout)
	defer cancel()
	usage, err := r.config.Runtime.DiskUsage(ctx)
	if err != nil {
		return err
	}
	for _, s := range r.resident() {
		if sandbox := s.snapshot().Sandbox; sandbox != nil && usage[sandbox.ID] > 2*sandbox.Limits.Disk+diskSlack {
			err = errors.Join(err, s.endSandbox(ctx, sandbox.ID, fmt.Sprintf("The sandbox was removed for holding %s, far over its disk limit of %s.",
				describeBytes(usage[sandbox.ID]), describeBytes(sandbox.Limits.Disk))))
		}
	}
	return err
}

func (s *session) endSandbox(ctx context.Context, id, cause string) error {
	if err := s.life.acquire(ctx); err != nil {
		return err
	}
	defer s.life.release()
	if sandbox := s.snapshot().Sandbox; sandbox == nil || sandbox.ID != id {
		return nil
	}
	return s.end(ctx, cause)
}

// enforceTTLs ends the hibernated sessions whose time is up, which frees their checkpoints.
func (r *reaper) enforceTTLs() error {
	ctx, cancel := context.WithTimeout(r.ctx, engineTimeout)
	defer cancel()
	keys, err := r.config.Store.Overdue(ctx, time.Now(), retentionBatch)
	if err != nil {
		return err
	}
	return r.visit(ctx, keys, func(s *session) error { return s.endIfDue(ctx) })
}

func (r *reaper) enforceRetention() error {
	if r.config.Retention == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(r.ctx, engineTimeout)
	defer cancel()
	cutoff := time.Now().Add(-r.config.Retention)
	keys, err := r.config.Store.Unused(ctx, cutoff, retentionBatch)
	if err != nil {
		return err
	}
	return r.visit(ctx, keys, func(s *session) error {
		_, err := s.deleteIf(ctx, func(record *store.Record) bool { return record.Sandbox == nil && record.LastUsedAt.Before(cutoff) })
		return err
	})
}

// visit does work on each of the sessions that this replica can own. One that
// always fails must not hold up those after it, so it returns the first error last.
func (r *reaper) visit(ctx context.Context, keys []store.Key, work func(*session) error) (first error) {
	for _, key := range keys {
		if ctx.Err() != nil || storeIsDown(first) {
			break
		}
		s, err := r.pin(ctx, key)
		if err != nil {
			continue // another replica has it, or the next round will
		}
		first = cmp.Or(first, work(s))
		s.unpin()
	}
	return first
}
