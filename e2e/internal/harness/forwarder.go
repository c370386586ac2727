package harness

import (
	"io"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// Forwarder passes loopback connections on, and can be cut as a network can.
type Forwarder struct {
	Addr string

	network, target string
	workers         sync.WaitGroup

	mu      sync.Mutex // guards the rest
	cut     bool
	stalled chan struct{} // closed when the stall ends; nil without one
	conns   map[net.Conn]bool
}

// ForwardEngine forwards to the Docker engine, and returns the setting that makes a daemon use it.
func ForwardEngine(t testing.TB) (forwarder *Forwarder, env string) {
	t.Helper()
	network, target, _ := strings.Cut(Docker(t, "context", "inspect", "--format", "{{.Endpoints.docker.Host}}"), "://")
	forwarder = Forward(t, network, target)
	return forwarder, "DOCKER_HOST=tcp://" + forwarder.Addr
}

// Forward forwards to the target until the test ends.
func Forward(t testing.TB, network, target string) *Forwarder {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	f := &Forwarder{Addr: listener.Addr().String(), network: network, target: target, conns: map[net.Conn]bool{}}
	f.workers.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			f.workers.Go(func() { f.serve(client) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		f.Mend()
		f.Cut()
		f.workers.Wait()
	})
	return f
}

// Cut drops every connection, and each new one until [Forwarder.Mend].
func (f *Forwarder) Cut() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.cut = true
	for conn := range f.conns {
		_ = conn.Close()
	}
	clear(f.conns)
}

// Stall holds back all that is sent, as a network that loses packets does. It
// arrives after [Forwarder.Mend], even if its sender has given up by then.
func (f *Forwarder) Stall() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.stalled == nil {
		f.stalled = make(chan struct{})
	}
}

// Mend lets everything through again.
func (f *Forwarder) Mend() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.cut = false
	if f.stalled != nil {
		close(f.stalled)
		f.stalled = nil
	}
}

func (f *Forwarder) admit(client, server net.Conn) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.conns[client], f.conns[server] = true, true
	return !f.cut
}

func (f *Forwarder) serve(client net.Conn) {
	defer client.Close()
	server, err := net.Dial(f.network, f.target)
	if err != nil {
		return
	}
	defer server.Close()
	if f.admit(client, server) {
		var upstream sync.WaitGroup
		upstream.Go(func() { f.relay(server, client) })
		f.relay(client, server)
		upstream.Wait()
	}
}

type stallingWriter struct {
	io.Writer
	forwarder *Forwarder
}

func (w stallingWriter) Write(p []byte) (int, error) {
	w.forwarder.mu.Lock()
	stalled := w.forwarder.stalled
	w.forwarder.mu.Unlock()
	if stalled != nil {
		<-stalled
	}
	return w.Writer.Write(p)
}

func (f *Forwarder) relay(to, from net.Conn) {
	_, _ = io.Copy(stallingWriter{to, f}, from)
	if half, ok := to.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite()
	}
}
