package jupyter

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/gorilla/websocket"

	"github.com/kernelboxd/kernelboxd/internal/api"
	"github.com/kernelboxd/kernelboxd/internal/session"
)

const maxSessionIDBytes = 256

func (h *handlers) channels(w http.ResponseWriter, r *http.Request, caller api.Caller) error {
	if !websocket.IsWebSocketUpgrade(r) {
		return api.NewProblem(http.StatusBadRequest, "websocket_required", "This route is a websocket.")
	}
	if len(r.URL.Query().Get("session_id")) > maxSessionIDBytes {
		return api.TooLarge("session_id", maxSessionIDBytes)
	}
	return h.UntilClosing(h.atKernel(h.connect))(w, r, caller)
}

func (h *handlers) connect(w http.ResponseWriter, r *http.Request, kernel *target) error {
	c, err := h.clientFor(r, kernel)
	if err != nil {
		return err
	}
	key := keyOf(r)
	s, err := upgrade(w, r, func() bool {
		caller, err := h.Keys.Identify(key)
		return err == nil && caller.Name == kernel.ref.tenant
	})
	if s != nil {
		c.serve(s, kernel.info.Phase != session.PhaseBusy)
	}
	return err
}

// clientFor returns the client that the request's session_id has left, or a new one.
func (h *handlers) clientFor(r *http.Request, kernel *target) (*client, error) {
	if h.Closing().Err() != nil {
		return nil, session.ErrDraining
	}
	sessionID := r.URL.Query().Get("session_id")
	for {
		c, err := h.clients.join(kernel.ref, sessionID, func() (*client, error) { return h.startClient(r, kernel, sessionID) })
		if !errors.Is(err, session.ErrTooManyViewers) {
			return c, err
		}
		// Each reload of a page leaves a client behind, and those must not keep people out.
		absent := h.clients.longestAbsent(kernel.ref.original())
		if absent == nil {
			return nil, err
		}
		absent.end(websocket.CloseTryAgainLater, "The session has too many notebook connections.")
		select {
		case <-absent.done:
		case <-r.Context().Done():
			return nil, context.Cause(r.Context())
		}
	}
}

func (h *handlers) startClient(r *http.Request, kernel *target, sessionID string) (*client, error) {
	tenant := kernel.ref.tenant
	admitCell := func(code string) error {
		if size, most := int64(len(code)), h.Limits.CodeBytes; size > most {
			return &session.InvalidError{Field: "The code", Problem: fmt.Sprintf("has %d bytes; the limit is %d", size, most), TooLarge: true}
		}
		return h.Charge(tenant)
	}
	c := newClient(kernel.ref, sessionID, admitCell, func(err error) string { return h.ProblemOf(r, err).Detail })
	notebook, err := kernel.handle.Watch(c.viewer())
	if err != nil {
		return nil, err
	}
	go func() {
		defer close(c.done)
		defer h.clients.remove(c)
		c.run(h.Closing(), notebook)
	}()
	return c, nil
}

// registry holds the clients of the sessions that this replica owns.
type registry struct {
	mu       sync.Mutex              // taken before a session's or a client's
	byKernel map[kernelRef][]*client // those of its aliases too
}

func newRegistry() *registry { return &registry{byKernel: map[kernelRef][]*client{}} }

func (g *registry) join(ref kernelRef, sessionID string, start func() (*client, error)) (*client, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, c := range g.byKernel[ref.original()] {
		if sessionID != "" && c.sessionID == sessionID && c.kernel == ref && c.ctx.Err() == nil {
			return c, nil
		}
	}
	c, err := start()
	if err == nil {
		g.byKernel[ref.original()] = append(g.byKernel[ref.original()], c)
	}
	return c, err
}

func (g *registry) remove(gone *client) {
	g.mu.Lock()
	defer g.mu.Unlock()
	key := gone.kernel.original()
	if g.byKernel[key] = slices.DeleteFunc(g.byKernel[key], func(c *client) bool { return c == gone }); len(g.byKernel[key]) == 0 {
		delete(g.byKernel, key)
	}
}

// of returns the clients that came by this very id.
func (g *registry) of(ref kernelRef) []*client {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(g.byKernel[ref.original()]), func(c *client) bool { return c.kernel != ref })
}

func (g *registry) idsInUse(kernel kernelRef) (ids []string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, c := range g.byKernel[kernel] {
		ids = append(ids, c.kernel.id)
	}
	return ids
}

func (g *registry) connections(ref kernelRef) (count int) {
	for _, c := range g.of(ref) {
		if c.connected() {
			count++
		}
	}
	return count
}

// longestAbsent returns a client that has neither a socket nor a cell, or nil.
func (g *registry) longestAbsent(kernel kernelRef) (found *client) {
	g.mu.Lock()
	defer g.mu.Unlock()
	var earliest time.Time
	for _, c := range g.byKernel[kernel] {
		if since := c.idleAndAbsentSince(); !since.IsZero() && (found == nil || since.Before(earliest)) {
			found, earliest = c, since
		}
	}
	return found
}
