//go:build linux

package agent

import (
	"context"
	"io"
	"sync"

	"github.com/kernelboxd/kernelboxd/internal/guest"
	"github.com/kernelboxd/kernelboxd/internal/guest/wire"
)

const (
	maxBacklog    = 1 << 20
	frameOverhead = 64 // so that tiny writes are bounded too
)

// backlog is a process's output, as frames that some reader has yet to take.
// When it is full, the process waits for its fastest reader, and a slower one is
// cut off. With no reader, the oldest output goes, and the next reader is told.
type backlog struct {
	mu      sync.Mutex
	changed sync.Cond
	frames  [][]byte
	cost    int
	first   int64 // the number of frames[0]
	taken   int64 // the number of the first frame that no reader has had
	dropped int64 // bytes, since a reader was last told
	readers map[*bookmark]struct{}
	unbound bool // the process is dead, so little more can come
	closed  bool
}

// bookmark is the number of a reader's next frame.
type bookmark int64

func newBacklog() *backlog {
	b := &backlog{readers: map[*bookmark]struct{}{}}
	b.changed.L = &b.mu
	return b
}

func (b *backlog) update(change func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change()
	b.changed.Broadcast()
}

// Write takes one whole frame.
func (b *backlog) Write(frame []byte) (int, error) {
	b.update(func() {
		for b.cost >= maxBacklog && !b.unbound {
			if _, fastest := b.span(); fastest == b.first {
				b.changed.Wait()
			} else {
				b.dropOldest()
			}
		}
		b.frames = append(b.frames, append([]byte(nil), frame...))
		b.cost += len(frame) + frameOverhead
	})
	return len(frame), nil
}

// span returns the bookmarks of the readers that are not cut off. With none, fastest is -1.
func (b *backlog) span() (slowest, fastest int64) {
	slowest, fastest = b.taken, -1
	for at := range b.readers {
		if next := int64(*at); next >= b.first {
			slowest, fastest = min(slowest, next), max(fastest, next)
		}
	}
	return slowest, fastest
}

func (b *backlog) dropOldest() {
	if b.taken == b.first {
		b.dropped += int64(len(b.frames[0]) - wire.HeaderSize)
		b.taken++
	}
	b.cost -= len(b.frames[0]) + frameOverhead
	b.frames[0], b.frames = nil, b.frames[1:]
	b.first++
}

func (b *backlog) unbind() { b.update(func() { b.unbound = true }) }
func (b *backlog) close()  { b.update(func() { b.closed = true }) }

// join adds a reader, which must leave.
func (b *backlog) join() (at *bookmark, dropped int64) {
	b.update(func() {
		at, dropped, b.dropped = new(bookmark(b.taken)), b.dropped, 0
		b.readers[at] = struct{}{}
	})
	return at, dropped
}

func (b *backlog) leave(at *bookmark) { b.update(func() { delete(b.readers, at) }) }

// send writes a reader's frames until the last.
func (b *backlog) send(ctx context.Context, at *bookmark, stream io.Writer) error {
	defer context.AfterFunc(ctx, func() { b.update(func() {}) })()
	for {
		frame, err := b.await(ctx, at)
		if frame == nil {
			return err
		}
		if _, err := stream.Write(frame); err != nil {
			return err
		}
		b.update(func() {
			*at++
			b.taken = max(b.taken, int64(*at))
			for slowest, _ := b.span(); b.first < slowest; {
				b.dropOldest()
			}
		})
	}
}

// await gives no frame and no error at the end.
func (b *backlog) await(ctx context.Context, at *bookmark) ([]byte, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for ; ctx.Err() == nil; b.changed.Wait() {
		switch index := int64(*at) - b.first; {
		case index < 0:
			return nil, refuse(guest.CodeOverflow, "this reader fell over %d bytes behind another, and has missed output", maxBacklog)
		case index < int64(len(b.frames)):
			return b.frames[index], nil
		case b.closed:
			return nil, nil
		}
	}
	return nil, ctx.Err()
}
