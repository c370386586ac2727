// Package rest serves the daemon's own HTTP API.
package rest

import (
	"net/http"

	"github.com/kernelboxd/kernelboxd/internal/api"
	"github.com/kernelboxd/kernelboxd/internal/session"
)

// smallBody bounds a request that holds no code.
const smallBody = 512 << 10

// route is a handler and its entry in the OpenAPI document, which therefore cannot miss one.
type route struct {
	id, method, path string
	summary          string
	handler          api.Handler
	public           bool
	urgent           bool // it works when the caller is at a limit

	query        []parameter
	body         any      // a value of the request's type
	reply        any      // of the reply's type; nil is 204
	alsoProduces []string // media types that Accept can ask for
}

type parameter struct {
	name, description string
	value             any // of its type
	required          bool
}

// media stands for a body that is not JSON of ours.
type media string

type handlers struct{ *api.Server }

// Register adds the routes to the server.
func Register(server *api.Server) {
	h := handlers{server}
	var routes []route
	for _, group := range [][]route{h.executeRoutes(), h.sessionRoutes(), h.listRoutes(), h.historyRoutes(), h.notebookRoutes(), h.checkpointRoutes(), h.commandRoutes(), h.fileRoutes(), h.eventRoutes(), h.statusRoutes()} {
		routes = append(routes, group...)
	}
	for _, route := range routes {
		pattern := route.method + " " + route.path
		switch {
		case route.public:
			server.HandlePublic(pattern, func(w http.ResponseWriter, r *http.Request) error { return route.handler(w, r, api.Caller{}) })
		case route.urgent:
			server.HandleUrgent(pattern, route.handler)
		default:
			server.Handle(pattern, route.handler)
		}
	}
	server.HandlePublic("GET /openapi.json", serveOpenAPI(routes, server.Version))
}

// inSession adapts a handler of a route under /v1/sessions/{id}.
func (h handlers) inSession(serve func(http.ResponseWriter, *http.Request, *session.Handle) error) api.Handler {
	return func(w http.ResponseWriter, r *http.Request, caller api.Caller) error {
		thread, err := api.PathThread(r)
		if err != nil {
			return err
		}
		return h.WithSession(w, r, caller, thread, func(handle *session.Handle) error { return serve(w, r, handle) })
	}
}

func noContent(w http.ResponseWriter, err error) error {
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}
