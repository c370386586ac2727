// Package kernel holds a connection to one live Jupyter kernel, and matches
// its replies and outputs to the requests that caused them.
//
// It does not stop cells or restart kernels: a stuck kernel answers no message,
// so that is the work of whoever can signal its process.
package kernel

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/kernelboxd/kernelboxd/jupyterproto"
)

// ErrClosed is why a connection ended if [Kernel.Close] ended it.
var ErrClosed = errors.New("the connection to the kernel was closed")

// Config says how to reach a kernel.
type Config struct {
	// Dial connects to the kernel's socket for a channel.
	Dial func(context.Context, jupyterproto.Channel) (net.Conn, error)
	// Key signs the messages.
	Key []byte
	// OnMessage, if set, sees each message from the kernel before any [Call]
	// does; claimed says whether one will. It must not block, since the kernel
	// stalls or drops output while its sockets go unread.
	OnMessage func(channel jupyterproto.Channel, msg *jupyterproto.Message, claimed bool)
}

// Kernel is a connection to a kernel. It is safe for concurrent use. It does
// not reconnect: the first failure of any channel ends it.
type Kernel struct {
	config   Config
	identity string // shared by the channels, which is how stdin finds its client
	readers  sync.WaitGroup
	done     chan struct{}

	mu       sync.Mutex // guards the rest; never held during I/O
	channels map[jupyterproto.Channel]*jupyterproto.Conn
	calls    map[string]*Call // by the request's message id
	err      error
}

// Connect returns once the kernel has answered a request and its outputs are
// seen to arrive. It therefore waits for any cell that is running.
func Connect(ctx context.Context, config Config) (*Kernel, error) {
	k := &Kernel{
		config:   config,
		identity: rand.Text(),
		done:     make(chan struct{}),
		channels: map[jupyterproto.Channel]*jupyterproto.Conn{},
		calls:    map[string]*Call{},
	}
	if err := k.connect(ctx); err != nil {
		k.Close()
		return nil, fmt.Errorf("connect to the kernel: %w", err)
	}
	return k, nil
}

func (k *Kernel) connect(ctx context.Context) error {
	for _, channel := range []jupyterproto.Channel{jupyterproto.IOPub, jupyterproto.Shell} {
		if err := k.Open(ctx, channel); err != nil {
			return err
		}
	}
	// Nothing confirms a subscription, so ask until a request's status is seen.
	for patience := 20 * time.Millisecond; ; patience *= 2 {
		if subscribed, err := k.probe(ctx, patience); subscribed || err != nil {
			return err
		}
	}
}

// probe reports whether a request's idle status follows its reply in time.
func (k *Kernel) probe(ctx context.Context, patience time.Duration) (bool, error) {
	msg, err := k.NewMessage("kernel_info_request", rand.Text(), nil, nil)
	if err != nil {
		return false, err
	}
	call, err := k.Start(ctx, msg, nil)
	if err != nil {
		return false, err
	}
	defer call.Close()
	if err := k.await(ctx, call.replied); err != nil {
		return false, err
	}
	select {
	case <-call.done:
		return true, nil
	case <-time.After(patience):
		return false, nil
	case <-ctx.Done():
		return false, context.Cause(ctx)
	}
}

// Open connects a channel, unless it is connected already. [Connect] opens only
// shell and iopub. Opening one channel from two goroutines at once is harmless.
func (k *Kernel) Open(ctx context.Context, channel jupyterproto.Channel) error {
	if conn, err := k.channel(channel); conn != nil || err != nil {
		return err
	}
	stream, err := k.config.Dial(ctx, channel)
	if err != nil {
		return fmt.Errorf("dial %s: %w", channel, err)
	}
	conn, err := jupyterproto.Open(ctx, stream, channel, jupyterproto.Options{Key: k.config.Key, Identity: k.identity})
	if err != nil {
		return fmt.Errorf("open %s: %w", channel, err)
	}
	k.mu.Lock()
	wanted := k.err == nil && k.channels[channel] == nil
	if wanted {
		k.channels[channel] = conn
		k.readers.Go(func() { k.read(channel, conn) })
	}
	err = k.err
	k.mu.Unlock()
	if !wanted {
		_ = conn.Close()
	}
	return err
}

func (k *Kernel) channel(channel jupyterproto.Channel) (*jupyterproto.Conn, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.channels[channel], k.err
}

// NewMessage makes a message in this connection's Jupyter session.
func (k *Kernel) NewMessage(msgType, id string, metadata, content any) (*jupyterproto.Message, error) {
	return jupyterproto.NewMessage(k.identity, msgType, id, metadata, content)
}

// Send sends a message on an open channel. Only [Config.OnMessage] sees what
// comes of it.
func (k *Kernel) Send(ctx context.Context, channel jupyterproto.Channel, msg *jupyterproto.Message) error {
	conn, err := k.channel(channel)
	if err != nil {
		return err
	}
	if conn == nil {
		return fmt.Errorf("send %s: the %s channel is not open", msg.Type, channel)
	}
	if err := conn.Send(ctx, msg); err != nil {
		return fmt.Errorf("send %s: %w", msg.Type, err)
	}
	return nil
}

func (k *Kernel) read(channel jupyterproto.Channel, conn *jupyterproto.Conn) {
	for {
		msg, err := conn.Receive()
		if err != nil {
			// A message that cannot be read may have been output. Going on
			// without it would lose that in silence.
			k.fail(fmt.Errorf("receive on %s: %w", channel, err))
			return
		}
		k.mu.Lock()
		call := k.calls[msg.ParentID]
		k.mu.Unlock()
		claimed := call != nil && call.expects(channel)
		if k.config.OnMessage != nil {
			k.config.OnMessage(channel, msg, claimed)
		}
		if claimed {
			call.deliver(channel, msg)
		}
	}
}

// Done is closed when the connection has ended.
func (k *Kernel) Done() <-chan struct{} { return k.done }

// Err says why the connection ended, and is nil until it has.
func (k *Kernel) Err() error {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.err
}

// Close ends the connection and leaves the kernel running. No callback runs
// after it returns, so none may call it.
func (k *Kernel) Close() {
	k.fail(ErrClosed)
	k.mu.Lock()
	channels := k.channels
	k.channels = nil
	k.mu.Unlock()
	for _, conn := range channels {
		_ = conn.Close()
	}
	k.readers.Wait()
}

// Drain waits until every channel has been read to its end. After the kernel's
// death, that delivers the last of what it wrote.
func (k *Kernel) Drain(ctx context.Context) {
	defer context.AfterFunc(ctx, k.Close)()
	k.fail(ErrClosed)
	k.readers.Wait()
}

func (k *Kernel) fail(err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.err == nil {
		k.err = err
		close(k.done)
	}
}

func (k *Kernel) await(ctx context.Context, event <-chan struct{}) error {
	select {
	case <-event:
		return nil
	case <-k.done:
		return k.Err()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
