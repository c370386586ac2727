// Package jupyter serves Jupyter Server's kernel API, so that notebooks and
// their libraries can use a session's kernel beside its agent.
//
// A websocket is a [socket], and comes and goes. What a session_id has asked for
// and has yet to receive belongs to a [client], which outlasts its sockets.
package jupyter

import (
	"encoding/json"
	"net/http"

	"github.com/kernelboxd/kernelboxd/internal/api"
)

const interruptRoute = "POST /api/kernels/{id}/interrupt"

type handlers struct {
	*api.Server
	directory *directory
	clients   *registry
}

// Register adds the routes to the server.
func Register(server *api.Server) {
	h := &handlers{Server: server, directory: newDirectory(server.Sessions), clients: newRegistry()}
	for pattern, handler := range map[string]api.Handler{
		"GET /api/kernelspecs":           h.listSpecs,
		"GET /api/kernelspecs/{name}":    h.getSpec,
		"GET /api/kernels":               h.listKernels,
		"POST /api/kernels":              h.startKernel,
		"GET /api/kernels/{id}":          h.atKernel(h.getKernel),
		"DELETE /api/kernels/{id}":       h.atKernel(h.removeOrLeave),
		interruptRoute:                   h.atKernel(interruptKernel),
		"POST /api/kernels/{id}/restart": h.atKernel(h.restartKernel),
		"GET /api/kernels/{id}/channels": h.channels,
	} {
		admit := h.Admit
		if pattern == interruptRoute {
			admit = h.AdmitUrgent
		}
		h.handle(pattern, func(w http.ResponseWriter, r *http.Request) error {
			caller, err := h.Keys.Identify(keyOf(r))
			if err != nil {
				return err
			}
			if err := admit(r, caller); err != nil {
				return err
			}
			return handler(w, r, caller)
		})
	}
	for _, path := range []string{"kernelspecs", "kernelspecs/{name}", "kernels", "kernels/{id}", "kernels/{id}/interrupt", "kernels/{id}/restart"} {
		h.handle("OPTIONS /api/"+path, preflight)
	}
}

func (h *handlers) handle(pattern string, serve func(http.ResponseWriter, *http.Request) error) {
	h.HandlePublic(pattern, func(w http.ResponseWriter, r *http.Request) error {
		err := h.AdmitOrigin(w, r)
		if err == nil {
			err = serve(w, r)
		}
		if err != nil {
			writeProblem(w, h.ProblemOf(r, err))
		}
		return nil
	})
}

// writeProblem adds the field that Jupyter's clients show to their users.
func writeProblem(w http.ResponseWriter, problem *api.Problem) {
	problem.WriteAs(w, struct {
		*api.Problem
		Message string `json:"message"`
	}{problem, problem.Detail})
}

func mustMarshal(value any) []byte {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err) // only our own types come here
	}
	return data
}
