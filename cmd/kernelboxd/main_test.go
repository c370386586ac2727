package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type outcome struct {
	code           int
	stdout, stderr string
}

func cli(t *testing.T, args ...string) outcome {
	return cliWith(t.Context(), strings.NewReader(""), args...)
}

func cliWith(ctx context.Context, stdin io.Reader, args ...string) outcome {
	var stdout, stderr strings.Builder
	code := run(ctx, append([]string{}, args...), stdin, &stdout, &stderr)
	return outcome{code, stdout.String(), stderr.String()}
}

// failsWith checks for one line on stderr, and nothing else.
func (o outcome) failsWith(t *testing.T, want string) {
	t.Helper()
	assert.Equal(t, 1, o.code, want)
	assert.Empty(t, o.stdout)
	assert.Contains(t, o.stderr, want)
	assert.Regexp(t, `^kernelboxd: .*\n$`, o.stderr)
}

// fakeDaemon points the commands at a server with the given routes.
func fakeDaemon(t *testing.T, routes map[string]http.HandlerFunc) *httptest.Server {
	mux := http.NewServeMux()
	for pattern, handler := range routes {
		mux.Handle(pattern, handler)
	}
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	t.Setenv("KERNELBOX_URL", server.URL)
	t.Setenv("KERNELBOX_API_KEY", "")
	t.Setenv("KERNELBOX_DATA_DIR", t.TempDir())
	return server
}

func writeProblem(w http.ResponseWriter, status int, code, detail string) {
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(map[string]string{"code": code, "detail": detail})
}

func TestExecSendsItsFlags(t *testing.T) {
	fakeDaemon(t, map[string]http.HandlerFunc{"POST /v1/sessions/t/execute": func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		assert.JSONEq(t, `{"code":"echo é\n","language":"bash","timeout":1.5,"observe":true,"max_output_chars":500,
			"idempotency_key":"k","session":{"profile":"web"}}`, string(body))
		fmt.Fprint(w, `{"status":"ok","text":"STDOUT:\né"}`)
	}})
	got := cliWith(t.Context(), strings.NewReader("echo é\n"),
		"exec", "t", "-", "--bash", "--timeout=1.5", "--profile=web", "--observe", "--max-output-chars=500", "--idempotency-key=k")
	assert.Equal(t, outcome{0, "STDOUT:\né\n", ""}, got)
}

func TestExecFailsUnlessOK(t *testing.T) {
	const reply = `{"status":"timeout","text":"ERROR: TimeoutError","stdout":"` + "\u009b" + `2J","big":12345678901234567890}`
	fakeDaemon(t, map[string]http.HandlerFunc{"/": func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, reply) }})
	assert.Equal(t, outcome{1, "ERROR: TimeoutError\n", ""}, cli(t, "exec", "t", "x"))

	got := cli(t, "exec", "t", "x", "--json")
	assert.Equal(t, 1, got.code)
	assert.JSONEq(t, reply, got.stdout)
	assert.NotContains(t, got.stdout, "\u009b")
}

func TestExecSaysOnceWhatItWaitsFor(t *testing.T) {
	var calls atomic.Int32
	fakeDaemon(t, map[string]http.HandlerFunc{"/": func(w http.ResponseWriter, _ *http.Request) {
		if calls.Add(1) < 3 {
			writeProblem(w, 503, "at_capacity", "all sandboxes are in use")
			return
		}
		fmt.Fprint(w, `{"status":"ok","text":"done"}`)
	}})
	assert.Equal(t, outcome{0, "done\n", "kernelboxd: waiting to try again: all sandboxes are in use\n"}, cli(t, "exec", "t", "x"))
}

// stalledReader cancels a command that has begun to wait on it.
type stalledReader struct {
	cancel  func()
	release <-chan struct{}
}

func (r stalledReader) Read([]byte) (int, error) {
	r.cancel()
	<-r.release
	return 0, io.EOF
}

func TestInterruptWhileWaitingForStdin(t *testing.T) {
	fakeDaemon(t, map[string]http.HandlerFunc{"/": func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }})
	for _, args := range [][]string{{"exec", "t", "-"}, {"cp", "-q", "-", "t:f"}} {
		ctx, cancel := context.WithCancel(t.Context())
		cliWith(ctx, stalledReader{cancel, t.Context().Done()}, args...).failsWith(t, "interrupted")
	}
}

func TestMistakesGetOneLine(t *testing.T) {
	fakeDaemon(t, map[string]http.HandlerFunc{"/": func(_ http.ResponseWriter, r *http.Request) { t.Errorf("sent %s", r.URL) }})
	for want, args := range map[string][]string{
		`CODE is missing; see "kernelboxd exec --help"`: {"exec", "t"},
		`unexpected argument "b"`:                       {"restart", "a", "b"},
		`unexpected argument "bild"`:                    {"image", "bild"},
		"unknown flag: --nope":                          {"ls", "--nope"},
		"must be a duration":                            {"exec", "t", "x", "--timeout=soon"},
		"must be more than 0":                           {"exec", "t", "x", "--timeout=0"},
		"not UTF-8":                                     {"exec", "t", "\xff"},
		"not a thread id":                               {"rm", ""},
		"either THREAD or --label":                      {"rm", "t", "--label=a=b"},
		"give either":                                   {"rm"},
		"must be key=value":                             {"rm", "--label="},
		"must look like http://":                        {"ls", "--url=localhost:1"},
		"must be THREAD:PATH":                           {"cp", "a", "b"},
		"stdin has no name":                             {"cp", "-", "t:"},
		"is a directory":                                {"cp", ".", "t:"},
		`--memory: "1k" must be at least`:               {"doctor", "--memory=1k"},
		`no profile named "gpu"`:                        {"image", "build", "--profile=gpu"},
	} {
		cli(t, args...).failsWith(t, want)
	}
}

