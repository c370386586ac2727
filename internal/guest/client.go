package guest

import (
	"context"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/kernelboxd/kernelboxd/internal/guest/wire"
)

// Options say who attaches, and what to do with what the guest sends unasked.
// Neither callback may call Client.Close, which waits for them.
type Options struct {
	Secret string
	Epoch  int64 // the guest refuses one that is lower than any it has seen
	// OnEvent gets the events in order, one at a time. It should not block.
	OnEvent func(Event)
	// OnEgress serves one connection to the sandbox's proxy port, in a goroutine
	// of its own. The connection is closed when it returns. Nil refuses them all.
	OnEgress func(net.Conn)
}

// Client is one attachment to a guest. It is safe for concurrent use.
//
// Every call ends with its context, and with an error that wraps
// ErrDisconnected if the connection is lost. A lost Client stays lost.
type Client struct {
	mux *yamux.Session
	wg  sync.WaitGroup

	heard    atomic.Bool // bytes came since the watchdog last looked
	watchers atomic.Int64
	dozing   atomic.Bool // the watchdog needs waking
	wake     chan struct{}
}

// Attach greets the guest at the other end of stream, which closes any earlier
// attachment. It owns stream even if it fails. ctx bounds only the greeting.
func Attach(ctx context.Context, stream io.ReadWriteCloser, opts Options) (*Client, error) {
	c := &Client{wake: make(chan struct{}, 1)}
	err := greet(ctx, stream, opts)
	if err == nil {
		c.mux, err = wire.Client(stream, &c.heard)
	}
	if err != nil {
		_ = stream.Close()
		return nil, fmt.Errorf("attach to the guest: %w", err)
	}
	egress := make(chan struct{}, 2*MaxEgress)
	c.wg.Go(c.watchdog)
	c.wg.Go(func() { c.readNotices(opts.OnEvent, egress) })
	if opts.OnEgress != nil {
		c.wg.Go(func() { c.dispatchEgress(egress, opts.OnEgress) })
	}
	return c, nil
}

func greet(ctx context.Context, stream io.ReadWriteCloser, opts Options) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	stop := context.AfterFunc(ctx, func() { _ = stream.Close() })
	var reply Reply
	err := wire.WriteJSON(stream, Hello{Version: Version, Secret: opts.Secret, Epoch: opts.Epoch, Egress: opts.OnEgress != nil})
	if err == nil {
		err = wire.ReadJSON(stream, MaxHello, &reply)
	}
	switch {
	case !stop():
		return ctx.Err()
	case err != nil:
		return fmt.Errorf("%w: %w", ErrDisconnected, err)
	case reply.Error == nil:
		return nil
	case reply.Error.Code == CodeVersion:
		return ErrVersion
	case reply.Error.Code == CodeStaleEpoch:
		return ErrStaleEpoch
	}
	return reply.Error.bounded()
}

// Close drops the connection and waits for the callbacks. Kernels and cells go
// on; commands are cancelled.
func (c *Client) Close() error {
	c.disconnect()
	c.wg.Wait()
	return nil
}

// Done is closed when the connection is lost or closed.
func (c *Client) Done() <-chan struct{} { return c.mux.CloseChan() }

func (c *Client) disconnect() { _ = c.mux.Close() }

func (c *Client) readNotices(onEvent func(Event), egress chan<- struct{}) {
	defer c.disconnect() // a client that misses events must not look alive
	s, err := c.open(context.Background(), Request{Op: OpEvents})
	if err != nil {
		return
	}
	for {
		notice, err := readNotice(s)
		if err != nil {
			return
		}
		if notice.Event != nil && onEvent != nil {
			onEvent(*notice.Event)
		}
		if notice.Egress {
			select {
			case egress <- struct{}{}:
			default:
				return // an honest guest has at most MaxEgress waiting
			}
		}
	}
}

func (c *Client) dispatchEgress(waiting <-chan struct{}, serve func(net.Conn)) {
	slots := make(chan struct{}, MaxEgress)
	for {
		select {
		case <-waiting:
		case <-c.Done():
			return
		}
		select {
		case slots <- struct{}{}:
		case <-c.Done():
			return
		}
		c.wg.Go(func() {
			defer func() { <-slots }()
			if s, err := c.open(context.Background(), Request{Op: OpEgress}); err == nil {
				serve(s)
				s.closeAndDrain()
			}
		})
	}
}

const (
	beat          = time.Second
	silentBeats   = 4 // after a ping, before the connection counts as lost
	idlePingEvery = 30 * time.Second
)

// Watch has the connection checked often until stop is called, so that a silent
// one is dropped in about five seconds. Calls watch by themselves.
func (c *Client) Watch() (stop func()) {
	c.watchers.Add(1)
	if c.dozing.CompareAndSwap(true, false) {
		select {
		case c.wake <- struct{}{}:
		default:
		}
	}
	var stopped atomic.Bool
	return func() {
		if !stopped.Swap(true) {
			c.watchers.Add(-1)
		}
	}
}

// watchdog pings after a silent beat, and takes any bytes as the answer, since
// the real one may be queued behind a flood. It counts beats instead of reading
// the clock, so that a pause of the daemon is not blamed on the sandbox.
func (c *Client) watchdog() {
	timer := time.NewTimer(beat)
	defer timer.Stop()
	for silent := 0; silent <= silentBeats; {
		if silent == 0 && !c.doze(timer) {
			return
		}
		timer.Reset(beat)
		select {
		case <-timer.C:
		case <-c.Done():
			return
		}
		if silent++; c.heard.Swap(false) {
			silent = 0
		} else if silent == 1 {
			c.wg.Go(func() { _, _ = c.mux.Ping() })
		}
	}
	c.disconnect()
}

// doze waits while nobody watches. It reports whether the client is still open.
func (c *Client) doze(timer *time.Timer) bool {
	c.dozing.Store(true)
	defer c.dozing.Store(false)
	if c.watchers.Load() > 0 {
		return true
	}
	timer.Reset(idlePingEvery)
	select {
	case <-timer.C:
	case <-c.wake:
	case <-c.Done():
		return false
	}
	c.heard.Store(false)
	return true
}
