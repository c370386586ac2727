package e2b

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"net/http"
	"regexp"
	"strings"

	"github.com/kernelboxd/kernelboxd/internal/api"
	"github.com/kernelboxd/kernelboxd/internal/session"
)

// The ports that the SDKs name in their calls to a sandbox. No other is served.
const (
	envdPort = "49983"
	codePort = "49999"
)

var idForm = regexp.MustCompile(`^e2b[0-9a-f]{24}$`)

// idFrom gives the same seed the same id, which is what makes a repeated create find its sandbox.
func idFrom(seed string) session.ThreadID {
	digest := sha256.Sum256([]byte(seed))
	return session.ThreadID("e2b" + hex.EncodeToString(digest[:12]))
}

func newID() session.ThreadID { return idFrom(rand.Text()) }

func parseID(text string) (session.ThreadID, error) {
	if !idForm.MatchString(text) {
		return "", session.ErrNotFound
	}
	return session.ThreadID(text), nil
}

// token admits calls to one sandbox. It names the sandbox, because some of the
// SDKs' calls carry nothing else that does.
type token struct {
	tenant  string
	sandbox session.ThreadID
	secret  string
}

func (t token) encode() string {
	return base64.RawURLEncoding.EncodeToString([]byte(t.tenant)) + "." + string(t.sandbox) + "." + t.secret
}

func decodeToken(text string) (token, bool) {
	parts := strings.SplitN(text, ".", 3)
	if len(parts) < 3 || parts[2] == "" {
		return token{}, false
	}
	tenant, err := base64.RawURLEncoding.DecodeString(parts[0])
	return token{tenant: string(tenant), sandbox: session.ThreadID(parts[1]), secret: parts[2]}, err == nil && idForm.MatchString(parts[1])
}

func tokenOf(r *http.Request) (token, error) {
	text := cmp.Or(r.Header.Get("X-Access-Token"), r.Header.Get("E2B-Traffic-Access-Token"))
	if text == "" && r.URL.Query().Has("signature") {
		return token{}, refuse("kernelboxd does not serve the signed URLs of download_url and upload_url, which do not name their sandbox. Use files.read and files.write.")
	}
	t, ok := decodeToken(text)
	if named := r.Header.Get("E2b-Sandbox-Id"); !ok || named != "" && named != string(t.sandbox) {
		return token{}, session.ErrWrongSecret
	}
	return t, nil
}

// enter admits a call by its access token, and serves it at the replica that
// owns the sandbox. Whatever it refuses is an [*api.Problem].
func (s service) enter(w http.ResponseWriter, r *http.Request, serve func(*session.Handle) error) error {
	return sandboxProblem(s.admit(w, r, serve))
}

// sandboxProblem words the errors that the SDKs act on, and leaves the others as they are.
func sandboxProblem(err error) error {
	switch {
	case errors.Is(err, session.ErrWrongSecret):
		return api.NewProblem(http.StatusUnauthorized, "unauthorized", "The call lacks this sandbox's access token. Sandbox.connect() fetches it.")
	case isGone(err):
		return api.NewProblem(http.StatusBadGateway, "sandbox_not_found", textGone)
	case errors.Is(err, session.ErrPaused), errors.Is(err, session.ErrHibernated):
		return api.NewProblem(http.StatusBadGateway, "sandbox_paused", textPaused)
	}
	return err
}

func (s service) admit(w http.ResponseWriter, r *http.Request, serve func(*session.Handle) error) error {
	if port := r.Header.Get("E2b-Sandbox-Port"); port != "" && port != envdPort && port != codePort {
		return refuse(noPorts)
	}
	t, err := tokenOf(r)
	if err != nil {
		return err
	}
	caller, known := s.Keys.OfTenant(t.tenant)
	if !known {
		return session.ErrNotFound // as for a tenant with no such sandbox, so that names cannot be probed
	}
	// Checked before any lease is taken or any of the tenant's rate is spent.
	info, err := s.Sessions.DescribeTerm(r.Context(), caller.Tenant, t.sandbox)
	if err != nil {
		return err
	}
	if err := info.CheckSecret(t.secret); err != nil {
		return err
	}
	if err := s.charge(r, caller); err != nil {
		return err
	}
	return s.WithSession(w, r, caller, t.sandbox, func(h *session.Handle) error {
		asksIfRunning := r.URL.Path == "/health"
		if err := h.EnterTerm(r.Context(), t.secret, !asksIfRunning); err != nil {
			return err
		}
		return serve(h)
	})
}
