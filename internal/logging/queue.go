package logging

import (
	"io"
	"sync"
	"sync/atomic"
	"time"
)

const (
	maxQueuedBytes = 4 << 20
	// lazyDelay lets one write carry the lines of many requests.
	lazyDelay = 20 * time.Millisecond
	// stallAfter is how long one write may take before nobody waits for it.
	stallAfter = time.Second
)

// queue keeps lines in order on their way to an output that may block for ever.
type queue struct {
	out     io.Writer
	wake    chan struct{}
	timer   *time.Timer // wakes it for lazy lines
	dropped atomic.Int64

	mu      sync.Mutex // guards the rest
	lines   []byte
	written chan struct{} // closed once lines have been written
	stalled bool
	closed  bool
}

func newQueue(out io.Writer) *queue {
	q := &queue{out: out, wake: make(chan struct{}, 1), written: make(chan struct{})}
	q.timer = time.AfterFunc(lazyDelay, q.hurry)
	return q
}

type (
	lazily   struct{ *queue }
	promptly struct{ *queue }
)

func (w lazily) Write(line []byte) (int, error) {
	w.add(line, maxQueuedBytes/2) // so that requests cannot crowd out warnings
	return len(line), nil
}

func (w promptly) Write(line []byte) (int, error) {
	w.add(line, maxQueuedBytes)
	w.flush()
	return len(line), nil
}

func (q *queue) add(line []byte, room int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.lines)+len(line) > room {
		q.dropped.Add(1)
		return
	}
	if len(q.lines) == 0 {
		q.timer.Reset(lazyDelay)
	}
	q.lines = append(q.lines, line...)
}

func (q *queue) hurry() {
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

func (q *queue) flush() {
	q.mu.Lock()
	written, futile := q.written, q.stalled || q.closed
	q.mu.Unlock()
	if q.hurry(); futile {
		return
	}
	select {
	case <-written:
	case <-time.After(stallAfter):
		q.mu.Lock()
		defer q.mu.Unlock()
		q.stalled = true
	}
}

func (q *queue) drainForever(reportDropped func(lines int64)) {
	var batch []byte
	for reported, closed := int64(0), false; !closed; {
		<-q.wake
		q.mu.Lock()
		written := q.written
		batch, q.lines, q.written, closed = q.lines, batch[:0], make(chan struct{}), q.closed
		q.mu.Unlock()
		if len(batch) > 0 {
			_, _ = q.out.Write(batch) // there is nowhere to report it
		}
		q.mu.Lock()
		q.stalled = false
		q.mu.Unlock()
		close(written)
		if dropped := q.dropped.Load(); dropped > reported {
			reportDropped(dropped - reported)
			reported = dropped
		}
	}
}

func (q *queue) close() {
	q.flush()
	q.mu.Lock()
	q.closed = true
	q.mu.Unlock()
	q.hurry()
}
