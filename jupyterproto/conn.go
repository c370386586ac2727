package jupyterproto

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-zeromq/zmq4"
	"github.com/go-zeromq/zmq4/security/null"
)

// Channel names one of a kernel's sockets.
type Channel string

// The channels that carry messages.
const (
	Shell   Channel = "shell"
	Control Channel = "control"
	Stdin   Channel = "stdin"
	IOPub   Channel = "iopub"
)

const (
	defaultMaxMessageBytes = 32 << 20
	maxIdentityBytes       = 255

	// writeGrace lets a write that is merely under way finish when its context
	// ends, so that one caller's hang-up does not cost everyone the connection.
	writeGrace = 250 * time.Millisecond
)

// Options configures a [Conn].
type Options struct {
	// Key signs and verifies messages with HMAC-SHA256. It is required.
	Key []byte
	// Identity is the ZeroMQ routing id; empty lets the kernel choose. Input
	// requests arrive only if Shell and Stdin have the same one.
	Identity string
	// MaxMessageBytes bounds a received message. Zero means 32 MiB.
	MaxMessageBytes int
}

func (o Options) check() error {
	switch {
	case len(o.Key) == 0:
		return errors.New("a signing key is required")
	case len(o.Identity) > maxIdentityBytes || strings.Contains(o.Identity, "\x00"):
		return fmt.Errorf("an identity has at most %d bytes and no NUL", maxIdentityBytes)
	case o.MaxMessageBytes < 0 || o.MaxMessageBytes > math.MaxInt-longHeaderBytes:
		return errors.New("MaxMessageBytes is out of range")
	}
	return nil
}

// Conn is a connection to one channel of a kernel. Any number of goroutines
// may send and close, and one may receive.
type Conn struct {
	channel   Channel
	key       []byte
	transport *transport
	socket    *zmq4.Conn

	sending chan struct{} // a lock on writing that a context can give up on

	closing sync.Once
	failure atomic.Pointer[error] // why the connection ended, once it has
}

// Open makes the ZeroMQ handshake on conn: as a SUB socket subscribed to
// everything for [IOPub], and as a DEALER for the rest. ctx bounds only the
// handshake. Open takes over conn, and closes it on failure.
func Open(ctx context.Context, conn net.Conn, ch Channel, opts Options) (*Conn, error) {
	guard := newFrameGuard(conn, cmp.Or(opts.MaxMessageBytes, defaultMaxMessageBytes))
	c := &Conn{
		channel:   ch,
		key:       slices.Clone(opts.Key),
		transport: &transport{Conn: conn, guard: guard},
		sending:   make(chan struct{}, 1),
	}
	err := cmp.Or(opts.check(), context.Cause(ctx))
	if err == nil {
		stop := context.AfterFunc(ctx, func() { _ = c.Close() })
		err = c.handshake(opts.Identity)
		if !stop() {
			err = context.Cause(ctx)
		}
	}
	if err != nil {
		_ = c.Close()
		return nil, fmt.Errorf("open %s channel: %w", ch, err)
	}
	return c, nil
}

func (c *Conn) handshake(identity string) (err error) {
	// zmq4 panics on truncated metadata and on an unknown socket type.
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("malformed ZeroMQ handshake: %v", cause)
		}
	}()
	var socketType zmq4.SocketType
	switch c.channel {
	case Shell, Control, Stdin:
		socketType = zmq4.Dealer
	case IOPub:
		socketType = zmq4.Sub
	default:
		return errors.New("no such channel")
	}
	c.socket, err = zmq4.Open(c.transport, null.Security(), socketType, zmq4.SocketIdentity(identity), false, nil)
	if err != nil || c.channel != IOPub {
		return err
	}
	const subscribeToAll = 0x01
	return c.write([][]byte{{subscribeToAll}})
}

// Send signs m and writes it in one piece. If ctx ends before the write begins,
// nothing is sent. If it ends while the write is blocked, the connection is
// closed, since half a message cannot be taken back.
func (c *Conn) Send(ctx context.Context, m *Message) error {
	if err := c.send(ctx, m); err != nil {
		return fmt.Errorf("send on %s channel: %w", c.channel, err)
	}
	return nil
}

func (c *Conn) send(ctx context.Context, m *Message) error {
	if c.channel == IOPub {
		return errors.New("it only receives")
	}
	frames := encode(c.key, m)
	select {
	case c.sending <- struct{}{}:
		defer func() { <-c.sending }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if err := cmp.Or(context.Cause(ctx), c.err()); err != nil {
		return err
	}
	written := make(chan struct{})
	defer close(written)
	stop := context.AfterFunc(ctx, func() {
		select {
		case <-written:
		case <-time.After(writeGrace):
			_ = c.Close()
		}
	})
	defer stop()
	if err := c.write(frames); err != nil {
		return cmp.Or(context.Cause(ctx), c.fail(err))
	}
	return nil
}

func (c *Conn) write(frames [][]byte) error {
	c.transport.gather(frames)
	if err := c.socket.SendMsg(zmq4.NewMsgFrom(frames...)); err != nil {
		return err
	}
	return c.transport.flush()
}

// Receive waits for the next message and verifies it. After an error that wraps
// [ErrBadMessage] it may be called again. Any other error, [ErrTooLarge]
// included, has closed the connection and is returned from then on.
func (c *Conn) Receive() (*Message, error) {
	m, err := c.receive()
	if err != nil {
		return nil, fmt.Errorf("receive on %s channel: %w", c.channel, err)
	}
	return m, nil
}

func (c *Conn) receive() (*Message, error) {
	if err := c.err(); err != nil {
		return nil, err
	}
	raw, err := c.socket.RecvMsg()
	if err != nil {
		return nil, c.fail(err)
	}
	return decode(c.key, raw.Frames)
}

// Close closes the connection, which ends any Send or Receive with
// [net.ErrClosed]. Further calls do nothing.
func (c *Conn) Close() error {
	closed := net.ErrClosed
	c.failure.CompareAndSwap(nil, &closed)
	var err error
	c.closing.Do(func() { err = c.transport.Close() })
	return err
}

// fail ends the connection and returns the first reason that was given.
func (c *Conn) fail(reason error) error {
	c.failure.CompareAndSwap(nil, &reason)
	_ = c.Close()
	return c.err()
}

func (c *Conn) err() error {
	if reason := c.failure.Load(); reason != nil {
		return *reason
	}
	return nil
}
