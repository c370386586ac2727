package jupyter

import (
	"bufio"
	"net"
	"net/http"
	"sync"
	"time"
)

const (
	wireBufferBytes = 16 << 10
	// stallTimeout is how long a client may leave one piece of a write waiting.
	stallTimeout = 15 * time.Second
	pieceBytes   = 64 << 10
)

// wire is the connection under a websocket. It sends a batch of frames in one
// write, and fails when the peer stops reading, but not when it is merely slow.
type wire struct {
	net.Conn

	mu      sync.Mutex
	buffer  *bufio.Writer
	holding bool
}

func (w *wire) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	n, err := w.buffer.Write(p)
	if err == nil && !w.holding {
		err = w.buffer.Flush()
	}
	return n, err
}

// SetWriteDeadline does nothing, since each piece has its own.
func (*wire) SetWriteDeadline(time.Time) error { return nil }

func (w *wire) hold() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.holding = true
}

func (w *wire) release() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.holding = false
	return w.buffer.Flush()
}

type pieceWriter struct{ conn net.Conn }

func (w pieceWriter) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		_ = w.conn.SetWriteDeadline(time.Now().Add(stallTimeout))
		var n int
		n, err = w.conn.Write(p[written:min(written+pieceBytes, len(p))])
		written += n
	}
	return written, err
}

// hijacker slips a wire between the websocket library and the connection.
type hijacker struct {
	http.ResponseWriter
	wire *wire
}

func (h hijacker) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(h.ResponseWriter).Hijack()
	if err != nil {
		return nil, nil, err
	}
	h.wire.Conn, h.wire.buffer = conn, bufio.NewWriterSize(pieceWriter{conn}, wireBufferBytes)
	return h.wire, buffered, nil
}
