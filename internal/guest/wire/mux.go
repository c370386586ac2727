package wire

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/yamux"
)

const (
	daemonWindow = 256 << 10 // what a guest can make the daemon hold, per stream
	guestWindow  = 1 << 20
)

// Client starts the daemon's end of a session. Each read from conn sets heard.
func Client(conn io.ReadWriteCloser, heard *atomic.Bool) (*yamux.Session, error) {
	config := muxConfig(daemonWindow)
	config.ConnectionWriteTimeout = 20 * time.Second
	config.StreamCloseTimeout = 30 * time.Second
	in := &screen{r: bufio.NewReader(noticingReader{conn, heard})}
	return yamux.Client(link{in, &joiner{w: conn}, conn}, config)
}

// Server starts the guest's end of a session. It never gives up on the daemon:
// a reset would lose the end of a download that is being read slowly.
func Server(conn io.ReadWriteCloser) (*yamux.Session, error) {
	config := muxConfig(guestWindow)
	config.ConnectionWriteTimeout = 24 * time.Hour
	config.StreamCloseTimeout = 0
	return yamux.Server(link{conn, &joiner{w: conn}, conn}, config)
}

func muxConfig(window uint32) *yamux.Config {
	config := yamux.DefaultConfig()
	config.EnableKeepAlive = false
	config.StreamOpenTimeout = 0
	config.MaxStreamWindowSize = window
	config.LogOutput = io.Discard
	return config
}

type link struct {
	io.Reader
	io.Writer
	io.Closer
}

// muxHeader is yamux's: version (1 byte), type (1), flags (2), stream (4), length (4).
type muxHeader []byte

const (
	muxHeaderSize = 12
	muxData       = 0
	muxPing       = 2
	muxSYN        = 1
)

func (h muxHeader) syn() bool { return h[3]&muxSYN != 0 }

func (h muxHeader) bodySize() int64 {
	if h[1] != muxData {
		return 0
	}
	return int64(binary.BigEndian.Uint32(h[8:]))
}

var buffers = sync.Pool{New: func() any { return new([]byte) }}

// joiner makes one write of a yamux header and its body, and of a stream's
// opening and its request, since each write wakes three processes on its way.
type joiner struct {
	w      io.Writer
	held   []byte
	inBody bool
}

func (j *joiner) Write(p []byte) (int, error) {
	if h := muxHeader(p); !j.inBody && len(p) == muxHeaderSize {
		j.inBody = h.bodySize() > 0
		if j.inBody || h.syn() && h[1] != muxPing {
			j.held = append(j.held, p...)
			return len(p), nil
		}
	}
	buf := buffers.Get().(*[]byte)
	defer buffers.Put(buf)
	*buf = append(append((*buf)[:0], j.held...), p...)
	j.held, j.inBody = j.held[:0], false
	if _, err := j.w.Write(*buf); err != nil {
		return 0, err
	}
	return len(p), nil
}

// screen keeps from yamux what a hostile guest could hurt it with: streams and
// pings of its own, which each cost memory, and half a frame, which yamux would
// wait for with a stream's lock held.
type screen struct {
	r      io.Reader
	header [muxHeaderSize]byte
	buf    *[]byte // from the pool, while unread is in it
	unread []byte
}

func (s *screen) Read(p []byte) (int, error) {
	if len(s.unread) == 0 {
		if err := s.nextFrame(); err != nil {
			return 0, err
		}
	}
	n := copy(p, s.unread)
	if s.unread = s.unread[n:]; len(s.unread) == 0 {
		buffers.Put(s.buf)
		s.buf, s.unread = nil, nil
	}
	return n, nil
}

func (s *screen) nextFrame() error {
	h := muxHeader(s.header[:])
	if _, err := io.ReadFull(s.r, h); err != nil {
		return err
	}
	if h.syn() || h.bodySize() > daemonWindow {
		return fmt.Errorf("%w: frame %x", ErrProtocol, s.header)
	}
	s.buf = buffers.Get().(*[]byte)
	size := muxHeaderSize + int(h.bodySize())
	if cap(*s.buf) < size {
		*s.buf = make([]byte, size)
	}
	frame := (*s.buf)[:size]
	if _, err := io.ReadFull(s.r, frame[copy(frame, h):]); err != nil {
		return err
	}
	s.unread = frame
	return nil
}

type noticingReader struct {
	r     io.Reader
	heard *atomic.Bool
}

func (n noticingReader) Read(p []byte) (int, error) {
	count, err := n.r.Read(p)
	if count > 0 {
		n.heard.Store(true)
	}
	return count, err
}
