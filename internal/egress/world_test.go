package egress

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

const (
	patience = time.Minute
	// These are only ever keys in a world's tables. Nothing is sent to them.
	publicIP  = "93.184.216.34"
	privateIP = "10.1.2.3"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A world is a proxy with a made-up internet: its resolver is a table, and its
// dialer reaches nothing but the test's own loopback servers.
type world struct {
	t      *testing.T
	proxy  *Proxy
	policy Policy
	names  map[string][]string // name -> addresses
	routes map[string]string   // address dialled -> loopback server
	served chan struct{}       // gets a value whenever Serve returns

	mu                      sync.Mutex
	lookups, dials, refused []string
	log                     bytes.Buffer
}

func newWorld(t *testing.T, allow []string, private ...string) *world {
	policy, err := ParsePolicy(allow, private)
	require.NoError(t, err)
	w := &world{
		t: t, policy: policy, served: make(chan struct{}, 1000),
		names:  map[string][]string{"example.com": {publicIP}},
		routes: map[string]string{},
	}
	w.proxy = New(Options{Resolver: w, Dialer: w})
	return w
}

func (w *world) note(list *[]string, item string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	*list = append(*list, item)
}

func (w *world) noted(list *[]string) []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(*list)
}

func (w *world) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.Write(line)
}

func (w *world) logged() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.String()
}

func (w *world) LookupNetIP(_ context.Context, _, host string) (addrs []netip.Addr, err error) {
	w.note(&w.lookups, host)
	for _, addr := range w.names[host] {
		addrs = append(addrs, netip.MustParseAddr(addr))
	}
	if addrs == nil {
		return nil, &net.DNSError{Err: "no such host", Name: host, Server: privateIP, IsNotFound: true}
	}
	return addrs, nil
}

func (w *world) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	w.note(&w.dials, address)
	server, ok := w.routes[address]
	if !ok {
		return nil, fmt.Errorf("no route to %s", address)
	}
	return new(net.Dialer).DialContext(ctx, network, server)
}

func (w *world) serve(ctx context.Context, conn net.Conn) {
	w.proxy.Serve(ctx, conn, w.policy, slog.New(slog.NewTextHandler(w, nil)), func(host, reason string) {
		w.note(&w.refused, host+": "+reason)
	})
	w.served <- struct{}{}
}

func (w *world) awaitServed() {
	w.t.Helper()
	select {
	case <-w.served:
	case <-time.After(patience):
		w.t.Fatal("Serve did not return")
	}
}

// listen runs handle for each connection to a new loopback address.
func (w *world) listen(handle func(net.Conn)) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(w.t, err)
	var wg sync.WaitGroup
	wg.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			wg.Go(func() {
				defer conn.Close()
				handle(conn)
			})
		}
	})
	w.t.Cleanup(func() {
		listener.Close()
		wg.Wait()
	})
	return listener.Addr().String()
}

func (w *world) proxyAddr() string {
	return w.listen(func(conn net.Conn) { w.serve(w.t.Context(), conn) })
}

// site puts a web server at an address of the made-up internet.
func (w *world) site(address string, start func(http.Handler) *httptest.Server, handler http.HandlerFunc) *httptest.Server {
	server := start(handler)
	w.t.Cleanup(server.Close)
	w.routes[address] = server.Listener.Addr().String()
	return server
}

func hello(w http.ResponseWriter, r *http.Request) { fmt.Fprintf(w, "hello from %s", r.Host) }

// A wire is a client that says exactly what a test tells it to.
type wire struct {
	net.Conn
	t      *testing.T
	reader *bufio.Reader
}

func (w *world) connect() *wire {
	conn, err := net.Dial("tcp", w.proxyAddr())
	require.NoError(w.t, err)
	return newWire(w.t, conn)
}

func newWire(t *testing.T, conn net.Conn) *wire {
	t.Cleanup(func() { conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
	return &wire{conn, t, bufio.NewReader(conn)}
}

func (c *wire) Read(p []byte) (int, error) { return c.reader.Read(p) }

func (c *wire) send(text string) {
	c.t.Helper()
	_, err := io.WriteString(c, text)
	require.NoError(c.t, err)
}

func (c *wire) response(method string) *http.Response {
	c.t.Helper()
	resp, err := http.ReadResponse(c.reader, &http.Request{Method: method})
	require.NoError(c.t, err)
	return resp
}

// get returns the status line and the body.
func (c *wire) get(url string, headers ...any) (status, body string) {
	c.t.Helper()
	c.send("GET " + url + " HTTP/1.1\r\n" + fmt.Sprint(headers...) + "\r\n")
	resp := c.response(http.MethodGet)
	return resp.Status, readAll(c.t, resp.Body)
}

// tunnel returns the status line.
func (c *wire) tunnel(address string) string {
	c.t.Helper()
	c.send("CONNECT " + address + " HTTP/1.1\r\n\r\n")
	return c.response(http.MethodConnect).Status
}

func readAll(t *testing.T, r io.Reader) string {
	t.Helper()
	data, err := io.ReadAll(r)
	require.NoError(t, err)
	return string(data)
}
