package rest

import (
	"bytes"
	"context"
	"net/http"
	"runtime"
	"runtime/pprof"
	"time"

	"github.com/kernelboxd/kernelboxd/internal/api"
	"github.com/kernelboxd/kernelboxd/internal/session"
)

const readyTimeout = 5 * time.Second

func (h handlers) statusRoutes() []route {
	return []route{{
		id: "getPool", method: http.MethodGet, path: "/v1/pool", handler: h.pool,
		summary: "Count this daemon's sandboxes; needs the operator's key",
		reply:   poolReply{},
	}, {
		id: "getMetrics", method: http.MethodGet, path: "/metrics", handler: h.metrics, urgent: true,
		summary: "Read this daemon's metrics in Prometheus's format; needs the operator's key",
		reply:   media("text/plain"),
	}, {
		id: "listGoroutines", method: http.MethodGet, path: "/debug/goroutines", handler: goroutines, urgent: true,
		summary: "Show where this daemon's goroutines are; needs the operator's key",
		reply:   media("text/plain"),
	}, {
		id: "profileHeap", method: http.MethodGet, path: "/debug/heap", handler: heap, urgent: true,
		summary: "Collect garbage, and profile the heap for `go tool pprof`; needs the operator's key",
		reply:   media("application/octet-stream"),
	}, {
		id: "checkHealth", method: http.MethodGet, path: "/healthz", handler: healthy, public: true,
		summary: "Check that the daemon is running",
		reply:   health{},
	}, {
		id: "checkReadiness", method: http.MethodGet, path: "/readyz", handler: h.ready, public: true,
		summary: "Check that the engine and the store answer, and that the daemon is not draining",
		reply:   health{},
	}}
}

type poolReply struct {
	session.PoolStatus
	Profiles map[string]session.PoolStatus `json:"profiles"`
}

func (h handlers) pool(w http.ResponseWriter, _ *http.Request, caller api.Caller) error {
	if err := caller.RequireOperator(); err != nil {
		return err
	}
	reply := poolReply{Profiles: h.Sessions.Pool()}
	for _, profile := range reply.Profiles {
		reply.Ready += profile.Ready
		reply.Target += profile.Target
		reply.Active += profile.Active
	}
	return api.WriteJSON(w, reply)
}

func (h handlers) metrics(w http.ResponseWriter, r *http.Request, caller api.Caller) error {
	if err := caller.RequireOperator(); err != nil {
		return err
	}
	h.Metrics.ServeHTTP(w, r)
	return nil
}

func goroutines(w http.ResponseWriter, _ *http.Request, caller api.Caller) error {
	if err := caller.RequireOperator(); err != nil {
		return err
	}
	var stacks bytes.Buffer
	if err := pprof.Lookup("goroutine").WriteTo(&stacks, 1); err != nil {
		return err
	}
	api.Write(w, http.StatusOK, "text/plain; charset=utf-8", stacks.Bytes())
	return nil
}

func heap(w http.ResponseWriter, _ *http.Request, caller api.Caller) error {
	if err := caller.RequireOperator(); err != nil {
		return err
	}
	runtime.GC() // a profile is as of the last collection
	var profile bytes.Buffer
	if err := pprof.Lookup("heap").WriteTo(&profile, 0); err != nil {
		return err
	}
	api.Write(w, http.StatusOK, "application/octet-stream", profile.Bytes())
	return nil
}

type health struct {
	Status string `json:"status"`
}

func healthy(w http.ResponseWriter, _ *http.Request, _ api.Caller) error {
	return api.WriteJSON(w, health{"ok"})
}

func (h handlers) ready(w http.ResponseWriter, r *http.Request, caller api.Caller) error {
	ctx, cancel := context.WithTimeout(r.Context(), readyTimeout)
	defer cancel()
	if err := h.Sessions.Ready(ctx); err != nil {
		return err
	}
	return healthy(w, r, caller)
}
