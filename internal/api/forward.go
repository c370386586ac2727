package api

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"time"

	"github.com/kernelboxd/kernelboxd/internal/session"
	"github.com/kernelboxd/kernelboxd/internal/store"
)

const (
	// forwardedHeader has a value for each hop. A session with no sandbox changes
	// hands between calls, so a second hop is fair; more means replicas that disagree.
	forwardedHeader = "Kernelbox-Forwarded"
	maxHops         = 3
	peerDialTimeout = 3 * time.Second
	ownerRetryDelay = 200 * time.Millisecond
)

var errOwnerUnreachable = errors.New("the owner could not be dialled")

func newPeerTransport() *http.Transport {
	dialer := &net.Dialer{Timeout: peerDialTimeout}
	return &http.Transport{
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dialer.DialContext(ctx, network, address)
			if err != nil {
				return nil, fmt.Errorf("%w: %w", errOwnerUnreachable, err)
			}
			return conn, nil
		},
		MaxIdleConnsPerHost: 64,
		IdleConnTimeout:     time.Minute,
		DisableCompression:  true,
	}
}

// WithSession calls serve with the thread's session if this replica owns it or
// can, and otherwise has the owner answer the request, whose body must be
// unread. It waits out the lease of an owner that has died.
func (s *Server) WithSession(w http.ResponseWriter, r *http.Request, caller Caller, thread session.ThreadID, serve func(*session.Handle) error) error {
	return s.AtOwner(r, caller, thread, serve, func(owner store.Replica) error { return s.forward(w, r, owner) })
}

// AtOwner calls local if this replica owns the thread or can, and otherwise remote.
func (s *Server) AtOwner(r *http.Request, caller Caller, thread session.ThreadID, local func(*session.Handle) error, remote func(store.Replica) error) error {
	for giveUp := time.Now().Add(s.LeaseTTL + peerDialTimeout); ; {
		handle, err := s.Sessions.Open(r.Context(), caller.Tenant, thread)
		if err == nil {
			defer handle.Close()
			return local(handle)
		}
		elsewhere, ok := errors.AsType[*session.RemoteError](err)
		if !ok {
			return err
		}
		if len(r.Header.Values(forwardedHeader)) >= maxHops {
			return session.ErrMoved
		}
		if err = remote(elsewhere.Owner); !errors.Is(err, errOwnerUnreachable) {
			return err
		}
		if time.Now().After(giveUp) {
			return fmt.Errorf("%w: %w", ownerUnavailable("It cannot be reached; check its --advertise-url."), err)
		}
		select {
		case <-time.After(ownerRetryDelay):
		case <-r.Context().Done():
			return context.Cause(r.Context())
		}
	}
}

func ownerUnavailable(why string) *Problem {
	return NewProblem(http.StatusServiceUnavailable, "owner_unavailable", "Another replica owns this session. %s", why)
}

func (s *Server) forward(w http.ResponseWriter, r *http.Request, owner store.Replica) (failure error) {
	original, err := url.ParseRequestURI(r.RequestURI)
	if err != nil {
		return fmt.Errorf("forward the request: %w", err)
	}
	target, err := url.Parse(owner.URL)
	if err != nil {
		return fmt.Errorf("forward the request: %w", err)
	}
	ctx, cancel := s.whileAlive(r.Context(), owner)
	defer cancel()
	proxy := httputil.ReverseProxy{
		Transport:     s.peers,
		FlushInterval: -1,
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL = original
			p.Out.URL.Scheme, p.Out.URL.Host = target.Scheme, target.Host
			p.Out.Header.Add(forwardedHeader, "1")
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) { failure = peerError(err) },
	}
	out := r.WithContext(ctx)
	out.Body = io.NopCloser(r.Body) // it is needed again if the owner cannot be dialled
	proxy.ServeHTTP(w, out)
	return failure
}

// AskOwner sends the owner a request of our own, with the key of r, and returns its status.
func (s *Server) AskOwner(r *http.Request, owner store.Replica, method, path string) (int, error) {
	ctx, cancel := s.whileAlive(r.Context(), owner)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, owner.URL+path, nil)
	if err != nil {
		return 0, err
	}
	request.Header.Set("Authorization", r.Header.Get("Authorization"))
	request.Header.Set(forwardedHeader, "1")
	response, err := s.peers.RoundTrip(request)
	if err != nil {
		return 0, peerError(err)
	}
	return response.StatusCode, response.Body.Close()
}

func peerError(err error) error {
	if errors.Is(err, errOwnerUnreachable) {
		return err
	}
	return fmt.Errorf("%w: %w", ownerUnavailable("It went away during the call, which may have taken effect. Repeat it with the same idempotency key."), err)
}

// whileAlive ends a call to a replica that has stalled, and so would never answer.
func (s *Server) whileAlive(ctx context.Context, replica store.Replica) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer cancel()
		_ = s.Sessions.AwaitDeath(ctx, replica)
	}()
	return ctx, func() {
		cancel()
		<-done
	}
}
