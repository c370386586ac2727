package e2e

import (
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kernelboxd/kernelboxd/e2e/internal/harness"
)

func TestBadInputIsNamedAndChangesNothing(t *testing.T) {
	t.Parallel()
	d := harness.Shared(t)
	live, absent := plantState(d.Session(t)), d.Session(t)
	before := live.Info()

	manyLabels := harness.JSON{}
	for i := range 33 {
		manyLabels[strconv.Itoa(i)] = "x"
	}
	cell := func(field string, value any) harness.JSON { return harness.JSON{"code": "kept = 0", field: value} }
	command := func(field string, value any) harness.JSON {
		return harness.JSON{"command": "rm kept.txt", field: value}
	}
	codes := map[int]string{400: "malformed_json", 403: "profile_not_allowed", 413: "too_large", 422: "invalid_request"}
	for _, c := range []struct {
		name, route string
		body        any
		status      int
		detail      string
	}{
		{"CutShort", "POST /execute", `{"code": "kept = 0"`, 400, "not valid JSON"},
		{"TwoValues", "POST /execute", `{"code": "kept = 0"} {}`, 400, "not valid JSON"},
		{"NotAnObject", "POST /execute", `["kept = 0"]`, 422, "object"},
		{"NoBody", "POST /execute", nil, 422, "code"},
		{"CodeOfAnotherType", "POST /execute", cell("code", 1), 422, "code must be a string"},
		{"UnknownField", "POST /execute", cell("timeot", 1), 422, "timeot"},
		{"UnknownLanguage", "POST /execute", cell("language", "ruby"), 422, "language.*python.*bash.*ruby"},
		{"NegativeTimeout", "POST /execute", cell("timeout", -1), 422, "timeout.*3600"},
		{"TimeoutOverTheMaximum", "POST /execute", cell("timeout", 1e300), 422, "timeout.*3600"},
		{"TinyBudget", "POST /execute", cell("max_output_chars", 1), 422, `max_output_chars.*\d+`},
		{"LongCode", "POST /execute", cell("code", "kept = 0 #"+strings.Repeat("x", 1<<20)), 413, "code.*1048576"},
		{"LongKey", "POST /execute", cell("idempotency_key", strings.Repeat("k", 257)), 413, "idempotency_key.*256"},
		{"LabelsOfACell", "POST /execute", cell("session", harness.JSON{"labels": manyLabels}), 413, "labels.*32"},
		{"ManyLabels", "PUT ", harness.JSON{"labels": manyLabels}, 413, "labels.*32"},
		{"LongLabel", "PUT ", harness.JSON{"labels": harness.JSON{"a": strings.Repeat("v", 257)}}, 413, "labels.*256"},
		{"EnvName", "PUT ", harness.JSON{"env": harness.JSON{"A=B": "c"}}, 422, "env"},
		{"NegativeTTL", "PUT ", harness.JSON{"ttl": -1}, 422, "^ttl"},
		{"NegativeIdleTTL", "PUT ", harness.JSON{"idle_ttl": -1}, 422, "^idle_ttl"},
		{"UnknownProfile", "PUT ", harness.JSON{"profile": "nonesuch"}, 403, "nonesuch.*default"},
		{"Image", "PUT ", harness.JSON{"image": "ubuntu"}, 422, "image"},
		{"NoCommand", "POST /commands", harness.JSON{}, 422, "command"},
		{"CommandTimeout", "POST /commands", command("timeout", -1), 422, "timeout"},
		{"CommandEncoding", "POST /commands", command("encoding", "hex"), 422, "encoding"},
		{"CommandEnv", "POST /commands", command("env", harness.JSON{"A=B": "c"}), 422, "env"},
		{"PageSize", "GET /executions?limit=0", nil, 422, "limit.*1000"},
		{"Cursor", "GET /executions?cursor=!", nil, 422, "cursor"},
	} {
		t.Run(c.name, func(t *testing.T) {
			method, route, _ := strings.Cut(c.route, " ")
			for _, s := range []*harness.Session{during(t, live), during(t, absent)} {
				assert.Regexp(t, c.detail, s.Do(method, s.Path(route), c.body).Problem(c.status, codes[c.status]))
			}
		})
	}

	// The refusal comes before the body, which is never sent.
	huge := beginRawUpload(live, http.MethodPost, live.Path("/execute"), 100<<20)
	assert.Regexp(t, `413.*too_large.*body.*limit of \d+ bytes`, huge.response())

	c := d.Client(t)
	assert.Regexp(t, "id.*257.*256", c.Thread(strings.Repeat("x", 257)).BeginRun("1").Wait().Problem(413, "too_large"))
	for _, id := range []string{"%2E", "%2E%2E", "%FF", ""} {
		assert.Regexp(t, "^id ", c.Do(http.MethodPost, "/v1/sessions/"+id+"/execute", cell("timeout", 1)).Problem(422, "invalid_request"))
	}
	for _, query := range []string{"label=unpaired", "status=asleep", "limit=1001", "cursor=!"} {
		field, _, _ := strings.Cut(query, "=")
		assert.Contains(t, c.Get("/v1/sessions?"+query).Problem(422, "invalid_request"), field)
	}
	c.Get("/v1/nothing").Problem(http.StatusNotFound, "route_not_found")
	c.Get(live.Path("/execute")).Problem(http.StatusMethodNotAllowed, "method_not_allowed")

	assert.Equal(t, before, live.Info())
	assertUntouched(live)
	absent.Get(absent.Path("")).Problem(http.StatusNotFound, "session_not_found")
}
