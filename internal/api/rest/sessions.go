package rest

import (
	"net/http"
	"time"

	"github.com/kernelboxd/kernelboxd/internal/api"
	"github.com/kernelboxd/kernelboxd/internal/session"
)

const maxTTL = 10 * 365 * 24 * time.Hour

func (h handlers) sessionRoutes() []route {
	return []route{{
		id: "ensureSession", method: http.MethodPut, path: "/v1/sessions/{id}", handler: h.inSession(ensure),
		summary: "Get or create a session",
		body:    sessionRequest{}, reply: sessionInfo{},
	}, {
		id: "getSession", method: http.MethodGet, path: "/v1/sessions/{id}", handler: h.inSession(get),
		summary: "Describe a session, without renewing it",
		reply:   sessionInfo{},
	}, {
		id: "deleteSession", method: http.MethodDelete, path: "/v1/sessions/{id}", handler: h.inSession(remove),
		summary: "Remove a session, its files and its history",
	}, {
		id: "restart", method: http.MethodPost, path: "/v1/sessions/{id}/restart", handler: h.inSession(restart),
		summary: "Replace the kernel and keep the files",
		reply:   sessionInfo{},
	}, {
		id: "getUsage", method: http.MethodGet, path: "/v1/sessions/{id}/usage", handler: h.inSession(usage),
		summary: "Measure a live session's sandbox, without renewing it",
		reply:   usageReply{},
	}}
}

type sessionRequest struct {
	Profile string            `json:"profile,omitempty"`
	Env     map[string]string `json:"env,omitempty" doc:"For cells and commands. It is never shown again."`
	Labels  map[string]string `json:"labels,omitempty" doc:"Replaces the session's labels."`
	TTL     *float64          `json:"ttl,omitempty" doc:"Ends the session this long after its start, whatever it is doing."`
	IdleTTL *float64          `json:"idle_ttl,omitempty" doc:"Frees the sandbox after this long without use."`
}

func (s *sessionRequest) options() (options session.Options, err error) {
	options = session.Options{Profile: s.Profile, Env: s.Env, Labels: s.Labels}
	if s.TTL != nil {
		options.TTL, err = api.Seconds("ttl", *s.TTL, maxTTL)
	}
	if s.IdleTTL != nil && err == nil {
		options.IdleTTL, err = api.Seconds("idle_ttl", *s.IdleTTL, maxTTL)
	}
	return options, err
}

type sessionInfo struct {
	ID         string            `json:"id"`
	Status     string            `json:"status" doc:"idle, busy, starting, hibernated or expired."`
	KernelID   string            `json:"kernel_id"`
	Profile    string            `json:"profile"`
	Labels     map[string]string `json:"labels"`
	Generation int               `json:"generation" doc:"How many kernels the session has had."`
	Executions int64             `json:"executions" doc:"The number of the latest cell."`
	CreatedAt  time.Time         `json:"created_at"`
	LastUsedAt time.Time         `json:"last_used_at"`
	ExpiresAt  *time.Time        `json:"expires_at" doc:"When its ttl ends."`
	TTL        *float64          `json:"ttl"`
	IdleTTL    float64           `json:"idle_ttl"`
}

func newSessionInfo(info *session.Info) sessionInfo {
	view := sessionInfo{
		ID:         string(info.ID),
		Status:     string(info.Phase),
		KernelID:   info.KernelID,
		Profile:    info.Profile,
		Labels:     info.Labels,
		Generation: info.Generation,
		Executions: info.Executions,
		CreatedAt:  info.CreatedAt.UTC(),
		LastUsedAt: info.LastUsedAt.UTC(),
		IdleTTL:    info.IdleTTL.Seconds(),
	}
	if view.Labels == nil {
		view.Labels = map[string]string{}
	}
	if info.TTL != 0 {
		view.TTL, view.ExpiresAt = new(info.TTL.Seconds()), new(info.ExpiresAt.UTC())
	}
	return view
}

func writeInfo(w http.ResponseWriter, info *session.Info, err error) error {
	if err != nil {
		return err
	}
	return api.WriteJSON(w, newSessionInfo(info))
}

func ensure(w http.ResponseWriter, r *http.Request, handle *session.Handle) error {
	var body sessionRequest
	if err := api.ReadJSON(w, r, smallBody, &body); err != nil {
		return err
	}
	options, err := body.options()
	if err != nil {
		return err
	}
	info, err := handle.Ensure(r.Context(), options)
	return writeInfo(w, &info, err)
}

func get(w http.ResponseWriter, _ *http.Request, handle *session.Handle) error {
	info, err := handle.Info()
	return writeInfo(w, &info, err)
}

func restart(w http.ResponseWriter, r *http.Request, handle *session.Handle) error {
	info, err := handle.Restart(r.Context())
	return writeInfo(w, &info, err)
}

func remove(w http.ResponseWriter, r *http.Request, handle *session.Handle) error {
	_, err := handle.Delete(r.Context())
	return noContent(w, err)
}

type usageReply struct {
	MemoryBytes int64 `json:"memory_bytes"`
	DiskBytes   int64 `json:"disk_bytes"`
	PIDs        int   `json:"pids" doc:"Processes and threads."`
}

func usage(w http.ResponseWriter, r *http.Request, handle *session.Handle) error {
	used, err := handle.Usage(r.Context())
	if err != nil {
		return err
	}
	return api.WriteJSON(w, usageReply{MemoryBytes: used.Memory, DiskBytes: used.Disk, PIDs: used.PIDs})
}
