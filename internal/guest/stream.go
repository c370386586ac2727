package guest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync/atomic"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/kernelboxd/kernelboxd/internal/guest/wire"
)

// callTimeout bounds a wait for a guest that answers pings and nothing else.
const callTimeout = 2 * time.Minute

// A kernel's streams last as long as it does, and yamux would keep the buffer of
// their largest burst. So a stream lets go of it once it is back to a trickle.
const (
	burstBytes   = 64 << 10
	trickleBytes = 4 << 10
)

// stream makes a yamux stream behave as a net.Conn should: Close ends reads and
// writes in progress, and a lost connection is not mistaken for EOF.
type stream struct {
	*yamux.Stream
	client *Client
	closed atomic.Bool
	burst  atomic.Int64 // bytes read since its buffer was last let go
}

// open starts a stream with a request and the frames that belong to it.
func (c *Client) open(ctx context.Context, req Request, frames ...byte) (*stream, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	request, err := wire.Encode(req)
	if err != nil {
		return nil, &Error{Code: CodeTooLarge, Message: err.Error()}
	}
	raw, err := c.mux.OpenStream()
	if err != nil {
		c.disconnect()
		return nil, fmt.Errorf("%w: %w", ErrDisconnected, err)
	}
	s := &stream{Stream: raw, client: c}
	defer context.AfterFunc(ctx, s.close)()
	if _, err := s.Write(append(request, frames...)); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *stream) Read(p []byte) (int, error) {
	if s.closed.Load() {
		return 0, net.ErrClosed
	}
	n, err := s.Stream.Read(p)
	if s.burst.Add(int64(n)) > burstBytes && n < min(len(p), trickleBytes) {
		s.burst.Store(0)
		s.Shrink()
	}
	return n, s.explain(err)
}

func (s *stream) Write(p []byte) (int, error) {
	if s.closed.Load() {
		return 0, net.ErrClosed
	}
	n, err := s.Stream.Write(p)
	return n, s.explain(err)
}

func (s *stream) explain(err error) error {
	if !sparesConnection(err) {
		s.client.disconnect() // yamux reports a failed write before it closes, and may yet send half of a late one
	}
	switch {
	case err == nil:
		return nil
	case s.client.mux.IsClosed():
		return ErrDisconnected
	case s.closed.Load():
		return net.ErrClosed
	case errors.Is(err, yamux.ErrTimeout):
		return os.ErrDeadlineExceeded
	}
	return err
}

func sparesConnection(err error) bool {
	return err == nil || errors.Is(err, io.EOF) ||
		errors.Is(err, yamux.ErrTimeout) || errors.Is(err, yamux.ErrStreamClosed) || errors.Is(err, yamux.ErrConnectionReset)
}

// CloseWrite sends EOF and goes on reading.
func (s *stream) CloseWrite() error { return s.Stream.Close() }

func (s *stream) Close() error {
	s.close()
	return nil
}

func (s *stream) close() {
	if !s.closed.Swap(true) {
		_ = s.SetDeadline(time.Unix(1, 0))
		_ = s.Stream.Close()
	}
}

// closeAndDrain returns once the stream holds no memory: when the guest has
// closed its end too, or yamux has given up on it.
func (s *stream) closeAndDrain() {
	s.close()
	_ = s.SetReadDeadline(time.Time{})
	_, _ = io.Copy(io.Discard, s.Stream)
}

// call is a stream that is watched, and closed when its context ends.
type call struct {
	*stream
	ctx     context.Context // a download outlives the method that began it
	release func()
}

func (c *Client) begin(ctx context.Context, req Request, frames ...byte) (*call, error) {
	unwatch := c.Watch()
	s, err := c.open(ctx, req, frames...)
	if err != nil {
		unwatch()
		return nil, blame(ctx, err)
	}
	stop := context.AfterFunc(ctx, s.close)
	return &call{stream: s, ctx: ctx, release: func() { stop(); unwatch() }}, nil
}

// beginAgreed returns once the guest has sent its first reply.
func (c *Client) beginAgreed(ctx context.Context, req Request) (*call, Reply, error) {
	call, err := c.begin(ctx, req)
	if err != nil {
		return nil, Reply{}, err
	}
	defer time.AfterFunc(callTimeout, call.close).Stop()
	reply, err := call.reply()
	if err != nil {
		call.end()
		return nil, Reply{}, err
	}
	return call, reply, nil
}

func (c *call) end() {
	c.release()
	c.close()
}

func (c *call) reply() (Reply, error) {
	reply, err := readReply(c)
	return reply, blame(c.ctx, err)
}

// blame gives the context's error for a failure that its end caused.
func blame(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

// ask makes a call that should be answered soon.
func (c *Client) ask(ctx context.Context, req Request, frames ...byte) (Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return c.await(ctx, req, frames...)
}

func (c *Client) await(ctx context.Context, req Request, frames ...byte) (Reply, error) {
	call, err := c.begin(ctx, req, frames...)
	if err != nil {
		return Reply{}, err
	}
	defer call.end()
	return call.reply()
}

// eachPage makes a call that is answered soon, in several replies. take must bound what it keeps.
func (c *Client) eachPage(ctx context.Context, req Request, take func(Reply) error) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	call, err := c.begin(ctx, req)
	if err != nil {
		return err
	}
	defer call.end()
	for {
		page, err := call.reply()
		if err == nil {
			err = take(page)
		}
		if err != nil || !page.More {
			return err
		}
	}
}
