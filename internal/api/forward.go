package api

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"net/url"
	"time"

	"github.com/kernelboxd/kernelboxd/internal/session"
	"github.com/kernelboxd/kernelboxd/internal/store"
)

const ownerRetryDelay = 200 * time.Millisecond

// WithSession calls serve with the thread's session if this replica owns it or
// can, and otherwise has the owner answer the request, whose body must be
// unread. It waits out the lease of an owner that has died.
func (s *Server) WithSession(w http.ResponseWriter, r *http.Request, caller Caller, thread session.ThreadID, serve func(*session.Handle) error) error {
	return s.AtOwner(r, caller, thread, serve, func(owner store.Replica) error { return s.Forward(w, r, owner) })
}

// AtOwner calls local if this replica owns the thread or can, and otherwise remote.
func (s *Server) AtOwner(r *http.Request, caller Caller, thread session.ThreadID, local func(*session.Handle) error, remote func(store.Replica) error) error {
	c := callOf(r)
	c.note(func() { c.thread = thread })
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
		if outOfHops(r) {
			return session.ErrMoved
		}
		if err = remote(elsewhere.Owner); !errors.Is(err, errOwnerUnreachable) {
			return err
		}
		if time.Now().After(giveUp) {
			return err
		}
		select {
		case <-time.After(ownerRetryDelay):
		case <-r.Context().Done():
			return context.Cause(r.Context())
		}
	}
}

func outOfHops(r *http.Request) bool { return len(r.Header.Values(forwardedHeader)) >= maxHops }

// Forward has another replica answer the request, whose body must be unread.
func (s *Server) Forward(w http.ResponseWriter, r *http.Request, owner store.Replica) (failure error) {
	if outOfHops(r) {
		return session.ErrMoved
	}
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
		ErrorLog:      slog.NewLogLogger(s.Log.Handler(), slog.LevelDebug),
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL = original
			p.Out.URL.Scheme, p.Out.URL.Host = target.Scheme, target.Host
			s.vouch(p.Out.Header, r)
		},
		ModifyResponse: func(*http.Response) error {
			w.Header().Del(RequestIDHeader) // the owner's response has it
			s.countForward(r, nil)
			return nil
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) {
			s.countForward(r, err)
			failure = peerError(err)
		},
	}
	c := callOf(r)
	c.note(func() { c.owner = owner.URL })
	out := r.WithContext(ctx)
	out.Body = io.NopCloser(r.Body) // it is needed again if the owner cannot be dialled
	proxy.ServeHTTP(UnstalledResponse{w}, out)
	if failure == nil { // a stream that was quiet has yet to be ended
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(stallTimeout))
	}
	return failure
}

// WithJSON gives a request whose body has been read another, so that it can be forwarded.
func WithJSON(r *http.Request, value any) *http.Request {
	body := marshal(value)
	r = r.WithContext(r.Context())
	r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
	return r
}
