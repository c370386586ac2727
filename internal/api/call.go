package api

import (
	"cmp"
	"context"
	"crypto/rand"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/kernelboxd/kernelboxd/internal/session"
)

const (
	// RequestIDHeader names a request, in its response and in the log of every replica that it reaches.
	RequestIDHeader   = "X-Request-Id"
	maxRequestIDBytes = 128

	// statusHungUp is logged for a caller who left before any answer, as nginx does.
	statusHungUp = 499
	// noRoutePattern stands for paths that match no route, which are a caller's text.
	noRoutePattern = "none"
)

// call is what the server knows of one request. Requests that a handler makes
// of its own server belong to the same call.
type call struct {
	id       string
	began    time.Time
	fromPeer bool // another replica has counted it, and charged for it

	mu         sync.Mutex // guards the rest
	route      string     // a pattern
	tenant     string
	thread     session.ThreadID
	code       string // of its last problem
	owner      string // the URL that it was forwarded to
	retryAfter time.Duration
	lane       *lane // in which it holds a place
}

type callKey struct{}

// callOf gives a request that came by no server a call that nobody reads.
func callOf(r *http.Request) *call {
	if c, ok := r.Context().Value(callKey{}).(*call); ok {
		return c
	}
	return &call{}
}

func (c *call) note(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
}

// RequestID returns the id to put in a log line about the request.
func RequestID(r *http.Request) string { return callOf(r).id }

func requestID(offered string) string {
	strange := func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune("-_.:/+=", r)
	}
	if offered == "" || len(offered) > maxRequestIDBytes || strings.ContainsFunc(offered, strange) {
		return rand.Text()
	}
	return offered
}

// serveCall serves a request from the network, and accounts for it.
func (s *Server) serveCall(w http.ResponseWriter, r *http.Request) {
	c := &call{id: requestID(r.Header.Get(RequestIDHeader)), began: time.Now(), fromPeer: s.Keys.provesPeer(r.Header.Get(peerHeader))}
	r.Header.Del(peerHeader) // so that no handler passes it on
	response := &response{ResponseWriter: w, call: c}
	response.stamp()
	r = withOpaqueThread(r.WithContext(context.WithValue(r.Context(), callKey{}, c)))
	defer s.endCall(response, r) // also when a panic aborts the response
	s.route(response, r)
}

func (s *Server) endCall(w *response, r *http.Request) {
	if r.ContentLength != 0 && w.status != http.StatusSwitchingProtocols {
		// The server reads what is left of a body before it answers, and would wait for ever.
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(stallTimeout))
	}
	c := w.call
	c.mu.Lock()
	route, tenant, thread, code, owner, lane := cmp.Or(c.route, noRoutePattern), c.tenant, c.thread, c.code, c.owner, c.lane
	c.mu.Unlock()
	if lane != nil {
		lane.leave()
	}
	status, took := cmp.Or(w.status, http.StatusOK), time.Since(c.began)
	if w.hungUp(r) {
		status, code = statusHungUp, ""
	}
	if !c.fromPeer {
		s.Metrics.RequestEnded(route, status, took)
	}

	level := slog.LevelInfo
	if status < http.StatusBadRequest && (tenant == "" || route == "GET /metrics") {
		level = slog.LevelDebug // probes, scrapes and the dashboard's files
	}
	if !s.AccessLog.Enabled(r.Context(), level) {
		return
	}
	// Never the path, the query or a header: they hold thread ids, file names and keys.
	line := append(make([]slog.Attr, 0, 11),
		slog.String("request_id", c.id), slog.String("route", route), slog.Int("status", status),
		slog.Float64("duration_ms", float64(took.Microseconds())/1000), slog.Int64("bytes", w.written), slog.String("remote", r.RemoteAddr))
	digest := ""
	if thread != "" {
		digest = thread.Digest()
	}
	for _, field := range [...][2]string{{"tenant", tenant}, {"thread", digest}, {"code", code}, {"forwarded_to", owner}} {
		if field[1] != "" {
			line = append(line, slog.String(field[0], field[1]))
		}
	}
	if c.fromPeer {
		line = append(line, slog.Bool("from_replica", true))
	}
	s.AccessLog.LogAttrs(r.Context(), level, "request", line...)
}

// noteProblem counts what a caller is told, be it in a response, a stream or a websocket.
func (s *Server) noteProblem(r *http.Request, problem *Problem) {
	c, tenant := callOf(r), ""
	c.note(func() { c.code, tenant = problem.Code, c.tenant })
	switch {
	case problem.Status == http.StatusTooManyRequests:
		s.Metrics.Throttled(tenant, problem.Code)
	case problem.isFailure():
		s.Metrics.Failed(problem.Code)
	}
}
