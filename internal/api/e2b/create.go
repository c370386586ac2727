package e2b

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"strings"

	"github.com/kernelboxd/kernelboxd/internal/api"
	"github.com/kernelboxd/kernelboxd/internal/session"
	"github.com/kernelboxd/kernelboxd/internal/store"
)

// home is where E2B's code runs, and what its relative paths start from.
const home = "/home/user"

type createRequest struct {
	Template string            `json:"templateID"`
	Timeout  *float64          `json:"timeout"`
	Metadata map[string]string `json:"metadata"`
	Env      map[string]string `json:"envVars"`
	size

	AutoPause       bool  `json:"autoPause"`
	AutoPauseMemory *bool `json:"autoPauseMemory"`
	AutoResume      struct {
		Enabled bool `json:"enabled"`
	} `json:"autoResume"`

	AllowInternet *bool   `json:"allow_internet_access"`
	Network       network `json:"network"`

	Secure    *bool          `json:"secure"`
	Retention *float64       `json:"pausedRetentionSeconds"`
	MCP       map[string]any `json:"mcp"`
	IAM       map[string]any `json:"iam"`
	Volumes   []any          `json:"volumeMounts"`
}

func (c *createRequest) unsupported() error {
	_, setsDirectory := c.Env[session.DirectoryVariable]
	switch {
	case c.MCP != nil:
		return refuse("kernelboxd runs no MCP gateway in a sandbox. Leave out mcp.")
	case len(c.IAM) > 0:
		return refuse("kernelboxd gives a sandbox no workload identity. Leave out iam.")
	case len(c.Volumes) > 0:
		return refuse(noVolumes)
	case c.Retention != nil:
		return refuse(noRetention)
	case isFalse(c.Secure):
		return refuse("Every call to a kernelboxd sandbox needs its access token, which the SDK sends by itself. Leave out secure.")
	case setsDirectory:
		return refuse("envs may not set %s. To run code elsewhere, give a context a cwd.", session.DirectoryVariable)
	case c.AutoResume.Enabled && (!c.AutoPause || isFalse(c.AutoPauseMemory)):
		return api.Invalid("autoResume needs autoPause, with its memory.")
	}
	return nil
}

func (c *createRequest) digest() (string, error) {
	canonical, err := json.Marshal(c)
	return fmt.Sprintf("%.16x", sha256.Sum256(canonical)), err
}

func (s service) create(w http.ResponseWriter, r *http.Request, caller api.Caller) error {
	id := newID()
	if key := r.Header.Get("Idempotency-Key"); key != "" {
		id = idFrom(caller.Name + "\x00" + key)
	}
	return s.WithSession(w, r, caller, id, func(h *session.Handle) error {
		var request createRequest
		if err := readOptions(w, r, maxBodyBytes, &request); err != nil {
			return err
		}
		if r.Pattern != routeCreate && isTrue(request.AllowInternet) {
			request.AllowInternet = nil // the SDKs that use the older route send it unasked
		}
		options, term, err := s.plan(&request, caller)
		if err != nil {
			return err
		}
		info, err := h.BeginTerm(r.Context(), options, term)
		if err != nil {
			return inSDKWords(err)
		}
		if info.Request != term.Request {
			return api.NewProblem(http.StatusUnprocessableEntity, "idempotency_conflict",
				"This idempotency key has made a sandbox with other options. Use a new key.")
		}
		return writeCreated(w, connectionTo(&info))
	})
}

// plan turns what was asked for into a session and its term.
func (s service) plan(request *createRequest, caller api.Caller) (options session.Options, term store.Term, err error) {
	if err := request.unsupported(); err != nil {
		return options, term, err
	}
	options = session.Options{Labels: request.Metadata, Env: map[string]string{session.DirectoryVariable: home}}
	maps.Copy(options.Env, request.Env)
	if options.Profile, err = profileOf(caller, request.Template); err != nil {
		return options, term, err
	}
	profile, err := s.Sessions.Profile(caller.Tenant, options.Profile)
	if err != nil {
		return options, term, err
	}
	term = store.Term{
		Secret: rand.Text(), Template: request.Template,
		PauseAtEnd: request.AutoPause, FilesOnlyAtEnd: isFalse(request.AutoPauseMemory), AutoResume: request.AutoResume.Enabled,
	}
	var badTimeout, badNetwork error
	term.Length, badTimeout = timeoutOf(request.Timeout)
	term.Narrowed, term.Hosts, badNetwork = request.Network.within(profile.Egress, request.AllowInternet)
	term.Request, err = request.digest()
	return options, term, cmp.Or(badTimeout, badNetwork, request.check(profile.Limits), err)
}

var sdkWords = strings.NewReplacer("labels", "metadata", "env", "envs")

// inSDKWords names a field as the program did.
func inSDKWords(err error) error {
	if invalid, ok := errors.AsType[*session.InvalidError](err); ok {
		field, rest, indexed := strings.Cut(invalid.Field, "[")
		if field = sdkWords.Replace(field); indexed {
			field += "[" + rest
		}
		return &session.InvalidError{Field: field, Problem: invalid.Problem, TooLarge: invalid.TooLarge}
	}
	return err
}
