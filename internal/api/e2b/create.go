package e2b

import (
	"crypto/rand"
	"net/http"
	"time"

	"github.com/kernelboxd/kernelboxd/internal/api"
	"github.com/kernelboxd/kernelboxd/internal/session"
	"github.com/kernelboxd/kernelboxd/internal/store"
)

const (
	maxBodyBytes   = 1 << 20
	defaultTimeout = 5 * time.Minute
	maxTimeout     = 24 * time.Hour
)

type createRequest struct {
	Template string            `json:"templateID"`
	Timeout  *float64          `json:"timeout"`
	Metadata map[string]string `json:"metadata"`
	Env      map[string]string `json:"envVars"`

	AutoPause     bool  `json:"autoPause"`
	Secure        *bool `json:"secure"`
	AllowInternet *bool `json:"allow_internet_access"`
}

func (s service) create(w http.ResponseWriter, r *http.Request, caller api.Caller) error {
	return s.WithSession(w, r, caller, newID(), func(h *session.Handle) error {
		var request createRequest
		if err := api.ReadJSON(w, r, maxBodyBytes, &request); err != nil {
			return err
		}
		length, err := timeoutOf(request.Timeout)
		if err != nil {
			return err
		}
		term := store.Term{Secret: rand.Text(), Template: request.Template, Length: length, PauseAtEnd: request.AutoPause}
		info, err := h.BeginTerm(r.Context(), session.Options{Env: request.Env, Labels: request.Metadata}, term)
		if err != nil {
			return err
		}
		return writeCreated(w, connectionTo(&info))
	})
}

func timeoutOf(seconds *float64) (time.Duration, error) {
	if seconds == nil {
		return defaultTimeout, nil
	}
	return api.Seconds("timeout", *seconds, maxTimeout)
}
