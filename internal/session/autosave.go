package session

import (
	"context"
	"sync"
	"time"
)

// editedLocked notes that the state may no longer be the head's.
func (s *session) editedLocked() {
	s.edits++
	if s.record.Sandbox != nil && !s.record.Saved.Dirty {
		s.record.Saved.Dirty = true
		s.saveSoonLocked()
	}
}

func (s *session) edited() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.editedLocked()
}

// saveRetryAfter spares a session that cannot be saved from being read again and again.
const saveRetryAfter = time.Minute

func (s *session) savableLocked() bool {
	return s.manager.config.Checkpoints != nil && s.quietLocked() && time.Since(s.saveFailedAt) > saveRetryAfter
}

func (s *session) wantsCheckpointLocked() bool {
	return s.record.Saved.Dirty && s.savableLocked() && time.Now().After(s.restedAt) &&
		time.Since(s.record.LastUsedAt) >= s.manager.config.CheckpointDelay
}

// saveSlotTime keeps one slow session from holding up the saving of all others.
const saveSlotTime = 5 * time.Second

// saveSlot spreads out the saves that nobody waits for.
func (m *Manager) saveSlot(ctx context.Context) (release func(), err error) {
	if err := m.saves.acquire(ctx); err != nil {
		return nil, err
	}
	giveBack := sync.OnceFunc(m.saves.release)
	timer := time.AfterFunc(saveSlotTime, giveBack)
	return func() {
		timer.Stop()
		giveBack()
	}, nil
}

// restFactor keeps background saving to a third of a session's time.
const restFactor = 2

// checkpointInBackground holds the queue only until the state is fixed.
func (s *session) checkpointInBackground() {
	release, err := s.manager.saveSlot(s.ctx)
	if err != nil {
		return
	}
	defer release()
	s.mu.Lock()
	wanted := s.wantsCheckpointLocked()
	s.mu.Unlock()
	if !wanted {
		return
	}
	var c *capture
	began := time.Now()
	err = s.whileQuiet(func(ctx context.Context) (err error) {
		c, err = s.beginCapture(ctx, kindAuto)
		return err
	})
	if c != nil {
		_, err = c.finish()
	}
	rest := restFactor * time.Since(began)
	if err != nil { // what failed has been logged
		rest = max(rest, saveRetryDelay)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.restedAt = time.Now().Add(rest)
}
