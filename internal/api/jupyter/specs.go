package jupyter

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/kernelboxd/kernelboxd/internal/api"
	"github.com/kernelboxd/kernelboxd/internal/session"
)

const (
	// defaultSpec is the name that notebooks from elsewhere ask for.
	defaultSpec       = "python3"
	profileSpecPrefix = defaultSpec + "-"
	threadSpecPrefix  = "thread-"
	maxThreadSpecs    = 50
)

type specModel struct {
	Name string `json:"name"`
	Spec struct {
		Argv          []string `json:"argv"`
		DisplayName   string   `json:"display_name"`
		Language      string   `json:"language"`
		InterruptMode string   `json:"interrupt_mode"`
		Env           struct{} `json:"env"`
		Metadata      struct {
			Debugger bool `json:"debugger"`
		} `json:"metadata"`
	} `json:"spec"`
	Resources struct{} `json:"resources"`
}

func newSpec(name, displayName string) specModel {
	model := specModel{Name: name}
	model.Spec.Argv, model.Spec.DisplayName = []string{}, displayName
	model.Spec.Language, model.Spec.InterruptMode = "python", "message"
	return model
}

func profileSpec(tenant session.Tenant, profile string) specModel {
	if profile == tenant.Profiles[0] {
		return newSpec(defaultSpec, "Python 3 (kernelboxd)")
	}
	return newSpec(profileSpecPrefix+escapeName(profile), "Python 3 (kernelboxd, "+profile+")")
}

func threadSpec(thread session.ThreadID) specModel {
	return newSpec(threadSpecPrefix+escapeName(string(thread)), string(thread))
}

// escapeName fits any text to a kernelspec's name, which Jupyter may lowercase.
func escapeName(text string) string {
	var name []byte
	for _, b := range []byte(text) {
		if 'a' <= b && b <= 'z' || '0' <= b && b <= '9' || b == '-' {
			name = append(name, b)
		} else {
			name = fmt.Appendf(name, "_%02x", b)
		}
	}
	return string(name)
}

func profileOfSpec(tenant session.Tenant, name string) (profile string, ok bool) {
	for _, profile := range tenant.Profiles {
		if profileSpec(tenant, profile).Name == name {
			return profile, true
		}
	}
	return "", false
}

func threadOfSpec(name string) (thread session.ThreadID, ok bool) {
	text, err := url.PathUnescape(strings.ReplaceAll(strings.TrimPrefix(name, threadSpecPrefix), "_", "%"))
	if err == nil {
		thread, err = session.ParseThreadID(text)
	}
	return thread, err == nil && threadSpec(thread).Name == name
}

// sessionOfSpec finds any thread, and not only those that are recent enough to be listed.
func (h *handlers) sessionOfSpec(ctx context.Context, tenant session.Tenant, name string) (session.Info, error) {
	if thread, ok := threadOfSpec(name); ok {
		if info, err := h.Sessions.Describe(ctx, tenant, thread); !errors.Is(err, session.ErrNotFound) {
			return info, err
		}
	}
	return session.Info{}, noSpec(name)
}

func noSpec(name string) error {
	return api.NewProblem(http.StatusNotFound, "kernelspec_not_found", "There is no kernelspec named %.100q; /api/kernelspecs lists them.", name)
}

func (h *handlers) listSpecs(w http.ResponseWriter, r *http.Request, caller api.Caller) error {
	threads, err := h.directory.recent(r.Context(), caller.Tenant, maxThreadSpecs, func(info *session.Info) bool { return !belongsToNotebook(info) })
	if err != nil {
		return err
	}
	specs := map[string]specModel{}
	for _, profile := range caller.Profiles {
		spec := profileSpec(caller.Tenant, profile)
		specs[spec.Name] = spec
	}
	for i := range threads {
		spec := threadSpec(threads[i].ID)
		specs[spec.Name] = spec
	}
	return api.WriteJSON(w, map[string]any{"default": defaultSpec, "kernelspecs": specs})
}

func (h *handlers) getSpec(w http.ResponseWriter, r *http.Request, caller api.Caller) error {
	name := r.PathValue("name")
	if profile, ok := profileOfSpec(caller.Tenant, name); ok {
		return api.WriteJSON(w, profileSpec(caller.Tenant, profile))
	}
	info, err := h.sessionOfSpec(r.Context(), caller.Tenant, name)
	if err != nil {
		return err
	}
	return api.WriteJSON(w, threadSpec(info.ID))
}