func TestDaemonDownSaysHowToStartIt(t *testing.T) {
	fakeDaemon(t, nil).Close()
	for _, args := range [][]string{{"exec", "t", "1"}, {"ls"}, {"rm", "t"}, {"restart", "t"}, {"cp", "t:f", "-"}, {"cp", "-", "t:f"}} {
		cli(t, args...).failsWith(t, `start one with "kernelboxd serve"`)
	}
}

func TestWhereTheKeyComesFrom(t *testing.T) {
	fakeDaemon(t, map[string]http.HandlerFunc{"/": func(w http.ResponseWriter, r *http.Request) {
		writeProblem(w, 401, "unauthorized", "got\n\x1b["+r.Header.Get("Authorization")+"]")
	}})
	cli(t, "ls").failsWith(t, `got \u001b[] (no key was found`)
	require.NoError(t, os.WriteFile(filepath.Join(os.Getenv("KERNELBOX_DATA_DIR"), "api-key"), []byte("file\n"), 0o600))
	cli(t, "ls").failsWith(t, "[Bearer file] (the key came from the local data directory")
	t.Setenv("KERNELBOX_API_KEY", "hunter2")
	cli(t, "ls").failsWith(t, "[Bearer hunter2]")
	cli(t, "ls", "--api-key=flag").failsWith(t, "[Bearer flag]")
	assert.NotContains(t, cli(t, "ls", "--help").stdout, "hunter2")
}

func TestListFollowsCursorsAndQuotes(t *testing.T) {
	fakeDaemon(t, map[string]http.HandlerFunc{"GET /v1/sessions": func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.RawQuery {
		case "label=a%3Db%2Cc&status=idle":
			fmt.Fprint(w, `{"sessions":[{"id":"é 1","status":"idle","profile":"web","labels":{"z":"1","a":"2"}}],"next_cursor":"c+"}`)
		case "cursor=c%2B&label=a%3Db%2Cc&status=idle":
			fmt.Fprint(w, `{"sessions":[{"id":"\u001b[2J\n","status":"idle","labels":{"a":"\u202e\t"}}],"next_cursor":null}`)
		default:
			fmt.Fprint(w, `{"sessions":[]}`)
		}
	}})
	assert.Equal(t, outcome{stdout: `THREAD        STATUS   PROFILE   LAST USED   LABELS
é 1           idle     web       -           a=2,z=1
"\x1b[2J\n"   idle     -         -           "a=\u202e\t"
`}, cli(t, "ls", "--label=a=b,c", "--status=idle"))

	var sessions []struct{ ID string }
	require.NoError(t, json.Unmarshal([]byte(cli(t, "ls", "--label=a=b,c", "--status=idle", "--json").stdout), &sessions))
	assert.Equal(t, []struct{ ID string }{{"é 1"}, {"\x1b[2J\n"}}, sessions)
	assert.Equal(t, "[]\n", cli(t, "ls", "--json").stdout)
}

func TestRemoveAndRestart(t *testing.T) {
	calls := make(chan string, 10)
	fakeDaemon(t, map[string]http.HandlerFunc{
		"/": func(w http.ResponseWriter, r *http.Request) {
			calls <- r.Method + " " + r.RequestURI
			fmt.Fprint(w, `{"deleted":2}`)
		},
		"/v1/sessions/bad": func(w http.ResponseWriter, _ *http.Request) { writeProblem(w, 500, "internal", "it broke") },
	})
	assert.Equal(t, outcome{}, cli(t, "rm", "a", "b/c"))
	assert.Equal(t, outcome{stdout: "Removed 2 sessions.\n"}, cli(t, "rm", "--label", "u=1", "--label", "v=2"))
	assert.Equal(t, outcome{}, cli(t, "restart", "a"))
	cli(t, "rm", "bad", "later").failsWith(t, `did not remove "bad" or the 1 thread after it: it broke`)

	require.Len(t, calls, 4)
	for _, want := range []string{"DELETE /v1/sessions/a", "DELETE /v1/sessions/b%2Fc", "DELETE /v1/sessions?label=u%3D1&label=v%3D2", "POST /v1/sessions/a/restart"} {
		assert.Equal(t, want, <-calls)
	}
}

func TestVersionComesFromTheLinker(t *testing.T) {
	t.Cleanup(func() { version = "" })
	version = "v1.2.3"
	assert.Contains(t, cli(t, "version").stdout, "kernelboxd v1.2.3 (go")
	assert.Equal(t, "kernelboxd v1.2.3\n", cli(t, "--version").stdout)
}
