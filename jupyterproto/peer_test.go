package jupyterproto

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var testKey = []byte("secret")

// The peer's side of ZMTP is written out here, so that tests can get it wrong.

func greeting() []byte {
	g := make([]byte, greetingBytes)
	g[0], g[9], g[10] = 0xff, 0x7f, 3
	copy(g[12:], "NULL")
	return g
}

func longHeader(flags byte, size uint64) []byte {
	return binary.BigEndian.AppendUint64([]byte{flags | flagLong}, size)
}

func frame(flags byte, body []byte) []byte {
	if len(body) > 255 {
		return append(longHeader(flags, uint64(len(body))), body...)
	}
	return append([]byte{flags, byte(len(body))}, body...)
}

func ready(socketType string) []byte {
	body := binary.BigEndian.AppendUint32([]byte("\x05READY\x0bSocket-Type"), uint32(len(socketType)))
	return frame(flagCommand, append(body, socketType...))
}

func multipart(frames ...[]byte) []byte {
	var wire []byte
	for _, body := range frames[:len(frames)-1] {
		wire = append(wire, frame(flagMore, body)...)
	}
	return append(wire, frame(0, frames[len(frames)-1])...)
}

// signed returns the frames of a stream message with the given content.
func signed(content string) [][]byte {
	return encode(testKey, &Message{
		Header:  []byte(`{"msg_id":"m1","msg_type":"stream"}`),
		Parent:  []byte(`{"msg_id":"p1"}`),
		Content: []byte(content),
	})
}

func readFrames(r io.Reader) ([][]byte, error) {
	var frames [][]byte
	for {
		header := make([]byte, longHeaderBytes)
		if _, err := io.ReadFull(r, header[:shortHeaderBytes]); err != nil {
			return nil, err
		}
		size := uint64(header[1])
		if header[0]&flagLong != 0 {
			if _, err := io.ReadFull(r, header[shortHeaderBytes:]); err != nil {
				return nil, err
			}
			size = binary.BigEndian.Uint64(header[1:])
		}
		body := make([]byte, size)
		if _, err := io.ReadFull(r, body); err != nil {
			return nil, err
		}
		if frames = append(frames, body); header[0]&flagMore == 0 {
			return frames, nil
		}
	}
}

// scriptedConn plays a fixed script to its reader, and records each write.
type scriptedConn struct {
	net.Conn
	script io.Reader
	writes [][]byte
	closes int
}

func scripted(parts ...[]byte) *scriptedConn {
	return &scriptedConn{script: bytes.NewReader(slices.Concat(parts...))}
}

func (c *scriptedConn) Read(p []byte) (int, error) { return c.script.Read(p) }

func (c *scriptedConn) Write(p []byte) (int, error) {
	c.writes = append(c.writes, slices.Clone(p))
	return len(p), nil
}

func (c *scriptedConn) Close() error {
	c.closes++
	return nil
}

// openScripted opens a shell channel whose peer sends wire after its handshake.
func openScripted(t *testing.T, maxBytes int, wire ...[]byte) (*Conn, *scriptedConn) {
	t.Helper()
	peer := scripted(greeting(), ready("ROUTER"), slices.Concat(wire...))
	c, err := Open(t.Context(), peer, Shell, Options{Key: testKey, MaxMessageBytes: maxBytes})
	require.NoError(t, err)
	peer.writes = nil
	return c, peer
}

// pipeToRouter returns the ends of an unbuffered pipe, on whose far end a
// ROUTER makes its handshake.
func pipeToRouter(t *testing.T) (near, far net.Conn) {
	t.Helper()
	near, far = net.Pipe()
	t.Cleanup(func() { _ = far.Close() })
	go func() { // a failure here fails Open
		_, _ = io.ReadFull(far, make([]byte, greetingBytes))
		_, _ = far.Write(greeting())
		_, _ = readFrames(far)
		_, _ = far.Write(ready("ROUTER"))
	}()
	return near, far
}

func openPipe(t *testing.T) (*Conn, net.Conn) {
	t.Helper()
	near, far := pipeToRouter(t)
	c, err := Open(t.Context(), near, Shell, Options{Key: testKey})
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c, far
}

func request(t *testing.T, id string) *Message {
	t.Helper()
	m, err := NewMessage("session", "execute_request", id, nil, ExecuteRequest{Code: "1"})
	require.NoError(t, err)
	return m
}
