package api

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/kernelboxd/kernelboxd/internal/certs"
)

const peerDialTimeout = 3 * time.Second

// errOwnerUnreachable means that nothing was sent.
var errOwnerUnreachable = errors.New("the owner could not be dialled")

// peerTransport carries requests to other replicas. It does not close their bodies.
type peerTransport struct{ *http.Transport }

func newPeerTransport(trust certs.Trust) peerTransport {
	dialer := &net.Dialer{Timeout: peerDialTimeout}
	return peerTransport{&http.Transport{
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			return dialled(dialer.DialContext(ctx, network, address))
		},
		DialTLSContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			host, _, _ := net.SplitHostPort(address) // the dialer refuses what has none
			return dialled((&tls.Dialer{NetDialer: dialer, Config: trust.ClientConfig(host)}).DialContext(ctx, network, address))
		},
		MaxIdleConnsPerHost: 64,
		IdleConnTimeout:     time.Minute,
		DisableCompression:  true,
	}}
}

func dialled(conn net.Conn, err error) (net.Conn, error) {
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errOwnerUnreachable, err)
	}
	return conn, nil
}

// RoundTrip passes over kept connections that the replica has closed. On a busy machine net/http
// notices them late, and its error would leave in doubt a request that the replica never got.
func (t peerTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	for {
		try := &attempt{body: r.Body}
		out := r.WithContext(httptrace.WithClientTrace(r.Context(), &httptrace.ClientTrace{GotConn: try.checkConn}))
		if r.Body != nil && r.Body != http.NoBody {
			out.Body, out.GetBody = io.NopCloser(try), nil
		}
		response, err := t.Transport.RoundTrip(out)
		if err == nil || !try.stale.Load() || r.Context().Err() != nil {
			return response, err
		}
	}
}

// attempt sends nothing on a stale connection, and leaves the body whole for the next.
type attempt struct {
	body  io.Reader
	stale atomic.Bool
}

func (a *attempt) checkConn(info httptrace.GotConnInfo) {
	conn := info.Conn
	if secured, ok := conn.(*tls.Conn); ok {
		conn = secured.NetConn()
	}
	stale := info.Reused && !quiet(conn)
	if a.stale.Store(stale); stale {
		_ = conn.Close()
	}
}

func (a *attempt) Read(p []byte) (int, error) {
	if a.stale.Load() {
		return 0, net.ErrClosed
	}
	return a.body.Read(p)
}

// quiet reports whether nothing waits to be read. Between requests, only a goodbye would.
func quiet(conn net.Conn) bool {
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return true
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return false
	}
	var peeked error
	err = raw.Control(func(fd uintptr) { // raw.Read would wait for net/http's own read
		_, _, peeked = syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK|syscall.MSG_DONTWAIT)
	})
	return err == nil && errors.Is(peeked, syscall.EAGAIN)
}
