package jupyterproto

import (
	"net"
	"slices"
)

// transport is the connection as zmq4 sees it. Reads are guarded. Writes can be
// gathered, because zmq4 makes two for each frame, and on a multiplexed stream
// each would be a packet.
type transport struct {
	net.Conn
	guard *frameGuard

	gathering bool
	gathered  []byte
}

func (t *transport) Read(p []byte) (int, error) { return t.guard.Read(p) }

func (t *transport) Write(p []byte) (int, error) {
	if !t.gathering {
		return t.Conn.Write(p)
	}
	t.gathered = append(t.gathered, p...)
	return len(p), nil
}

// gather holds back writes until flush, and makes room for the frames.
func (t *transport) gather(frames [][]byte) {
	size := 0
	for _, frame := range frames {
		size += longHeaderBytes + len(frame)
	}
	t.gathering, t.gathered = true, slices.Grow(t.gathered, size)
}

// flush writes what was gathered and lets go of it, so that an idle connection
// holds no buffer.
func (t *transport) flush() error {
	_, err := t.Conn.Write(t.gathered)
	t.gathering, t.gathered = false, nil
	return err
}
