// Package envd is the sandbox side of the E2B API: the processes and files that
// E2B's SDKs reach on port 49983.
package envd

import (
	"net/http"

	"github.com/kernelboxd/kernelboxd/internal/api"
	"github.com/kernelboxd/kernelboxd/internal/session"
)

// Enter checks a request's token and calls serve with its sandbox's session, or
// has the replica that owns it answer. It returns its errors unwritten. A sandbox
// that is gone or paused is [session.ErrNotFound], [session.ErrExpired],
// [session.ErrHibernated], or an [api.Problem] with the status 502.
type Enter func(w http.ResponseWriter, r *http.Request, serve func(*session.Handle) error) error

type service struct {
	*api.Server
	enter Enter
}

// Register adds the routes.
func Register(server *api.Server, enter Enter) {
	s := service{Server: server, enter: enter}
	s.plain("GET /health", health)
}

// plain adds a route that is not an RPC.
func (s service) plain(pattern string, serve func(http.ResponseWriter, *http.Request, *session.Handle) error) {
	s.HandlePublic(pattern, func(w http.ResponseWriter, r *http.Request) error {
		if err := s.enter(w, r, func(handle *session.Handle) error { return serve(w, r, handle) }); err != nil {
			s.failureOf(r, err).writePlain(w)
		}
		return nil
	})
}

func health(w http.ResponseWriter, _ *http.Request, _ *session.Handle) error {
	w.WriteHeader(http.StatusNoContent)
	return nil
}
