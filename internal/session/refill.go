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

// setback keeps a profile whose spares fail from holding up the others.
type setback struct {
	delay time.Duration
	until time.Time
}

// fillForever boots one spare at a time, and none while a caller waits for a
// boot. It holds back for a while if there is a running cell for every core.
func (p *pool) fillForever() {
	m := p.manager
	check := time.NewTicker(m.config.ReapInterval)
	defer check.Stop()
	var yielded time.Duration
	setbacks := map[string]setback{}
	for wait := time.Duration(0); pause(m.ctx, wait); {
		p.discard(func(s *spare) bool { return s.profile != m.profile(s.profile.Name) || !s.usable() })
		profile, retry := p.neediest(setbacks)
		switch {
		case profile == nil:
			select {
			case <-p.wakeUp:
			case <-retry:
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
			yielded, wait = 0, 0
			err := p.add(profile)
			if err == nil {
				delete(setbacks, profile.Name)
			} else if m.ctx.Err() == nil {
				delay := min(max(2*setbacks[profile.Name].delay, time.Second), maxRefillWait)
				setbacks[profile.Name] = setback{delay, time.Now().Add(delay)}
				m.config.Log.Warn("could not fill the pool", "profile", profile.Name, "err", err.Error()) // whole, since a spare has seen nothing of a user's
			}
		}
	}
}

// neediest returns the profile that has the fewest of the spares it should have, if there is room for one.
// If it passed one over for a setback, retry says when to ask again.
func (p *pool) neediest(setbacks map[string]setback) (neediest *Profile, retry <-chan time.Time) {
	m := p.manager
	room := m.config.MaxSessions - m.occupancy()
	ready := p.readyByProfile()
	for name, profile := range *m.profiles.Load() {
		room -= ready[name]
		switch {
		case ready[name] >= profile.Pool:
		case time.Now().Before(setbacks[name].until):
			retry = time.After(time.Second)
		case neediest == nil || ready[name] < ready[neediest.Name]:
			neediest = profile
		}
	}
	if room <= 0 {
		return nil, nil
	}
	return neediest, retry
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
