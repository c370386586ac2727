package e2b

import (
	"encoding/json"
	"net/http"
	"time"

	"github.com/kernelboxd/kernelboxd/internal/api"
	"github.com/kernelboxd/kernelboxd/internal/session"
)

const (
	// envdVersion tells the SDKs which calls they may make to a sandbox.
	envdVersion = "0.6.4"
	// domain ends what get_host returns. It never resolves, so a call to it fails
	// with the reason in its error, where the SDKs' default would send it to E2B.
	domain   = "kernelboxd-exposes-no-ports.invalid"
	clientID = "kernelboxd"

	defaultTimeout = 5 * time.Minute
	maxTimeout     = 24 * time.Hour
)

// connection is what an SDK needs to call a sandbox.
type connection struct {
	ID           session.ThreadID `json:"sandboxID"`
	Template     string           `json:"templateID"`
	ClientID     string           `json:"clientID"`
	EnvdVersion  string           `json:"envdVersion"`
	Domain       string           `json:"domain"`
	EnvdToken    string           `json:"envdAccessToken"`
	TrafficToken string           `json:"trafficAccessToken"`
}

func connectionTo(info *session.TermInfo) connection {
	access := token{tenant: info.Tenant, sandbox: info.ID, secret: info.Secret}.encode()
	return connection{
		ID: info.ID, Template: info.Template, ClientID: clientID, EnvdVersion: envdVersion, Domain: domain,
		EnvdToken: access, TrafficToken: access,
	}
}

func writeCreated(w http.ResponseWriter, value any) error {
	body, err := json.Marshal(value)
	if err == nil {
		api.Write(w, http.StatusCreated, "application/json", body)
	}
	return err
}

func writeDone(w http.ResponseWriter, err error) error {
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}

func isFalse(option *bool) bool { return option != nil && !*option }
func isTrue(option *bool) bool  { return option != nil && *option }

func timeoutOf(seconds *float64) (time.Duration, error) {
	if seconds == nil {
		return defaultTimeout, nil
	}
	return api.Seconds("timeout", *seconds, maxTimeout)
}

func (s service) connect(w http.ResponseWriter, r *http.Request, h *session.Handle) error {
	var request struct {
		Timeout *float64 `json:"timeout"`
		Memory  *bool    `json:"memory"`
		size
	}
	if err := readOptions(w, r, maxBodyBytes, &request); err != nil {
		return err
	}
	length, err := timeoutOf(request.Timeout)
	if err != nil {
		return err
	}
	info, err := h.Term()
	if err != nil {
		return err
	}
	if err := request.check(info.Limits); err != nil {
		return err
	}
	if info, err = h.Resume(r.Context(), length, isFalse(request.Memory)); err != nil {
		return err
	}
	return api.WriteJSON(w, connectionTo(&info))
}

func pause(w http.ResponseWriter, r *http.Request, h *session.Handle) error {
	var request struct {
		Memory *bool `json:"memory"`
		Strict bool  `json:"requireHealthyGuest"` // every pause is
	}
	if err := readOptions(w, r, maxBodyBytes, &request); err != nil {
		return err
	}
	return writeDone(w, h.Pause(r.Context(), isFalse(request.Memory)))
}

func setTimeout(w http.ResponseWriter, r *http.Request, h *session.Handle) error {
	var request struct {
		Timeout *float64 `json:"timeout"`
	}
	if err := readOptions(w, r, maxBodyBytes, &request); err != nil {
		return err
	}
	if request.Timeout == nil {
		return api.Invalid("timeout is required.")
	}
	length, err := timeoutOf(request.Timeout)
	if err != nil {
		return err
	}
	return writeDone(w, h.SetTerm(r.Context(), length))
}

func kill(w http.ResponseWriter, r *http.Request, h *session.Handle) error {
	if _, err := h.Term(); err != nil {
		return err
	}
	_, err := h.Delete(r.Context())
	return writeDone(w, err)
}
