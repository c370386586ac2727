package wire

import (
	"io"
	"sync"
	"sync/atomic"
	"time"
)

const (
	corkTime  = 5 * time.Millisecond
	corkBytes = 16 << 10
)

// Cork gathers writes for a moment, on request. A short cell sends six messages,
// and each write wakes three processes that compete with the kernel for a CPU.
type Cork struct {
	io.ReadWriteCloser
	holding atomic.Bool
	timer   *time.Timer

	mu   sync.Mutex // held while writing
	held []byte
}

// NewCork passes writes straight to conn until Hold is called.
func NewCork(conn io.ReadWriteCloser) *Cork {
	c := &Cork{ReadWriteCloser: conn}
	c.timer = time.AfterFunc(corkTime, func() {
		c.holding.Store(false)
		if _, err := c.Write(nil); err != nil {
			_ = conn.Close() // what was held has been reported as written
		}
	})
	return c
}

// Hold gathers writes until Release, for a few milliseconds and kilobytes at most. It never blocks.
func (c *Cork) Hold() {
	if !c.holding.Swap(true) {
		c.timer.Reset(corkTime)
	}
}

// Release has the next write take all that was gathered with it.
func (c *Cork) Release() { c.holding.Store(false) }

func (c *Cork) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.holding.Load() && len(c.held)+len(p) <= corkBytes {
		c.held = append(c.held, p...)
		return len(p), nil
	}
	all := p
	if len(c.held) > 0 {
		all = append(c.held, p...) //nolint:gocritic // its room is used again
		c.held = c.held[:0]
	}
	if len(all) > 0 {
		if _, err := c.ReadWriteCloser.Write(all); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}
