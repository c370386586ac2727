package e2e

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/e2e/internal/harness"
)

const acmeKey = "key-of-acme-0123456789"

func acmeWith(settings string) string {
	return fmt.Sprintf("tenants: {acme: {keys: [%s], %s}}\n", acmeKey, settings)
}

// allowCalls gives acme so many calls, and no more while a test lasts.
func allowCalls(t *testing.T, d *harness.Daemon, calls int) {
	t.Helper()
	d.Reload(t, acmeWith(""))
	d.Reload(t, acmeWith(fmt.Sprintf("rate-limit: 0.001, rate-burst: %d", calls)))
}

// mcpClient is from before protocol 2026-07-28, when a call is cancelled by another request.
func mcpClient(c harness.Client) harness.Client {
	c.Accept = "application/json, text/event-stream"
	c.Header = http.Header{"Content-Type": {"application/json"}, "Mcp-Session-Id": {"older"}}
	return c
}

func mcpCell(id int, code string) harness.JSON {
	return harness.JSON{"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": harness.JSON{"name": "run_code", "arguments": harness.JSON{"code": code}}}
}

func mcpCancel(id int) harness.JSON {
	return harness.JSON{"jsonrpc": "2.0", "method": "notifications/cancelled", "params": harness.JSON{"requestId": id}}
}

func TestTenantLimits(t *testing.T) {
	t.Parallel()
	const maxRequests = 4
	d := harness.StartWith(t, harness.Options{Config: acmeWith(""), Flags: []string{"--max-requests", strconv.Itoa(maxRequests)}, Env: noCheckpoints})
	s := d.As(t, acmeKey).Thread("t")
	s.OK("runs = 0")
	kernelID := s.Info().KernelID
	awaitOpen := func(t *testing.T, count float64) {
		awaitSamples(t, d, samples{`requests_in_flight{tenant="acme"}`: count})
	}
	awaitBusy := func(t *testing.T) { awaitSamples(t, d, samples{`sessions{status="busy"}`: 1}) }

	inOrder(t, s, "OpenCallsAreBounded", func(t *testing.T, s *harness.Session) {
		call := s.BeginRun(sleepForever, noTimeout)
		awaitBusy(t)
		var stream *harness.Stream
		for range maxRequests - 1 {
			stream = s.Stream(http.MethodGet, "/v1/events", nil)
		}
		s.Get(s.Path("")).Problem(http.StatusTooManyRequests, "too_many_requests")
		d.Client(t).Get("/v1/sessions").Want(http.StatusOK)
		assert.True(t, interruptCall(s, ""))
		assert.Equal(t, "interrupted", call.Wait().Reply().Status)
		stream.HangUp()
		awaitOpen(t, maxRequests-2)
		s.Get(s.Path("")).Want(http.StatusOK)
	})

	inOrder(t, s, "ARefusedCallDoesNothingAndSaysWhenToReturn", func(t *testing.T, s *harness.Session) {
		allowCalls(t, d, 1)
		call := s.BeginRun(sleepForever, noTimeout)
		awaitBusy(t)
		for _, refused := range []*harness.Response{
			s.BeginRun("runs += 1").Wait(),
			s.Do(http.MethodPut, s.FilePath("f"), "text"),
			s.Get("/api/kernels"),
			mcpClient(s.Client).Do(http.MethodPost, "/mcp?thread=t", mcpCell(1, "runs += 1")),
		} {
			refused.Problem(http.StatusTooManyRequests, "rate_limited")
			seconds, err := strconv.Atoi(refused.Header.Get("Retry-After"))
			require.NoError(t, err)
			assert.InDelta(t, 1000, seconds, 2*harness.Patience.Seconds())
		}
		awaitSamples(t, d, samples{`throttled_total{reason="rate_limited", tenant="acme"}`: 4})
		d.Client(t).Get("/v1/sessions").Want(http.StatusOK)
		assert.True(t, interruptCall(s, ""))
		call.Wait()
		allowCalls(t, d, 1)
		assert.Equal(t, "0", s.Eval("runs"))
	})

	t.Run("ANotebooksCellsAreCalls", func(t *testing.T) {
		allowCalls(t, d, 2)
		n := dialNotebook(t, d.URL(), acmeKey, kernelID, "a")
		assert.Equal(t, "0", n.eval("runs"))
		assert.Contains(t, n.run("runs += 1").failure["evalue"], "rate limit")
	})

	inOrder(t, s, "AnMCPCallIsOneCallAndCanBeCancelledAtTheLimit", func(t *testing.T, s *harness.Session) {
		allowCalls(t, d, 1)
		mcp := mcpClient(s.Client)
		call := mcp.Begin(http.MethodPost, "/mcp?thread=t", mcpCell(1, sleepForever))
		awaitBusy(t)
		mcp.Do(http.MethodPost, "/mcp?thread=t", mcpCancel(1)).Want(http.StatusAccepted)
		assert.Contains(t, string(call.Wait().Body), "KeyboardInterrupt")
	})

	inOrder(t, s, "AnMCPBatchPaysForEachCall", func(t *testing.T, s *harness.Session) {
		allowCalls(t, d, 2)
		batch := []harness.JSON{mcpCell(1, "runs += 1"), mcpCell(2, "runs += 1"), mcpCell(3, "runs += 1")}
		reply := mcpClient(s.Client).Do(http.MethodPost, "/mcp?thread=t", batch).Want(http.StatusOK)
		assert.Equal(t, 2, strings.Count(string(reply.Body), "rate limit"), "%s", reply.Body)
		allowCalls(t, d, 1)
		assert.Equal(t, "1", s.Eval("runs"))
		awaitOpen(t, 0)
	})
}
