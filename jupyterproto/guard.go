package jupyterproto

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// A ZMTP 3.0 stream (https://rfc.zeromq.org/spec/23/) is a greeting, a READY
// command and then messages. A command or message is made of frames: a flags
// byte, a length of one byte or of eight, and the body.
const (
	greetingBytes = 64

	flagMore    = 1 << 0
	flagLong    = 1 << 1
	flagCommand = 1 << 2

	shortHeaderBytes = 2
	longHeaderBytes  = 9
)

const (
	maxFrames     = 4096 // a widget sends one for each of its buffers
	maxReadyBytes = 4 << 10

	// readBufferBytes holds a usual message whole. Larger bodies bypass it.
	readBufferBytes = 2 << 10
)

// ErrTooLarge reports a message with more bytes or frames than a [Conn] takes.
var ErrTooLarge = errors.New("message too large")

var errBadFrame = errors.New("unexpected ZeroMQ frame")

// frameGuard passes a ZMTP stream through, and fails at the header of a frame
// that breaks a bound. zmq4 allocates whatever length a header declares, so it
// must never see that header.
type frameGuard struct {
	source   *bufio.Reader
	maxBytes int

	checked int  // bytes that may pass before the next header
	ready   bool // the READY command has been seen
	bytes   int  // in the current message so far
	frames  int  // likewise
}

func newFrameGuard(r io.Reader, maxBytes int) *frameGuard {
	return &frameGuard{source: bufio.NewReaderSize(r, readBufferBytes), maxBytes: maxBytes, checked: greetingBytes}
}

func (g *frameGuard) Read(p []byte) (int, error) {
	if g.checked == 0 {
		if err := g.checkNextFrame(); err != nil {
			return 0, err
		}
	}
	n, err := g.source.Read(p[:min(len(p), g.checked)])
	g.checked -= n
	return n, err
}

func (g *frameGuard) checkNextFrame() error {
	header, err := g.source.Peek(shortHeaderBytes)
	if err != nil {
		return err
	}
	flags, size := header[0], uint64(header[1])
	if flags&flagLong != 0 {
		if header, err = g.source.Peek(longHeaderBytes); err != nil {
			return err
		}
		size = binary.BigEndian.Uint64(header[1:])
	}
	if g.ready {
		err = g.admitMessageFrame(flags, size)
	} else {
		err = g.admitReady(flags, size)
	}
	if err != nil {
		return err
	}
	g.checked = len(header) + int(size)
	return nil
}

func (g *frameGuard) admitReady(flags byte, size uint64) error {
	if flags&^flagLong != flagCommand {
		return fmt.Errorf("%w: flags %#x in the handshake", errBadFrame, flags)
	}
	if size > maxReadyBytes {
		return fmt.Errorf("%w: a handshake of over %d bytes", ErrTooLarge, maxReadyBytes)
	}
	g.ready = true
	return nil
}

func (g *frameGuard) admitMessageFrame(flags byte, size uint64) error {
	// ZMTP 3.0 has no commands after the handshake. zmq4 would answer a PING
	// from the reading goroutine, in the middle of a message being sent.
	if flags&^(flagMore|flagLong) != 0 {
		return fmt.Errorf("%w: flags %#x", errBadFrame, flags)
	}
	if size > uint64(g.maxBytes-g.bytes) {
		return fmt.Errorf("%w: over %d bytes", ErrTooLarge, g.maxBytes)
	}
	if g.frames == maxFrames {
		return fmt.Errorf("%w: over %d frames", ErrTooLarge, maxFrames)
	}
	g.bytes += int(size)
	g.frames++
	if flags&flagMore == 0 {
		g.bytes, g.frames = 0, 0
	}
	return nil
}
