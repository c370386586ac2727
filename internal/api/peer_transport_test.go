package api

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/internal/certs"
)

// lateConn is read by a goroutine so starved that, after a response, it runs only once the connection is used again.
type lateConn struct {
	*net.TCPConn
	starved *atomic.Bool
	used    chan struct{}
	once    sync.Once
}

func (c *lateConn) wake() {
	if c.starved.Load() {
		c.once.Do(func() { close(c.used) })
	}
}

func (c *lateConn) Read(p []byte) (int, error) {
	raw, err := c.SyscallConn()
	if err != nil {
		return 0, err
	}
	_ = raw.Read(func(uintptr) bool { return !quiet(c.TCPConn) })
	if c.starved.Load() {
		<-c.used
	}
	return c.TCPConn.Read(p)
}

func (c *lateConn) Write(p []byte) (int, error) {
	defer c.wake()
	return c.TCPConn.Write(p)
}

func (c *lateConn) Close() error {
	defer c.wake()
	return c.TCPConn.Close()
}

// keptPeer is a replica that echoes, and a transport that keeps one connection to it.
type keptPeer struct {
	*httptest.Server
	transport peerTransport
	first     *lateConn
	starved   atomic.Bool
	dead      atomic.Bool
	dials     atomic.Int32
	calls     atomic.Int32
}

func keepPeer(t *testing.T, secure bool) *keptPeer {
	t.Helper()
	p := &keptPeer{transport: newPeerTransport(certs.Trust{})}
	p.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p.calls.Add(1)
		body, _ := io.ReadAll(r.Body)
		if string(body) == "die" {
			panic(http.ErrAbortHandler)
		}
		_, _ = w.Write(body)
	}))
	if secure {
		p.StartTLS()
	} else {
		p.Start()
	}
	t.Cleanup(p.Close)
	t.Cleanup(p.transport.CloseIdleConnections)
	dial := p.transport.DialContext
	p.transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		if p.dead.Load() {
			return dialled(nil, net.ErrClosed)
		}
		conn, err := dial(ctx, network, address)
		if err != nil || p.dials.Add(1) > 1 {
			return conn, err
		}
		p.first = &lateConn{TCPConn: conn.(*net.TCPConn), starved: &p.starved, used: make(chan struct{})}
		return p.first, nil
	}
	if secure {
		p.transport.DialTLSContext = nil
		p.transport.TLSClientConfig = &tls.Config{RootCAs: p.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs}
	}
	p.wantEcho(t, "first")
	return p
}

func (p *keptPeer) post(t *testing.T, body string) (string, error) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, p.URL, strings.NewReader(body))
	require.NoError(t, err)
	request.GetBody = nil // a forwarded body can be read only once
	response, err := p.transport.RoundTrip(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	echo, err := io.ReadAll(response.Body)
	return string(echo), err
}

func (p *keptPeer) wantEcho(t *testing.T, body string) {
	t.Helper()
	echo, err := p.post(t, body)
	require.NoError(t, err)
	assert.Equal(t, body, echo)
}

func (p *keptPeer) hangUpUnnoticed(t *testing.T) {
	t.Helper()
	p.starved.Store(true)
	p.CloseClientConnections()
	require.Eventually(t, func() bool { return !quiet(p.first.TCPConn) }, time.Minute, time.Millisecond)
}

func TestKeptConnectionsToAReplica(t *testing.T) {
	for scheme, secure := range map[string]bool{"HTTP": false, "HTTPS": true} {
		t.Run(scheme+"/AreUsedAgain", func(t *testing.T) {
			p := keepPeer(t, secure)
			// net/http drops a connection if a stall delays its own bookkeeping, so one reuse is all that is asked.
			for sent := int32(1); p.dials.Load() == sent; sent++ {
				require.Less(t, sent, int32(100), "every request had a new connection")
				p.wantEcho(t, "again")
			}
		})
		t.Run(scheme+"/AreReplacedOnceClosed", func(t *testing.T) {
			p := keepPeer(t, secure)
			p.hangUpUnnoticed(t)
			p.wantEcho(t, "the whole body")
			assert.EqualValues(t, 2, p.calls.Load())
		})
		t.Run(scheme+"/LeaveNoDoubtIfItDiedBeforeTheCall", func(t *testing.T) {
			p := keepPeer(t, secure)
			p.hangUpUnnoticed(t)
			p.dead.Store(true)
			_, err := p.post(t, "unsent")
			require.ErrorIs(t, err, errOwnerUnreachable)
		})
		t.Run(scheme+"/NeverRepeatACallThatItGot", func(t *testing.T) {
			p := keepPeer(t, secure)
			_, err := p.post(t, "die")
			require.Error(t, err)
			require.NotErrorIs(t, err, errOwnerUnreachable)
			assert.EqualValues(t, 2, p.calls.Load())
		})
	}
}
