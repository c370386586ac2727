package e2b

import (
	"net/http"
	"time"

	"github.com/kernelboxd/kernelboxd/internal/api"
	"github.com/kernelboxd/kernelboxd/internal/session"
)

const (
	stateRunning = "running"
	statePaused  = "paused"
)

// summary is a sandbox as a list shows it. It holds no token.
type summary struct {
	ID          session.ThreadID  `json:"sandboxID"`
	Template    string            `json:"templateID"`
	Alias       string            `json:"alias"`
	ClientID    string            `json:"clientID"`
	EnvdVersion string            `json:"envdVersion"`
	State       string            `json:"state"`
	Metadata    map[string]string `json:"metadata,omitempty"`
	StartedAt   time.Time         `json:"startedAt"`
	EndAt       time.Time         `json:"endAt"`
	size
	DiskMiB   int64      `json:"diskSizeMB"`
	Retention *int64     `json:"pausedRetentionSeconds"`
	ExpiresAt *time.Time `json:"expiresAt"` // of a paused one
}

func summaryOf(info *session.TermInfo) summary {
	s := summary{
		ID: info.ID, Template: info.Template, Alias: info.Template, ClientID: clientID, EnvdVersion: envdVersion,
		State: stateRunning, Metadata: info.Labels, StartedAt: info.CreatedAt.UTC(), EndAt: info.EndsAt.UTC(),
		size: sizeOf(info.Limits), DiskMiB: info.Limits.Disk >> 20,
	}
	if info.Paused {
		s.State = statePaused
	}
	if info.Retention > 0 {
		s.Retention = new(int64(info.Retention.Seconds()))
		if info.Paused {
			s.ExpiresAt = new(info.LastUsedAt.Add(info.Retention).UTC())
		}
	}
	return s
}

type detail struct {
	summary
	Domain        string    `json:"domain"`
	AllowInternet bool      `json:"allowInternetAccess"`
	Network       network   `json:"network"`
	Lifecycle     lifecycle `json:"lifecycle"`
}

type lifecycle struct {
	OnTimeout  string `json:"onTimeout"`
	AutoResume bool   `json:"autoResume"`
}

func (s service) info(w http.ResponseWriter, r *http.Request, caller api.Caller) error {
	id, err := parseID(r.PathValue("id"))
	if err != nil {
		return err
	}
	info, err := s.Sessions.DescribeTerm(r.Context(), caller.Tenant, id)
	if err != nil {
		return err
	}
	d := detail{
		summary: summaryOf(&info), Domain: domain, AllowInternet: !info.Narrowed && info.Egress.Covers(anyHost),
		Lifecycle: lifecycle{OnTimeout: "kill", AutoResume: info.AutoResume},
	}
	if info.PauseAtEnd {
		d.Lifecycle.OnTimeout = "pause"
	}
	if info.Narrowed {
		d.Network = network{AllowOut: info.Hosts, DenyOut: []string{allTraffic}}
	}
	return api.WriteJSON(w, d)
}
