package rest

import (
	"net/http"

	"github.com/kernelboxd/kernelboxd/internal/api"
	"github.com/kernelboxd/kernelboxd/internal/session"
)

func (h handlers) checkpointRoutes() []route {
	return []route{{
		id: "takeCheckpoint", method: http.MethodPost, path: "/v1/sessions/{id}/checkpoints", handler: h.inSession(takeCheckpoint),
		summary: "Save the variables and files",
		reply:   session.Checkpoint{},
	}, {
		id: "listCheckpoints", method: http.MethodGet, path: "/v1/sessions/{id}/checkpoints", handler: h.inSession(listCheckpoints),
		summary: "List the checkpoints, oldest first",
		reply:   checkpointList{},
	}, {
		id: "restore", method: http.MethodPost, path: "/v1/sessions/{id}/restore", handler: h.inSession(restore),
		summary: "Put the variables and files back to a checkpoint",
		body:    restoreRequest{}, reply: sessionInfo{},
	}, {
		id: "fork", method: http.MethodPost, path: "/v1/sessions/{id}/fork", handler: h.inSession(fork),
		summary: "Make an independent session from this one",
		body:    forkRequest{}, reply: sessionInfo{},
	}, {
		id: "hibernate", method: http.MethodPost, path: "/v1/sessions/{id}/hibernate", handler: h.inSession(hibernate),
		summary: "Save the session and free its sandbox",
		reply:   sessionInfo{},
	}}
}

type checkpointList struct {
	Checkpoints []session.Checkpoint `json:"checkpoints" nullable:"false"`
}

type restoreRequest struct {
	Checkpoint string `json:"checkpoint"`
}

type forkRequest struct {
	To         string `json:"to" doc:"The new session's id."`
	Checkpoint string `json:"checkpoint,omitempty" doc:"The default is the present state."`
}

func takeCheckpoint(w http.ResponseWriter, r *http.Request, handle *session.Handle) error {
	if err := api.ReadJSON(w, r, smallBody, &struct{}{}); err != nil {
		return err
	}
	taken, err := handle.Checkpoint(r.Context())
	if err != nil {
		return err
	}
	return api.WriteJSON(w, taken)
}

func listCheckpoints(w http.ResponseWriter, r *http.Request, handle *session.Handle) error {
	list, err := handle.Checkpoints(r.Context())
	if err != nil {
		return err
	}
	return api.WriteJSON(w, checkpointList{list})
}

func restore(w http.ResponseWriter, r *http.Request, handle *session.Handle) error {
	var body restoreRequest
	if err := api.ReadJSON(w, r, smallBody, &body); err != nil {
		return err
	}
	if body.Checkpoint == "" {
		return api.Invalid("checkpoint is required; the checkpoints route lists their ids.")
	}
	info, err := handle.Restore(r.Context(), body.Checkpoint)
	return writeInfo(w, &info, err)
}

func fork(w http.ResponseWriter, r *http.Request, handle *session.Handle) error {
	var body forkRequest
	if err := api.ReadJSON(w, r, smallBody, &body); err != nil {
		return err
	}
	to, err := session.ParseThreadID(body.To)
	if err != nil {
		return api.Invalid("to must be a session id, and an %s.", err)
	}
	info, err := handle.Fork(r.Context(), to, body.Checkpoint)
	return writeInfo(w, &info, err)
}

func hibernate(w http.ResponseWriter, r *http.Request, handle *session.Handle) error {
	info, err := handle.Hibernate(r.Context())
	return writeInfo(w, &info, err)
}
