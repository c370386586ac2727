package checkpoint

import (
	"strings"
	"sync"
	"sync/atomic"
)

// activity is what this process is doing on one shelf. It exists only while
// somebody has a claim there.
type activity struct {
	address   string
	claims    int           // guarded by active.mu
	collector chan struct{} // one collection at a time

	// removing is held to delete objects, and read-held to begin relying on some.
	removing  sync.RWMutex
	losses    atomic.Int64 // counts deletions that ignored claims
	destroyed int64        // losses after the latest Destroy; guarded by removing

	mu     sync.Mutex
	held   map[string]int  // by how many claims
	spared map[string]bool // held at any time since the running collection began; else nil
}

var active = struct {
	mu      sync.Mutex
	shelves map[string]*activity
}{shelves: map[string]*activity{}}

// claim keeps objects, present or yet to be written, from being collected.
type claim struct {
	*activity
	names map[string]bool // guarded by mu; nil once released
}

func (s *Shelf) claim() *claim {
	address := s.folder.address()
	active.mu.Lock()
	defer active.mu.Unlock()
	a := active.shelves[address]
	if a == nil {
		a = &activity{address: address, collector: make(chan struct{}, 1), held: map[string]int{}}
		active.shelves[address] = a
	}
	a.claims++
	return &claim{activity: a, names: map[string]bool{}}
}

// hold must come before the look that finds an object present.
func (c *claim) hold(names ...string) {
	c.removing.RLock()
	defer c.removing.RUnlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, name := range names {
		if c.names == nil || c.names[name] {
			continue
		}
		c.names[name] = true
		c.held[name]++
		if c.spared != nil {
			c.spared[name] = true
		}
	}
}

// release is harmless a second time.
func (c *claim) release() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.names == nil {
		return
	}
	for name := range c.names {
		if c.held[name]--; c.held[name] == 0 {
			delete(c.held, name)
		}
	}
	c.names = nil
	active.mu.Lock()
	defer active.mu.Unlock()
	if c.claims--; c.claims == 0 {
		delete(active.shelves, c.address)
	}
}

// spare records, until stop, all that is or comes to be held. A draft may end
// while a collection runs, which has then not seen its manifest.
func (a *activity) spare() (stop func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.spared = make(map[string]bool, len(a.held))
	for name := range a.held {
		a.spared[name] = true
	}
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.spared = nil
	}
}

func (a *activity) isSpared(name string) bool {
	name, _, _ = strings.Cut(name, tempMark)
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.spared[name]
}
