package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/e2e/internal/harness"
)

const tenantsConfig = `
profiles:
  small: {memory: 256m}
tenants:
  acme: {keys: [acme-key-0123456789, acme-spare-0123456789], max-sessions: 1, profiles: [small]}
  bolt: {keys: [bolt-key-0123456789]}
`

func TestTenants(t *testing.T) {
	t.Parallel()
	harness.OnEachStore(t, harness.Options{Config: tenantsConfig, Env: noCheckpoints}, func(t *testing.T, d *harness.Daemon) {
		acme, bolt := d.As(t, "acme-key-0123456789"), d.As(t, "bolt-key-0123456789")
		boltsEvents := bolt.Stream(http.MethodGet, "/v1/events", nil)
		s := plantState(acme.Thread("same"), keyed("k"), harness.JSON{"session": harness.JSON{"labels": harness.JSON{"a": "b"}}})
		assert.Equal(t, "small", s.Info().Profile)
		assertUntouched(d.As(t, "acme-spare-0123456789").Thread("same"))

		running, release := s.Hold("", "")
		assertSeesNoSession(bolt.Thread("same"))
		assertSeesNoSession(d.Client(t).Thread("same"))
		own := bolt.Thread("same").Run(showState, keyed("k"))
		assert.Equal(t, "RETURN VALUE:\n(None, False)", own.Text)
		release()
		assert.Equal(t, "ok", running.Wait().Reply().Status)
		assertUntouched(s)

		bolt.Thread("same").Delete()
		for _, name := range []string{"session.started", "execution.started", "execution.ended", "session.deleted"} {
			boltsEvents.Expect(name, new(struct{}))
		}

		second := acme.Thread("second")
		second.BeginRun("1").Wait().Problem(http.StatusTooManyRequests, "quota_exceeded")
		second.Do(http.MethodPut, second.FilePath("f"), "x").Problem(http.StatusTooManyRequests, "quota_exceeded")
		second.Put(harness.JSON{"profile": "default"}).Problem(http.StatusForbidden, "profile_not_allowed")
		bolt.Thread("x").Put(harness.JSON{"profile": "small"}).Problem(http.StatusForbidden, "profile_not_allowed")
		acme.Get("/v1/pool").Problem(http.StatusForbidden, "operator_only")
		assert.Equal(t, []string{"same"}, listedIDs(acme, ""))

		d.Reload(t, "tenants: [broken")
		assertUntouched(s)
		d.Reload(t, strings.NewReplacer("acme-key", "acme-new", "max-sessions: 1", "max-sessions: 2").Replace(tenantsConfig))
		acme.Get("/v1/sessions").Problem(http.StatusUnauthorized, "unauthorized")
		acme = d.As(t, "acme-new-0123456789")
		assertUntouched(acme.Thread("same"))
		assert.Equal(t, "1", acme.Thread("second").Eval("1"))
		assert.NotContains(t, d.Log(), "0123456789")
	})
}

var pathParameter = regexp.MustCompile(`{\w+}`)

// assertSeesNoSession tries every route of the OpenAPI document that does not
// create a session, so a new route is tried without being named here.
func assertSeesNoSession(s *harness.Session) {
	s.T.Helper()
	s.Delete()
	assert.JSONEq(s.T, `{"deleted": 0}`, string(s.Do(http.MethodDelete, "/v1/sessions?label=a=b", nil).Body))
	assert.Empty(s.T, listedIDs(s.Client, ""))
	bodies := map[string]any{"restore": harness.JSON{"checkpoint": "c"}, "fork": harness.JSON{"to": "copy"}}
	for _, op := range readOpenAPI(s.Client).operations() {
		route, ofSession := strings.CutPrefix(op.path, "/v1/sessions/{id}")
		switch op.method + route {
		case "PUT", "DELETE", "POST/execute", "POST/commands", "PUT/files":
			continue
		}
		if ofSession {
			route = pathParameter.ReplaceAllString(route, "1")
			response := s.Do(op.method, s.Path(route+"?path=kept.txt"), bodies[strings.TrimPrefix(route, "/")])
			if !strings.Contains(string(response.Body), "checkpoints_disabled") {
				response.Problem(http.StatusNotFound, "session_not_found")
			}
		}
	}
}

func TestKeyIsGeneratedAndRequired(t *testing.T) {
	t.Parallel()
	d := harness.StartWith(t, harness.Options{Env: []string{"KERNELBOX_API_KEY="}})
	for _, op := range readOpenAPI(d.As(t, "")).operations() {
		if op.path == "/healthz" || op.path == "/readyz" {
			assert.Empty(t, op.Security)
			d.As(t, "").Get(op.path).Want(http.StatusOK)
			continue
		}
		assert.NotEmpty(t, op.Security, op.path)
		for _, key := range []string{"", "wrong"} {
			d.As(t, key).Do(op.method, op.path, nil).Problem(http.StatusUnauthorized, "unauthorized")
		}
	}
	key := generatedKey(t, d)
	d.Stop(t)
	d.Resume(t)
	assert.Empty(t, listedIDs(d.As(t, key), ""))
}

func generatedKey(t *testing.T, d *harness.Daemon) string {
	t.Helper()
	path := filepath.Join(d.DataDir, "api-key")
	info, err := os.Stat(path)
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o600), info.Mode())
	key, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Regexp(t, `^[0-9a-f]{32,}\n?$`, string(key))
	return strings.TrimSpace(string(key))
}
