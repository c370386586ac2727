package e2e

import (
	"bytes"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/e2e/internal/harness"
)

// samples are the daemon's own series, by their names without the prefix, as in `sessions{status="idle"}`.
type samples map[string]float64

func scrape(t *testing.T, d *harness.Daemon) samples {
	t.Helper()
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(d.Client(t).Get("/metrics").Want(http.StatusOK).Body))
	require.NoError(t, err)
	vector, err := expfmt.ExtractSamples(&expfmt.DecodeOptions{}, slices.Collect(maps.Values(families))...)
	require.NoError(t, err)
	found := samples{}
	for _, sample := range vector {
		if name, ours := strings.CutPrefix(sample.Metric.String(), "kernelboxd_"); ours {
			found[name] = float64(sample.Value)
		}
	}
	return found
}

// awaitSamples waits, since a request is counted after its response.
func awaitSamples(t *testing.T, d *harness.Daemon, want samples) {
	t.Helper()
	var got samples
	defer func() { assert.Equal(t, want, got) }()
	harness.Eventually(t, "the metrics are as expected", func() bool {
		got = scrape(t, d)
		maps.DeleteFunc(got, func(name string, _ float64) bool { _, wanted := want[name]; return !wanted })
		return maps.Equal(want, got)
	})
}

func TestMetrics(t *testing.T) {
	t.Parallel()
	withPool := func(size string) string {
		return acmeWith("profiles: [small]") + "profiles: {small: {memory: 256m, pool: " + size + "}}"
	}
	d := harness.StartWith(t, harness.Options{
		Config: withPool("0"),
		Flags:  append(tlsFlags(harness.Authority.Issue(t, "127.0.0.1")), "--checkpoint-delay", "1h"),
	})
	s := d.As(t, acmeKey).Thread("private-thread")

	inOrder(t, s, "NeedTheOperatorsKey", func(t *testing.T, s *harness.Session) {
		d.As(t, "").Get("/metrics").Problem(http.StatusUnauthorized, "unauthorized")
		s.Get("/metrics").Problem(http.StatusForbidden, "operator_only")
	})

	inOrder(t, s, "CountCellsAndSessions", func(t *testing.T, s *harness.Session) {
		s.Run("1 / 0")
		call, release := s.Hold("", "time.sleep(0.1)")
		awaitSamples(t, d, samples{`sessions{status="busy"}`: 1, `sessions{status="idle"}`: 0, `requests_in_flight{tenant="acme"}`: 1, "sessions_max": 100})
		release()
		call.Wait()
		awaitSamples(t, d, samples{
			`sessions{status="busy"}`: 0, `sessions{status="idle"}`: 1, `requests_in_flight{tenant="acme"}`: 0,
			`requests_total{route="POST /v1/sessions/{id}/execute", status="200"}`:   2,
			`request_duration_seconds_count{route="POST /v1/sessions/{id}/execute"}`: 2,
			`cell_duration_seconds_count{status="error"}`:                            1,
			`cell_duration_seconds_count{status="ok"}`:                               1,
			`cell_duration_seconds_bucket{le="0.05", status="ok"}`:                   0,
			`cell_queue_seconds_count`:                                               2,
			`pool_misses_total{profile="small"}`:                                     1,
			`pool_hits_total{profile="small"}`:                                       0,
			`sandbox_start_seconds_count{outcome="ok", profile="small"}`:             1,
		})
	})

	inOrder(t, s, "CountDeathsByCause", func(t *testing.T, s *harness.Session) {
		awaitSamples(t, d, samples{`kernel_deaths_total{cause="memory"}`: 0})
		s.Run("import os; os._exit(3)")
		s.Run("hog = b'x' * (400 << 20)")
		awaitSamples(t, d, samples{
			`kernel_deaths_total{cause="exit"}`: 1, `kernel_deaths_total{cause="memory"}`: 1, `kernel_deaths_total{cause="other"}`: 0,
			`cell_duration_seconds_count{status="crashed"}`: 2,
		})
	})

	inOrder(t, s, "CountCheckpointsAndThePool", func(t *testing.T, s *harness.Session) {
		s.OK("import os; noise = os.urandom(1 << 20)", harness.JSON{"checkpoint": true})
		awaitSamples(t, d, samples{`checkpoint_duration_seconds_count{kind="manual", outcome="ok"}`: 1, "checkpoint_size_bytes_count": 1})
		assert.InDelta(t, 1<<20, scrape(t, d)["checkpoint_size_bytes_sum"], 64<<10)
		assert.InDelta(t, 1<<20, scrape(t, d)["checkpoint_stored_bytes_total"], 64<<10)

		s.Post("/hibernate", nil).Want(http.StatusOK)
		d.Reload(t, withPool("1"))
		awaitSamples(t, d, samples{`sessions{status="idle"}`: 0, `pool_ready{profile="small"}`: 1, `pool_target{profile="small"}`: 1})
		s.OK("noise[0]")
		awaitSamples(t, d, samples{`wake_duration_seconds_count{outcome="ok"}`: 1, `pool_hits_total{profile="small"}`: 1})
		s.Put(harness.JSON{"ttl": 1})
		awaitSamples(t, d, samples{`kernel_deaths_total{cause="ttl"}`: 1, `kernel_deaths_total{cause="other"}`: 0})
	})

	inOrder(t, s, "TakeNoLabelFromACaller", func(t *testing.T, s *harness.Session) {
		s.Get("/private-path").Want(http.StatusNotFound)
		s.Do("PRIVATE-METHOD", s.Path(""), nil).Want(http.StatusMethodNotAllowed)
		s.Get("/api/kernels/private-kernel").Want(http.StatusNotFound)
		s.Put(harness.JSON{"profile": "private-profile"}).Want(http.StatusForbidden)
		awaitSamples(t, d, samples{`requests_total{route="none", status="404"}`: 1, `requests_total{route="none", status="405"}`: 1})
		assert.NotContains(t, strings.ToLower(string(d.Client(t).Get("/metrics").Body)), "private")
	})

	t.Run("AreWellNamedAndDocumented", func(t *testing.T) {
		page := d.Client(t).Get("/metrics").Body
		problems, err := promlint.New(bytes.NewReader(page)).Lint()
		require.NoError(t, err)
		assert.Empty(t, problems)

		manual, err := os.ReadFile(filepath.Join(harness.Root(t), "docs", "monitoring.md"))
		require.NoError(t, err)
		served := matches(`(?m)^# TYPE kernelboxd_(\w+)`, page)
		seenByOtherTests := []string{"failures_total", "forwarded_total", "throttled_total"}
		documented := matches("(?m)^\\| `(\\w+)` \\| (?:counter|gauge|histogram) ", manual)
		assert.ElementsMatch(t, documented, append(served, seenByOtherTests...))
		assert.Subset(t, documented, matches(`kernelboxd_(\w+?)(?:_bucket|_count)?\b`, manual), "an alert names a metric that does not exist")
	})
}

func matches(pattern string, text []byte) (groups []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllSubmatch(text, -1) {
		groups = append(groups, string(match[1]))
	}
	return groups
}
