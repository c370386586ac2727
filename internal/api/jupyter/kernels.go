package jupyter

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"net/http"
	"strings"

	"github.com/kernelboxd/kernelboxd/internal/api"
	"github.com/kernelboxd/kernelboxd/internal/session"
)

const (
	// specLabel marks a session that a notebook started, and so may delete.
	specLabel        = "kernelboxd.kernelspec"
	notebookPrefix   = "notebook-"
	maxListedKernels = 1000
	maxStartBytes    = 512 << 10
	// activityLayout is the only one that Jupyter Server's gateway client parses.
	activityLayout = "2006-01-02T15:04:05.000000Z"
)

// belongsToNotebook looks at the id too, since a fork has the labels of its parent.
func belongsToNotebook(info *session.Info) bool {
	return info.Labels[specLabel] != "" && strings.HasPrefix(string(info.ID), notebookPrefix)
}

type kernelModel struct {
	ID             string `json:"id"`
	Name           string `json:"name"`
	LastActivity   string `json:"last_activity"`
	ExecutionState string `json:"execution_state"`
	Connections    int    `json:"connections"`
}

func (h *handlers) model(ref kernelRef, info *session.Info) kernelModel {
	model := kernelModel{
		ID:             ref.id,
		Name:           threadSpec(info.ID).Name,
		LastActivity:   info.LastUsedAt.UTC().Format(activityLayout),
		ExecutionState: stateIdle, // also with no sandbox, since the next cell gets one
		Connections:    h.clients.connections(ref),
	}
	if belongsToNotebook(info) && !ref.isAlias() {
		model.Name = info.Labels[specLabel]
	}
	switch info.Phase {
	case session.PhaseBusy:
		model.ExecutionState = stateBusy
	case session.PhaseStarting:
		model.ExecutionState = stateStarting
	}
	return model
}

// target is the kernel that a request names, on the replica that owns it.
type target struct {
	ref    kernelRef
	handle *session.Handle
	info   session.Info
}

// atKernel adapts a handler of a route under /api/kernels/{id}.
func (h *handlers) atKernel(serve func(http.ResponseWriter, *http.Request, *target) error) api.Handler {
	return func(w http.ResponseWriter, r *http.Request, caller api.Caller) error {
		ref := kernelRef{caller.Name, r.PathValue("id")}
		thread, err := h.directory.resolve(r.Context(), caller.Tenant, ref.id)
		if err != nil {
			return err
		}
		return h.WithSession(w, r, caller, thread, func(handle *session.Handle) error {
			info, err := handle.Info()
			if errors.Is(err, session.ErrNotFound) || err == nil && !ref.names(&info) {
				return errNoKernel
			}
			if err != nil {
				return err
			}
			return serve(w, r, &target{ref: ref, handle: handle, info: info})
		})
	}
}

func (h *handlers) listKernels(w http.ResponseWriter, r *http.Request, caller api.Caller) error {
	sessions, err := h.directory.recent(r.Context(), caller.Tenant, maxListedKernels, func(*session.Info) bool { return true })
	if err != nil {
		return err
	}
	models := []kernelModel{}
	for i := range sessions {
		for _, id := range append([]string{sessions[i].KernelID}, sessions[i].Aliases...) {
			models = append(models, h.model(kernelRef{caller.Name, id}, &sessions[i]))
		}
	}
	return api.WriteJSON(w, models)
}

type startRequest struct {
	Name string            `json:"name"`
	Env  map[string]string `json:"env"`
}

// UnmarshalJSON lets unknown fields pass, of which Jupyter's clients send several.
func (s *startRequest) UnmarshalJSON(data []byte) error {
	type fields startRequest
	return json.Unmarshal(data, (*fields)(s))
}

func (h *handlers) startKernel(w http.ResponseWriter, r *http.Request, caller api.Caller) error {
	var request startRequest
	if err := api.ReadJSON(w, r, maxStartBytes, &request); err != nil {
		return err
	}
	name := cmp.Or(request.Name, defaultSpec)
	profile, plain := profileOfSpec(caller.Tenant, name)
	if !plain {
		return h.startAlias(w, api.WithJSON(r, startRequest{Name: name}), caller, name)
	}
	handle, err := h.Sessions.Open(r.Context(), caller.Tenant, session.ThreadID(notebookPrefix+strings.ToLower(rand.Text()[:16])))
	if err != nil {
		return err
	}
	defer handle.Close()
	info, err := handle.Ensure(r.Context(), session.Options{Profile: profile, Env: request.Env, Labels: map[string]string{specLabel: name}})
	if err == nil {
		h.created(w, kernelRef{caller.Name, info.KernelID}, &info)
	}
	return err
}

func (h *handlers) startAlias(w http.ResponseWriter, r *http.Request, caller api.Caller, spec string) error {
	thread, ok := threadOfSpec(spec)
	if !ok {
		return noSpec(spec)
	}
	return h.WithSession(w, r, caller, thread, func(handle *session.Handle) error {
		info, err := handle.Info()
		if err != nil {
			return noSpec(spec)
		}
		kernel := kernelRef{caller.Name, info.KernelID}
		alias := kernel.newAlias()
		if err = handle.AddAlias(r.Context(), alias.id, h.clients.idsInUse(kernel)); err == nil {
			h.created(w, alias, &info)
		}
		return err
	})
}

func (h *handlers) created(w http.ResponseWriter, ref kernelRef, info *session.Info) {
	h.directory.note(ref, info.ID)
	w.Header().Set("Location", "/api/kernels/"+ref.id)
	api.Write(w, http.StatusCreated, "application/json", mustMarshal(h.model(ref, info)))
}

func (h *handlers) getKernel(w http.ResponseWriter, _ *http.Request, kernel *target) error {
	return api.WriteJSON(w, h.model(kernel.ref, &kernel.info))
}

// removeOrLeave never removes an agent's session: clients shut down every
// kernel that they know of when they quit.
func (h *handlers) removeOrLeave(w http.ResponseWriter, r *http.Request, kernel *target) error {
	var err error
	switch {
	case kernel.ref.isAlias():
		err = kernel.handle.DropAlias(r.Context(), kernel.ref.id)
	case belongsToNotebook(&kernel.info):
		_, err = kernel.handle.Delete(r.Context())
	}
	if err != nil {
		return err
	}
	for _, c := range h.clients.of(kernel.ref) {
		c.dismiss("The notebook was detached from the session, which goes on.")
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}

func interruptKernel(w http.ResponseWriter, r *http.Request, kernel *target) error {
	_, err := kernel.handle.Interrupt(r.Context(), "")
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}

func (h *handlers) restartKernel(w http.ResponseWriter, r *http.Request, kernel *target) error {
	for _, c := range h.clients.of(kernel.ref) {
		c.expectRestart(true)
		defer c.expectRestart(false)
	}
	info, err := kernel.handle.Restart(r.Context())
	if err != nil {
		return err
	}
	return api.WriteJSON(w, h.model(kernel.ref, &info))
}
