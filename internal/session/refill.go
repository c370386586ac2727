package session

import (
	"context"
	"runtime"
	"time"
)

const (
	// refillDelay lets a claimed sandbox's first cell have the CPU before its replacement does.
	refillDelay = 100 * time.Millisecond
	// maxYield keeps long cells, which may only be sleeping, from leaving the pool empty.
	maxYield      = 2 * time.Second
	maxRefillWait = 30 * time.Second
)

// fillForever boots one spare at a time, and none while a caller waits for a
// boot. It holds back for a while if there is a running cell for every core.
func (p *pool) fillForever() {
	m := p.manager
	check := time.NewTicker(m.config.ReapInterval)
	defer check.Stop()
	var yielded time.Duration
	for wait := time.Duration(0); pause(m.ctx, wait); {
		p.discard(func(s *spare) bool { return s.profile != m.profile(s.profile.Name) || !s.usable() })
		profile := p.neediest()
		switch {
		case profile == nil:
			select {
			case <-p.wakeUp:
			case <-check.C:
				p.discardOutdated()
			case <-m.ctx.Done():
			}
			wait = refillDelay
		case len(m.boots) > 0:
			wait = refillDelay
		case yielded < maxYield && m.runningCells() >= runtime.GOMAXPROCS(0):
			wait, yielded = refillDelay, yielded+refillDelay
		default:
			yielded = 0
			err := p.add(profile)
			if err == nil {
				wait = 0
			} else if m.ctx.Err() == nil {
				wait = min(max(2*wait, time.Second), maxRefillWait)
				m.config.Log.Warn("could not fill the pool", "profile", profile.Name, "err", err.Error()) // whole, since a spare has seen nothing of a user's
			}
		}
	}
}

// neediest returns the profile that has the fewest of the spares it should have, if there is room for one.
func (p *pool) neediest() *Profile {
	m := p.manager
	room := m.config.MaxSessions - m.occupancy()
	ready := p.readyByProfile()
	var neediest *Profile
	for name, profile := range *m.profiles.Load() {
		room -= ready[name]
		if ready[name] < profile.Pool && (neediest == nil || ready[name] < ready[neediest.Name]) {
			neediest = profile
		}
	}
	if room <= 0 {
		return nil
	}
	return neediest
}

func (p *pool) readyByProfile() map[string]int {
	p.mu.Lock()
	defer p.mu.Unlock()
	ready := map[string]int{}
	for _, s := range p.ready {
		if s.usable() {
			ready[s.profile.Name]++
		}
	}
	return ready
}

func (p *pool) add(profile *Profile) (err error) {
	m := p.manager
	s := &spare{profile: profile}
	if s.storeID, err = m.config.Store.ID(m.ctx); err != nil {
		return err
	}
	if s.plan, err = planSandbox(m.ctx, profile); err != nil {
		return err
	}
	if err := p.boot(m.ctx, s, nil); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ready = append(p.ready, s)
	return nil
}

// discardOutdated removes spares whose image has been replaced, or whose store has.
func (p *pool) discardOutdated() {
	m := p.manager
	ctx, cancel := context.WithTimeout(m.ctx, engineTimeout)
	defer cancel()
	storeID, err := m.config.Store.ID(ctx)
	if err != nil {
		return
	}
	for name := range p.readyByProfile() {
		if profile := m.profile(name); profile.Image != nil {
			if image, err := profile.Image(ctx); err == nil {
				p.discard(func(s *spare) bool { return s.profile == profile && s.plan.Image != image || s.storeID != storeID })
			}
		}
	}
}

func (m *Manager) runningCells() (count int) {
	for _, s := range m.resident() {
		if s.snapshot().Running != nil {
			count++
		}
	}
	return count
}
