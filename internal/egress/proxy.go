// Package egress is the HTTP proxy through which a sandbox, which has no
// network, reaches the hosts that the operator allows. The client is untrusted.
package egress

import (
	"bufio"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"sync"
	"time"
)

const (
	handshakeTimeout = 30 * time.Second // for a request's head, a TLS hello, or a way to the host
	idleTimeout      = 5 * time.Minute
)

// Resolver looks names up. *net.Resolver is one.
type Resolver interface {
	LookupNetIP(ctx context.Context, network, host string) ([]netip.Addr, error)
}

// Dialer opens connections. *net.Dialer is one.
type Dialer interface {
	DialContext(ctx context.Context, network, address string) (net.Conn, error)
}

// Options are the same for every sandbox. All are optional.
type Options struct {
	Upstream *url.URL       // an http or https proxy, with any credentials
	RootCAs  *x509.CertPool // for an https upstream; nil is the system's
	Resolver Resolver
	Dialer   Dialer
}

// Proxy serves any number of connections at once.
type Proxy struct {
	options         Options
	handshake, idle time.Duration
}

// New returns a proxy. It holds nothing that needs closing.
func New(options Options) *Proxy {
	if options.Resolver == nil {
		options.Resolver = net.DefaultResolver
	}
	if options.Dialer == nil {
		options.Dialer = new(net.Dialer)
	}
	return &Proxy{options: options, handshake: handshakeTimeout, idle: idleTimeout}
}

// Serve serves one client until it or ctx ends, and closes conn.
//
// refused, which may be nil, is called before the client hears of a refusal.
// The host has a port unless that is 80 or 443, and the reason is a clause that
// names the host. Both are short, printable ASCII.
func (p *Proxy) Serve(ctx context.Context, conn net.Conn, policy Policy, log *slog.Logger, refused func(host, reason string)) {
	ctx, hangUp := context.WithCancel(ctx)
	c := &client{proxy: p, policy: policy, log: log, refused: refused, hangUp: hangUp}
	c.watchdog = newWatchdog(p.handshake, hangUp)
	c.conn = newPeer(conn, c.watchdog)
	c.wg.Go(func() {
		<-ctx.Done()
		c.conn.abort()
	})
	for c.serveRequest(ctx) {
		c.watchdog.deadline(p.handshake)
	}
	hangUp()
	c.wg.Wait()
	c.watchdog.stop()
}

// A client is one connection from a sandbox.
type client struct {
	proxy    *Proxy
	policy   Policy
	log      *slog.Logger
	refused  func(host, reason string)
	conn     *peer
	watchdog *watchdog
	hangUp   context.CancelFunc // ends every read and write, on both sides
	wg       sync.WaitGroup
}

// serveRequest reports whether another request has begun to arrive.
func (c *client) serveRequest(ctx context.Context) bool {
	req, err := readHead(c.conn, http.ReadRequest)
	switch {
	case errors.Is(err, io.EOF) || ctx.Err() != nil:
		return false
	case errors.Is(err, errHeadTooLarge):
		c.reject(&rejection{status: http.StatusRequestHeaderFieldsTooLarge, reason: "the request's headers are too large"})
		return false
	case err != nil:
		c.reject(&rejection{status: http.StatusBadRequest, reason: "the request is not valid HTTP"})
		return false
	}
	t, way, no := c.admit(ctx, req)
	if no != nil {
		c.reject(no)
		// Many clients read nothing until they have sent everything.
		_, _ = io.Copy(io.Discard, req.Body)
		return false
	}
	c.log.Info("egress allowed", "host", t.host, "port", t.port, "via", way.via)

	origin := newPeer(way.conn, c.watchdog)
	defer origin.abort()
	defer context.AfterFunc(ctx, origin.abort)()
	if req.Method == http.MethodConnect {
		c.tunnel(ctx, t, origin)
		return false
	}
	return c.forward(req, t, origin, way.proxied)
}

// admit checks a request, and connects to its target.
func (c *client) admit(ctx context.Context, req *http.Request) (target, route, *rejection) {
	port := req.URL.Port()
	switch {
	case req.Method == http.MethodConnect:
	case req.URL.Scheme != "http" || req.URL.Host == "":
		return target{}, route{}, &rejection{status: http.StatusBadRequest, reason: "this proxy takes CONNECT or an absolute http:// URL"}
	case req.Method == http.MethodTrace: // an upstream proxy would echo its credentials
		return target{}, route{}, &rejection{status: http.StatusNotImplemented, reason: "this proxy does not forward TRACE"}
	case port == "":
		port = "80"
	}
	t, err := parseTarget(req.URL.Hostname(), port)
	if err != nil {
		return t, route{}, refusal(quote(req.URL.Host), " (it is not a valid host and port)")
	}
	g := c.policy.grant(t)
	if !g.allowed {
		return t, route{}, refusal(t.String(), "")
	}
	if c.policy.givesUp(t) {
		reason := "this sandbox's own network settings do not allow access to " + t.String()
		return t, route{}, &rejection{status: http.StatusForbidden, host: t.String(), reason: reason}
	}
	// Connecting has its own, shorter, deadline, so that the client hears why it failed.
	c.watchdog.deadline(2 * c.proxy.handshake)
	way, err := c.proxy.connect(ctx, t, g, req.Method == http.MethodConnect)
	c.watchdog.deadline(c.proxy.handshake)
	if errors.Is(err, errNotPublic) {
		return t, route{}, refusal(t.String(), " (its address is not public)")
	}
	if err != nil {
		return t, route{}, unreachable(t, err)
	}
	return t, way, nil
}

// A rejection is an answer of the proxy's own.
type rejection struct {
	status int
	host   string
	reason string // for the sandbox
	cause  error  // for the log alone, since it may describe the operator's network
}

func refusal(host, detail string) *rejection {
	return &rejection{status: http.StatusForbidden, host: host, reason: "the operator has not allowed access to " + host + detail}
}

func unreachable(t target, cause error) *rejection {
	reason := t.String() + " is allowed but could not be reached"
	if _, ok := errors.AsType[*net.DNSError](cause); ok {
		reason += " (a name did not resolve)"
	} else if status, ok := errors.AsType[upstreamError](cause); ok {
		reason += " (" + status.Error() + ")"
	}
	return &rejection{status: http.StatusBadGateway, host: t.String(), reason: reason, cause: cause}
}

func (c *client) record(r *rejection) {
	if r.status != http.StatusForbidden {
		c.log.Warn("egress failed", "host", r.host, "reason", r.reason, "err", r.cause)
		return
	}
	c.log.Warn("egress refused", "host", r.host, "reason", r.reason)
	if c.refused != nil {
		c.refused(r.host, r.reason)
	}
}

// reject gives the reason twice, since some clients show only the status line
// and others only the body.
func (c *client) reject(r *rejection) {
	c.record(r)
	body := "kernelboxd: " + r.reason + "\n"
	_, _ = fmt.Fprintf(c.conn, "HTTP/1.1 %d %s: %s\r\n"+
		"Content-Type: text/plain; charset=utf-8\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s",
		r.status, http.StatusText(r.status), r.reason, len(body), body)
}

// readResponse reads the head of the answer to req.
func readResponse(from *peer, req *http.Request) (*http.Response, error) {
	return readHead(from, func(r *bufio.Reader) (*http.Response, error) { return http.ReadResponse(r, req) })
}
