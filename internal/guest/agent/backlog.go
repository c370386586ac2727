//go:build linux

package agent

import (
	"net"
	"sync"
	"time"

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

// bookmark is a reader's place. What was sent and never acknowledged is kept for the next.
type bookmark struct {
	had, sent int64 // the numbers of the next frames to be acknowledged and sent
	hangUp    error
}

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
		if at.had >= b.first {
			slowest, fastest = min(slowest, at.had), max(fastest, at.had)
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
		at, dropped, b.dropped = &bookmark{had: b.taken, sent: b.taken}, b.dropped, 0
		b.readers[at] = struct{}{}
	})
	return at, dropped
}

func (b *backlog) leave(at *bookmark) { b.update(func() { delete(b.readers, at) }) }

// send writes a reader's frames, and returns once it has acknowledged the last.
// It takes over the reading of the stream, on which each byte acknowledges one frame.
func (b *backlog) send(at *bookmark, stream net.Conn) error {
	go func() {
		var acks [64]byte
		for {
			n, err := stream.Read(acks[:])
			b.update(func() { b.acknowledge(at, n, err) })
			if err != nil {
				_ = stream.SetWriteDeadline(time.Unix(1, 0))
				return
			}
		}
	}()
	for {
		frame, err := b.await(at)
		if frame == nil {
			return err
		}
		if _, err := stream.Write(frame); err != nil {
			return err
		}
	}
}

func (b *backlog) acknowledge(at *bookmark, frames int, hangUp error) {
	at.had, at.hangUp = min(at.had+int64(frames), at.sent), hangUp
	b.taken = max(b.taken, at.had)
	for slowest, _ := b.span(); b.first < slowest; {
		b.dropOldest()
	}
}

// await gives no frame and no error at the end.
func (b *backlog) await(at *bookmark) ([]byte, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for ; at.hangUp == nil; b.changed.Wait() {
		switch index := at.sent - b.first; {
		case index < 0:
			return nil, refuse(guest.CodeOverflow, "this reader fell over %d bytes behind another, and has missed output", maxBacklog)
		case index < int64(len(b.frames)):
			at.sent++
			return b.frames[index], nil
		case b.closed && at.had == at.sent:
			return nil, nil
		}
	}
	return nil, at.hangUp
}
