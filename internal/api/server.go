// Package api is what the daemon's HTTP interfaces share: keys, limits, errors,
// the access log, request bodies, event streams, and forwarding between replicas. Each
// subpackage is one interface, and only decodes, calls package session and encodes.
package api

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/kernelboxd/kernelboxd/internal/certs"
	"github.com/kernelboxd/kernelboxd/internal/metrics"
	"github.com/kernelboxd/kernelboxd/internal/session"
)

// Limits are the defaults and bounds of what a caller asks for.
type Limits struct {
	Timeout            time.Duration
	MaxTimeout         time.Duration
	OutputChars        int
	CodeBytes          int64
	UploadBytes        int64
	CommandOutputBytes int64
	Requests           int // one tenant's that are open at once; 0 is no limit
}

// Config is what a [Server] is made from.
type Config struct {
	Sessions  *session.Manager
	Keys      *Keyring
	Limits    Limits
	LeaseTTL  time.Duration // how long a dead replica can seem alive
	Origins   []string      // that browsers may call from, besides the daemon's own
	Trust     certs.Trust   // in other replicas
	Metrics   *metrics.Metrics
	Version   string
	Log       *slog.Logger
	AccessLog *slog.Logger // takes a line for each request
}

// Server routes requests to the handlers that the interfaces add to it.
type Server struct {
	Config
	mux   *http.ServeMux
	peers peerTransport

	closing context.Context
	close   context.CancelFunc
}

// Handler serves a caller who has shown a key. The error that it returns is
// sent as a problem document, so it must not have written anything by then.
type Handler func(w http.ResponseWriter, r *http.Request, caller Caller) error

// NewServer returns a server with no routes.
func NewServer(config Config) *Server {
	s := &Server{Config: config, mux: http.NewServeMux(), peers: newPeerTransport(config.Trust)}
	s.Metrics.WatchRequests(s.Keys.openRequests)
	s.closing, s.close = context.WithCancel(context.Background())
	return s
}

// Closing ends when handlers that would otherwise stream for ever must return.
func (s *Server) Closing() context.Context { return s.closing }

// UntilClosing is for such a handler. It ends the request's context then, and so
// also a stream that is being forwarded.
func (s *Server) UntilClosing(handler Handler) Handler {
	return func(w http.ResponseWriter, r *http.Request, caller Caller) error {
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		defer context.AfterFunc(s.closing, cancel)()
		err := handler(w, r.WithContext(ctx), caller)
		if errors.Is(err, context.Canceled) && s.closing.Err() != nil {
			return session.ErrDraining
		}
		return err
	}
}

// Close ends the endless streams.
func (s *Server) Close() {
	s.close()
	s.peers.CloseIdleConnections()
}

// Handle adds a route that needs a key in the Authorization header.
func (s *Server) Handle(pattern string, handler Handler) { s.handleKeyed(pattern, s.Admit, handler) }

// HandleUrgent is [Server.Handle] for a route that must work when its caller is at a limit.
func (s *Server) HandleUrgent(pattern string, handler Handler) {
	s.handleKeyed(pattern, s.AdmitUrgent, handler)
}

func (s *Server) handleKeyed(pattern string, admit func(*http.Request, Caller) error, handler Handler) {
	s.HandlePublic(pattern, func(w http.ResponseWriter, r *http.Request) error {
		caller, err := s.Keys.Identify(HeaderKey(r))
		if err != nil {
			return err
		}
		if err := admit(r, caller); err != nil {
			return err
		}
		return handler(w, r, caller)
	})
}

// HandlePublic adds a route that needs no key, or finds its own and then calls [Server.Admit].
func (s *Server) HandlePublic(pattern string, handler func(http.ResponseWriter, *http.Request) error) {
	s.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		c := callOf(r)
		c.note(func() { c.route = cmp.Or(c.route, pattern) })
		if err := handler(w, r); err != nil {
			s.ProblemOf(r, err).Write(w)
		}
	})
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Context().Value(callKey{}) == nil {
		s.serveCall(w, r)
		return
	}
	s.route(w, withOpaqueThread(r))
}

func (s *Server) route(w http.ResponseWriter, r *http.Request) {
	if fallback, pattern := s.mux.Handler(r); pattern == "" {
		noRoute(w, r, fallback)
		return
	}
	s.mux.ServeHTTP(w, r)
}

// noRoute turns the mux's own 404 or 405 into a problem document.
func noRoute(w http.ResponseWriter, r *http.Request, fallback http.Handler) {
	probe := headerProbe{}
	fallback.ServeHTTP(probe, r)
	if allow := probe.Header().Get("Allow"); allow != "" {
		w.Header().Set("Allow", allow)
		NewProblem(http.StatusMethodNotAllowed, "method_not_allowed", "This route takes %s.", allow).Write(w)
		return
	}
	NewProblem(http.StatusNotFound, "route_not_found", "There is no such route. A session id must be percent-encoded; /openapi.json lists the routes.").Write(w)
}

type headerProbe http.Header

func (p headerProbe) Header() http.Header       { return http.Header(p) }
func (headerProbe) Write(b []byte) (int, error) { return len(b), nil }
func (headerProbe) WriteHeader(int)             {}

const sessionsPrefix = "/v1/sessions/"

type threadKey struct{}

// withOpaqueThread hides the thread id from the mux, which would redirect or
// refuse ids such as "/" and "..".
func withOpaqueThread(r *http.Request) *http.Request {
	rest, found := strings.CutPrefix(r.URL.EscapedPath(), sessionsPrefix)
	if !found {
		return r
	}
	escaped, _, _ := strings.Cut(rest, "/")
	thread, err := url.PathUnescape(escaped)
	if err != nil {
		return r
	}
	r = r.WithContext(context.WithValue(r.Context(), threadKey{}, thread))
	r.URL = &url.URL{
		Path:     sessionsPrefix + "-" + r.URL.Path[len(sessionsPrefix)+len(thread):],
		RawPath:  sessionsPrefix + "-" + rest[len(escaped):],
		RawQuery: r.URL.RawQuery,
	}
	return r
}

// PathThread returns the {id} of a route under /v1/sessions/.
func PathThread(r *http.Request) (session.ThreadID, error) {
	thread, _ := r.Context().Value(threadKey{}).(string)
	return session.ParseThreadID(thread)
}
