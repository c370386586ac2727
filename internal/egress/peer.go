package egress

import (
	"bufio"
	"errors"
	"io"
	"math"
	"net"
	"sync"
	"time"
)

const maxHeadBytes = 64 << 10

var errHeadTooLarge = errors.New("the headers are too large")

// A peer is either side of the proxy. Its traffic feeds the watchdog.
type peer struct {
	*bufio.Reader
	conn     net.Conn
	budget   io.LimitedReader // what Reader may still take from conn
	watchdog *watchdog
	abort    func()
}

func newPeer(conn net.Conn, w *watchdog) *peer {
	p := &peer{conn: conn, watchdog: w}
	p.budget = io.LimitedReader{R: conn, N: math.MaxInt64}
	p.Reader = bufio.NewReader(&p.budget)
	p.abort = sync.OnceFunc(func() {
		// Closing a multiplexed stream does not end a read on it.
		_ = conn.SetDeadline(time.Unix(1, 0))
		_ = conn.Close()
	})
	return p
}

func (p *peer) Write(data []byte) (int, error) {
	p.watchdog.progress()
	return p.conn.Write(data)
}

// readHead lets parse read a bounded amount.
func readHead[T any](p *peer, parse func(*bufio.Reader) (T, error)) (T, error) {
	p.budget.N = maxHeadBytes
	head, err := parse(p.Reader)
	if err != nil && p.budget.N == 0 {
		err = errHeadTooLarge
	}
	p.budget.N = math.MaxInt64
	return head, err
}

// A watchdog ends a connection that takes too long. One serves both directions,
// so that a long download does not count as an idle upload.
type watchdog struct {
	mu    sync.Mutex
	timer *time.Timer
	idle  time.Duration // how far progress puts the end off; 0 under a fixed deadline
}

func newWatchdog(deadline time.Duration, bite func()) *watchdog {
	return &watchdog{timer: time.AfterFunc(deadline, bite)}
}

// deadline allows d from now, however much is sent.
func (w *watchdog) deadline(d time.Duration) { w.set(d, 0) }

// idleAfter allows d from the last progress.
func (w *watchdog) idleAfter(d time.Duration) { w.set(d, d) }

func (w *watchdog) set(d, idle time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.idle = idle
	w.timer.Reset(d)
}

func (w *watchdog) progress() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.idle > 0 {
		w.timer.Reset(w.idle)
	}
}

func (w *watchdog) stop() { w.timer.Stop() }
