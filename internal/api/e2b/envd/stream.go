package envd

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/kernelboxd/kernelboxd/internal/api"
	"github.com/kernelboxd/kernelboxd/internal/session"
)

const (
	// A message in a stream follows a byte of flags and four of length.
	prefixBytes    = 5
	flagCompressed = 1
	flagEnd        = 2

	keepAliveInterval = 15 * time.Second
)

// stream is an RPC whose messages come in envelopes. Its status is always 200,
// and the last envelope holds any error.
type stream struct {
	w      http.ResponseWriter
	r      *http.Request
	body   io.Reader
	hangUp context.CancelFunc // ends the call's context

	mu    sync.Mutex // held while writing
	begun bool
}

// stream adds an RPC that streams in either direction.
func (s service) stream(pattern string, serve func(context.Context, *session.Handle, *stream) error) {
	s.HandlePublic(pattern, func(w http.ResponseWriter, r *http.Request) error {
		if pattern == inputRoute {
			// Or the server would hold back an error until the caller had no more to send.
			w.Header().Set("Connection", "close")
		}
		ctx, hangUp := context.WithCancel(r.Context())
		defer hangUp()
		call := &stream{w: w, r: r, hangUp: hangUp}
		defer s.endAtShutdown(call)()
		err := s.rpc(w, r.WithContext(ctx), streamType, func(ctx context.Context, h *session.Handle) (err error) {
			if call.body, err = api.Body(w, r, "The stream", math.MaxInt64); err != nil { // each message is bounded
				return err
			}
			return serve(ctx, h, call)
		})
		if errors.Is(err, errCutShort) && s.Closing().Err() != nil {
			err = session.ErrDraining
		}
		switch {
		case err != nil:
			call.write(flagEnd, map[string]any{"error": s.failureOf(r, err).inConnect()})
		case call.begun: // if not, another replica has answered
			call.write(flagEnd, empty{})
		}
		return nil
	})
}

// endAtShutdown keeps a stream from holding up the daemon's stop, also one that is
// only forwarded. A command with a timeout gets what time is left instead.
func (s service) endAtShutdown(call *stream) (cancel func()) {
	if timeout, _ := timeoutOf(call.r); timeout > 0 && call.r.Pattern == startRoute {
		return func() {}
	}
	ended := make(chan struct{})
	stop := context.AfterFunc(s.Closing(), func() {
		defer close(ended)
		call.hangUp()
		if call.r.Pattern == inputRoute {
			_ = http.NewResponseController(call.w).SetReadDeadline(time.Now())
		}
	})
	return func() {
		if !stop() {
			<-ended // the response may not be touched after its handler
		}
	}
}

// streaming adds an RPC that answers one message with many.
func streaming[Request any](s service, pattern string, serve func(context.Context, *session.Handle, *Request, *stream) error) {
	s.stream(pattern, func(ctx context.Context, h *session.Handle, call *stream) error {
		var request Request
		// Only once the body has been read to its end does the server notice a hang-up.
		if err := call.receive(&request); errors.Is(err, io.EOF) || err == nil && !errors.Is(call.receive(&request), io.EOF) {
			return invalidArgument.errorf("This call takes exactly one message.")
		} else if err != nil {
			return err
		}
		return serve(ctx, h, &request, call)
	})
}

var errCutShort = invalidArgument.errorf("The stream was cut short, or sent nothing for a minute.")

// receive returns [io.EOF] after the last message.
func (c *stream) receive(into any) error {
	var prefix [prefixBytes]byte
	if _, err := io.ReadFull(c.body, prefix[:]); err != nil {
		return readFailure(err)
	}
	size := int64(binary.BigEndian.Uint32(prefix[1:]))
	switch {
	case prefix[0] == flagCompressed:
		return errCompressed
	case prefix[0] != 0:
		return invalidArgument.errorf("The message is not in a Connect envelope.")
	case size > maxMessageBytes:
		return api.TooLarge("The message", maxMessageBytes)
	}
	data, err := io.ReadAll(io.LimitReader(c.body, size))
	if err != nil {
		return readFailure(err)
	}
	if int64(len(data)) < size {
		return errCutShort
	}
	return decode(data, into)
}

func readFailure(err error) error {
	if errors.Is(err, io.EOF) {
		return err
	}
	return errCutShort
}

// send waits for a slow caller. If that has gone or stalled, the call's context ends.
func (c *stream) send(message any) { c.write(0, message) }

func (c *stream) write(flags byte, message any) {
	data := marshal(message)
	envelope := append(make([]byte, 0, prefixBytes+len(data)), flags)
	envelope = append(binary.BigEndian.AppendUint32(envelope, uint32(len(data))), data...)

	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.begun {
		c.begun = true
		c.w.Header().Set("Content-Type", streamType)
		c.w.Header().Set("X-Accel-Buffering", "no")
	}
	_, err := api.Unstalled(c.w).Write(envelope)
	if err != nil || http.NewResponseController(c.w).Flush() != nil {
		c.hangUp()
	}
}

// keepAlive repeats a message once the stream has begun, so that no proxy takes it for dead.
func (c *stream) keepAlive(message any) (stop func()) {
	interval := keepAliveInterval
	if seconds, err := strconv.ParseUint(c.r.Header.Get("Keepalive-Ping-Interval"), 10, 16); err == nil && seconds > 0 {
		interval = min(interval, time.Duration(seconds)*time.Second)
	}
	stopping := make(chan struct{})
	var ticking sync.WaitGroup
	ticking.Go(func() {
		for ticks := time.Tick(interval); ; {
			select {
			case <-stopping:
				return
			case <-ticks:
				if c.hasBegun() {
					c.send(message)
				}
			}
		}
	})
	return func() {
		close(stopping)
		ticking.Wait()
	}
}

func (c *stream) hasBegun() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.begun
}
