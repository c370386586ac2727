// Package e2b serves the E2B SDKs: their control plane, and the calls that run
// code. An E2B sandbox is a session with a term, whose thread id is the sandbox's.
package e2b

import (
	"errors"
	"net/http"
	"strings"

	"github.com/kernelboxd/kernelboxd/internal/api"
	"github.com/kernelboxd/kernelboxd/internal/api/e2b/envd"
	"github.com/kernelboxd/kernelboxd/internal/session"
)

const (
	keyPrefix    = "e2b_"
	maxBodyBytes = 1 << 20
)

type service struct{ *api.Server }

// Register adds the routes that E2B_API_URL and E2B_SANDBOX_URL lead to.
func Register(server *api.Server) {
	s := service{server}
	envd.Register(server, s.enter)
	s.control("POST /sandboxes", s.create)
	s.control(routeCreate, s.create)
	s.control("GET /v2/sandboxes", s.list)
	s.control("GET /sandboxes/{id}", s.info)
	s.control("POST /sandboxes/{id}/connect", s.atSandbox(s.connect))
	s.control("POST /v2/sandboxes/{id}/connect", s.atSandbox(s.connect))
	s.control("POST /sandboxes/{id}/pause", s.atSandbox(pause))
	s.control("POST /sandboxes/{id}/fork", s.atSandbox(s.fork))
	s.control("POST /sandboxes/{id}/timeout", s.atSandbox(setTimeout))
	s.control("PUT /sandboxes/{id}/network", s.atSandbox(updateNetwork))
	s.control(routeKill, s.atSandbox(kill))
	s.control("GET /templates/aliases/{name}", templateExists)
	s.refuseTheRest()

	s.interpreter("POST /execute", s.execute)
	s.interpreter("GET /contexts", listContexts)
	s.interpreter("POST /contexts", createContext)
	s.interpreter(routeRestartContext, restartContext)
	s.interpreter(routeRemoveContext, removeContext)
}

const (
	routeCreate         = "POST /v2/sandboxes"
	routeKill           = "DELETE /sandboxes/{id}"
	routeRestartContext = "POST /contexts/{id}/restart"
	routeRemoveContext  = "DELETE /contexts/{id}"
)

// charge counts a call against its tenant's limits, at which the calls that stop work must still work.
func (s service) charge(r *http.Request, caller api.Caller) error {
	if envd.Urgent(r) || r.Pattern == routeKill || r.Pattern == routeRestartContext || r.Pattern == routeRemoveContext {
		return s.AdmitUrgent(r, caller)
	}
	return s.Admit(r, caller)
}

// control adds a route of the control plane, which needs a key.
func (s service) control(pattern string, handler api.Handler) {
	s.HandlePublic(pattern, func(w http.ResponseWriter, r *http.Request) error {
		caller, err := s.identify(r)
		if err == nil {
			err = s.charge(r, caller)
		}
		if err == nil {
			err = handler(w, r, caller)
		}
		if err != nil {
			problem := s.controlProblem(r, err)
			problem.WriteAs(w, failureOf(problem))
		}
		return nil
	})
}

func (s service) identify(r *http.Request) (api.Caller, error) {
	key := r.Header.Get("X-API-Key")
	for _, form := range []string{strings.TrimPrefix(key, keyPrefix), key, api.HeaderKey(r)} {
		if caller, err := s.Keys.Identify(form); err == nil {
			return caller, nil
		}
	}
	return api.Caller{}, api.NewProblem(http.StatusUnauthorized, "unauthorized",
		"kernelboxd does not know this key. Set E2B_API_KEY to %q followed by one of its keys.", keyPrefix)
}

// atSandbox serves a route with an {id} at the replica that owns the sandbox.
func (s service) atSandbox(serve func(http.ResponseWriter, *http.Request, *session.Handle) error) api.Handler {
	return func(w http.ResponseWriter, r *http.Request, caller api.Caller) error {
		id, err := parseID(r.PathValue("id"))
		if err != nil {
			return err
		}
		return s.WithSession(w, r, caller, id, func(h *session.Handle) error { return serve(w, r, h) })
	}
}

// readOptions refuses any option that into has no field for, such as one from a later SDK.
func readOptions(w http.ResponseWriter, r *http.Request, limit int64, into any) error {
	err := api.ReadJSON(w, r, limit, into)
	if problem, ok := errors.AsType[*api.Problem](err); ok {
		if name, _, unknown := strings.Cut(problem.Detail, " is not a field of this request"); unknown {
			return refuse("kernelboxd does not know the option %s.", name)
		}
	}
	return err
}

// failure is the control plane's error.
type failure struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

func failureOf(problem *api.Problem) failure {
	return failure{Code: problem.Status, Message: problem.Detail}
}

func isGone(err error) bool {
	return errors.Is(err, session.ErrNotFound) || errors.Is(err, session.ErrExpired)
}

// The SDKs look for "was not found" to tell a dead sandbox from one that is out of reach.
const (
	textGone   = "The sandbox was not found"
	textPaused = "The sandbox was not found among the running ones: it is paused, and connect() resumes it"
)

func (s service) controlProblem(r *http.Request, err error) *api.Problem {
	switch {
	case isGone(err):
		return s.ProblemOf(r, api.NewProblem(http.StatusNotFound, "sandbox_not_found", textGone+"."))
	case errors.Is(err, session.ErrPaused):
		return s.ProblemOf(r, api.NewProblem(http.StatusConflict, "sandbox_paused", "The sandbox is paused; connect() resumes it."))
	}
	problem := s.ProblemOf(r, err)
	if problem.Status == http.StatusConflict { // pause() would take it for "paused already", and say nothing
		return api.NewProblem(http.StatusBadRequest, problem.Code, "%s", problem.Detail)
	}
	return problem
}
