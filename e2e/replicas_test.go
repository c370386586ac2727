package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/e2e/internal/harness"
	"github.com/kernelboxd/kernelboxd/internal/store/storetest"
)

func signInToken(c harness.Client) string {
	return harness.Decode[struct{ Token string }](c.Do(http.MethodPost, "/sign-in/tokens", nil)).Token
}

func signIn(t *testing.T, d *harness.Daemon, token string) *harness.Response {
	return d.As(t, "").Do(http.MethodPost, "/sign-in", harness.JSON{"token": token})
}

// The replicas share a certificate whose authority they do not know.
func TestAnyReplicaAnswersUnderTLS(t *testing.T) {
	t.Parallel()
	owner := harness.StartWith(t, harness.Options{
		Config: acmeWith(""), Env: noCheckpoints,
		Flags: append(tlsFlags(harness.Authority.Issue(t, "127.0.0.1")), "--redis-url", storetest.StartRedis(t).URL, "--drain-timeout", "1h"),
	})
	other := owner.Replica(t)
	owner.As(t, acmeKey).Thread("t").OK("x = 1")
	s := other.As(t, acmeKey).Thread("t")

	inOrder(t, s, "CellsFilesAndStreams", func(t *testing.T, s *harness.Session) {
		assert.Equal(t, "1", s.Eval("x"))
		awaitSamples(t, other, samples{`forwarded_total{outcome="ok"}`: 1, `sessions{status="idle"}`: 0})
		stream := s.Stream(http.MethodPost, s.Path("/execute"), harness.JSON{"code": "print('early', end='', flush=True)\n" + waitForFile("go")})
		stream.ExpectText("stdout", "early")
		s.Upload("go", "text")
		stream.Expect("reply", &harness.Reply{})
		assert.Equal(t, "text", s.Download("go"))
		const cells = `requests_total{route="POST /v1/sessions/{id}/execute", status="200"}`
		awaitSamples(t, other, samples{cells: 2})
		awaitSamples(t, owner, samples{cells: 1, `cell_duration_seconds_count{status="ok"}`: 3})
	})

	inOrder(t, s, "Notebooks", func(t *testing.T, s *harness.Session) {
		alias := aliasOf(s)
		n := dialNotebook(t, other.URL(), acmeKey, alias, "a")
		cell := n.begin("print('in', flush=True)\n" + waitForFile("moved") + "x")
		n.awaitType("stream")
		assert.Equal(t, 1, getKernel(s.Client, alias).Connections)
		n = dialNotebook(t, owner.URL(), acmeKey, alias, "a")
		n.ask("control", "kernel_info_request", harness.JSON{})
		s.Upload("moved", "")
		assert.Equal(t, "1", n.finish(cell).result, "a cell follows its notebook from one replica to another")
	})

	t.Run("MCPCallsAndTheirCancellation", func(t *testing.T) {
		for _, pair := range [][2]*harness.Daemon{{owner, other}, {other, owner}} {
			call := mcpClient(pair[0].As(t, acmeKey)).Begin(http.MethodPost, "/mcp?thread=t", mcpCell(7, sleepForever))
			during(t, s).AwaitStatus("busy")
			cancel := mcpClient(pair[1].As(t, acmeKey)).NewRequest(http.MethodPost, "/mcp?thread=t", mcpCancel(7))
			cancel.URL.Opaque = "//" + cancel.URL.Host + "/mcp" // a whole URL in the request line, as some proxies send
			response, err := harness.HTTP.Do(cancel)
			require.NoError(t, err)
			require.NoError(t, response.Body.Close())
			require.Equal(t, http.StatusAccepted, response.StatusCode)
			assert.Contains(t, string(call.Wait().Body), "KeyboardInterrupt")
		}
	})

	t.Run("ASignInLinkWorksOnceOnAnyReplica", func(t *testing.T) {
		token := signInToken(owner.As(t, acmeKey))
		response := signIn(t, other, token)
		assert.Equal(t, acmeKey, harness.Decode[struct{ Key string }](response).Key)
		assert.Equal(t, "no-store", response.Header.Get("Cache-Control"))
		_, secret, _ := strings.Cut(signInToken(owner.As(t, acmeKey)), ".")
		for _, bad := range []string{token, "", secret, "nobody." + secret} {
			signIn(t, owner, bad).Problem(http.StatusUnauthorized, "unauthorized")
			signIn(t, other, bad).Problem(http.StatusUnauthorized, "unauthorized")
		}
	})

	inOrder(t, s, "OnlyTheFirstReplicaChargesACall", func(t *testing.T, s *harness.Session) {
		allowCalls(t, owner, 1)
		s.OK("1")
		s.OK("2")
		direct := owner.As(t, acmeKey).Thread("t")
		direct.OK("3")
		direct.Header = http.Header{"Kernelbox-Forwarded": {"1"}, "Kernelbox-Peer": {"invented"}}
		direct.BeginRun("4").Wait().Problem(http.StatusTooManyRequests, "rate_limited")
	})

	inOrder(t, s, "ForwardedStreamsDoNotHoldUpAStop", func(t *testing.T, s *harness.Session) {
		s.Stream(http.MethodGet, s.Path("/output"), nil)
		openNotebook(t, s)
		other.Stop(t)
	})
}

func TestEventsOfAllReplicasHaveOneOrder(t *testing.T) {
	t.Parallel()
	redis := storetest.StartRedis(t)
	flags := []string{"--redis-url", redis.URL, "--lease-ttl", "10m"} // an outage that outlasts the lease is a gap
	one := harness.StartWith(t, harness.Options{Config: acmeWith(""), Env: noCheckpoints, Flags: flags})
	two := one.Replica(t)
	onOne, onTwo, strangers := followEvents(t, one.Client(t), ""), followEvents(t, two.Client(t), ""), followEvents(t, two.As(t, acmeKey), "")
	expectOnBoth := func(types ...string) []lifecycleEvent {
		t.Helper()
		seen := onOne.expect(types...)
		assert.Equal(t, seen, onTwo.expect(types...))
		return seen
	}

	one.Client(t).Thread("t").OK("1")
	one.Client(t).Thread("t").Delete()
	s := two.Client(t).Thread("t")
	s.OK("1")
	seen := expectOnBoth("session.started", "execution.started", "execution.ended", "session.deleted", "session.started", "execution.started", "execution.ended")
	assert.Equal(t, seen[3:5], followEvents(t, one.Client(t), seen[2].ID).expect("session.deleted", "session.started"))

	// Events wait out an outage.
	redis.Stop()
	s.OK("2")
	one.Client(t).Get("/v1/events").Problem(http.StatusServiceUnavailable, "store_unavailable")
	redis.Start()
	ended := expectOnBoth("execution.started", "execution.ended")[1]

	// A replica that is stopped loses none, and its reader resumes on another.
	s.OK("3")
	two.Stop(t)
	last := followEvents(t, one.Client(t), ended.ID).expect("execution.started", "execution.ended")[1]
	assert.Equal(t, 3, last.Execution)
	rest, _ := strangers.lines.ReadString(0)
	assert.NotContains(t, rest, "data:")

	// One that is killed may have.
	one.Kill(t)
	two.Flags = append(two.Flags, "--listen", strings.TrimPrefix(one.URL(), "http://"))
	two.Resume(t)
	followEvents(t, two.Client(t), last.ID).expect("events.missed")
}
