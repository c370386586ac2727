package api

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/internal/logging"
	"github.com/kernelboxd/kernelboxd/internal/metrics"
	"github.com/kernelboxd/kernelboxd/internal/session"
)

const executePattern = "POST /v1/sessions/{id}/execute"

func answer(w http.ResponseWriter, r *http.Request, _ Caller) error {
	c := callOf(r)
	c.note(func() { c.thread = "demo" })
	w.WriteHeader(http.StatusOK)
	return nil
}

func limitedTo(rate Rate) map[string]Caller {
	return map[string]Caller{"key": {Tenant: session.Tenant{Name: "acme"}, Rate: rate}}
}

func newTestServer(rate Rate, log *slog.Logger) *Server {
	s := NewServer(Config{Keys: &Keyring{}, Metrics: metrics.New("test"), Log: log, AccessLog: log})
	s.Keys.Set(limitedTo(rate))
	s.Handle(executePattern, answer)
	return s
}

func newCellRequest() *http.Request {
	r := httptest.NewRequest(http.MethodPost, "/v1/sessions/demo/execute", nil)
	r.Header.Set("Authorization", "Bearer key")
	return r
}

func TestRetryAfterIsWhenTheNextCallWillPass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rate := Rate{PerSecond: 0.1, Burst: 2}
		s := newTestServer(rate, slog.New(slog.DiscardHandler))
		want := func(status int, retryAfter string) {
			t.Helper()
			w := httptest.NewRecorder()
			s.ServeHTTP(w, newCellRequest())
			assert.Equal(t, []any{status, retryAfter}, []any{w.Code, w.Header().Get("Retry-After")})
		}
		want(http.StatusOK, "")
		want(http.StatusOK, "")
		want(http.StatusTooManyRequests, "10")
		time.Sleep(6500 * time.Millisecond)
		s.Keys.Set(limitedTo(rate)) // a reload refills nothing
		want(http.StatusTooManyRequests, "4")
		time.Sleep(4 * time.Second) // and refusals have cost nothing
		want(http.StatusOK, "")
		want(http.StatusTooManyRequests, "10")
		s.Keys.Set(limitedTo(Rate{}))
		want(http.StatusOK, "")
	})
}

func TestAHandlerThatPanicsGivesItsPlaceBack(t *testing.T) {
	s := newTestServer(Rate{}, slog.New(slog.DiscardHandler))
	s.Handle("POST /abort", func(http.ResponseWriter, *http.Request, Caller) error {
		assert.Equal(t, map[string]int{"acme": 1}, s.Keys.openRequests())
		panic(http.ErrAbortHandler)
	})
	r := newCellRequest()
	r.URL.Path = "/abort"
	assert.Panics(t, func() { s.ServeHTTP(httptest.NewRecorder(), r) })
	assert.Equal(t, map[string]int{"acme": 0}, s.Keys.openRequests())
}

// BenchmarkMiddleware compares a request that is only routed and has its key
// checked with one that is also named, limited, counted and logged to a file.
func BenchmarkMiddleware(b *testing.B) {
	run := func(b *testing.B, serve http.HandlerFunc) {
		r := newCellRequest()
		b.ReportAllocs()
		for b.Loop() {
			serve(headerProbe{}, r)
		}
	}
	b.Run("Without", func(b *testing.B) {
		s := newTestServer(Rate{}, nil)
		s.mux = http.NewServeMux()
		s.handleKeyed(executePattern, func(*http.Request, Caller) error { return nil }, answer)
		run(b, func(w http.ResponseWriter, r *http.Request) { s.route(w, withOpaqueThread(r)) })
	})
	for _, format := range []string{"text", "json"} {
		b.Run("With/"+format, func(b *testing.B) {
			file, err := os.Create(filepath.Join(b.TempDir(), "log"))
			require.NoError(b, err)
			defer file.Close()
			log := logging.New(file, format, slog.LevelInfo)
			defer log.Close()
			run(b, newTestServer(Rate{PerSecond: 1e9}, log.Access).ServeHTTP)
			b.ReportMetric(float64(log.Dropped()), "dropped")
		})
	}
}
