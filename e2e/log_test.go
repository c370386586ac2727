package e2e

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/e2e/internal/harness"
	"github.com/kernelboxd/kernelboxd/internal/store/storetest"
)

// requestLine waits for the line that ends a request.
func requestLine(t *testing.T, d *harness.Daemon, id string) (line harness.JSON) {
	t.Helper()
	harness.Eventually(t, "the request is logged", func() bool {
		for text := range strings.Lines(d.Log()) {
			if line = nil; json.Unmarshal([]byte(text), &line) == nil && line["msg"] == "request" && line["request_id"] == id {
				return true
			}
		}
		return false
	})
	return line
}

func TestTheLog(t *testing.T) {
	t.Parallel()
	const canary = "canary" // in everything that must not be logged
	redis := storetest.StartRedis(t, "--requirepass", canary+"-password")
	owner := harness.StartWith(t, harness.Options{
		Config: "tenants: {acme: {keys: [canary-key-0123456789]}}",
		Flags:  []string{"--log-format", "json", "--log-level", "debug", "--redis-url", "redis://:canary-password@" + redis.Addr},
	})
	other := owner.Replica(t)
	const key, thread = "canary-key-0123456789", "canary-thread"
	owner.As(t, key).Thread(thread).Put(harness.JSON{"env": harness.JSON{"CANARY": "canary"}, "labels": harness.JSON{"canary": "canary"}}).Want(http.StatusOK)
	s := other.As(t, key).Thread(thread)

	inOrder(t, s, "ARequestHasOneIDOnEveryReplica", func(t *testing.T, s *harness.Session) {
		digest := sha256.Sum256([]byte(thread))
		for offered, kept := range map[string]bool{"trace-1": true, "": false, `canary" level="ERROR`: false, strings.Repeat(canary, 30): false} {
			s.Header = http.Header{"X-Request-Id": {offered}}
			ids := s.Get(s.FilePath(canary)).Want(http.StatusNotFound).Header.Values("X-Request-Id")
			require.Len(t, ids, 1)
			assert.Equal(t, kept, ids[0] == offered)
			both := harness.JSON{"route": "GET /v1/sessions/{id}/files", "status": 404.0, "tenant": "acme", "thread": hex.EncodeToString(digest[:6])}
			first, second := requestLine(t, other, ids[0]), requestLine(t, owner, ids[0])
			assert.Subset(t, first, both)
			assert.Subset(t, second, both)
			assert.Equal(t, owner.URL(), first["forwarded_to"])
			assert.Subset(t, second, harness.JSON{"from_replica": true, "code": "file_not_found"})
		}
	})

	inOrder(t, s, "ACallerWhoHangsUpIsNoFailure", func(t *testing.T, s *harness.Session) {
		s.Header = http.Header{"X-Request-Id": {"impatient"}}
		call := s.BeginRun(sleepForever)
		during(t, s).AwaitStatus("busy")
		call.HangUp()
		for _, d := range []*harness.Daemon{other, owner} {
			assert.EqualValues(t, 499, requestLine(t, d, "impatient")["status"])
			assert.NotContains(t, d.Log(), "request failed")
		}
	})

	inOrder(t, s, "NothingOfAUsersIsInIt", func(t *testing.T, s *harness.Session) {
		s.Run("canary = 'canary'; print(canary); raise ValueError(canary)", keyed(canary))
		s.Command("echo canary; canary", harness.JSON{"env": harness.JSON{"A": canary}, "command_id": canary})
		s.Upload("canary.txt", canary)
		s.Post("/execute", `{"canary": canary`).Want(http.StatusBadRequest)
		s.Get("/canary?canary=canary").Want(http.StatusNotFound)
		other.As(t, "wrong-canary").Get("/v1/sessions").Want(http.StatusUnauthorized)
		other.As(t, "").Get("/api/kernels?token=" + key).Want(http.StatusOK)
		assert.Equal(t, "'canary'", openNotebook(t, s).eval("canary"))
		assert.Contains(t, string(mcpClient(s.Client).Do(http.MethodPost, "/mcp?thread="+thread, mcpCell(1, "canary")).Body), "'canary'")
		token := signInToken(owner.As(t, key))
		signIn(t, other, token).Want(http.StatusOK)

		// A failure's own words reach the caller, and not the log.
		s.OK("import os\ndef refuse(): raise OSError(canary)\nos.fork = refuse")
		assert.Contains(t, s.Post("/checkpoints", nil).Problem(http.StatusConflict, "checkpoint_failed"), canary)
		owner.AwaitLog(t, "could not take a checkpoint")
		redis.Stop()
		s.BeginRun(canary, keyed("another canary")).Wait().Problem(http.StatusServiceUnavailable, "store_unavailable")
		redis.Start()
		awaitReadiness(owner.Client(t), http.StatusOK) // after many refusals, a client dials only once a second
		awaitReadiness(other.Client(t), http.StatusOK)
		owner.As(t, key).Thread(thread).Delete()

		for _, d := range []*harness.Daemon{other, owner} {
			d.Stop(t)
			for line := range strings.Lines(d.Log()) {
				assert.True(t, json.Valid([]byte(line)), line)
				for _, secret := range []string{canary, d.Key, token[len(token)-16:]} {
					assert.NotContains(t, strings.ToLower(line), strings.ToLower(secret))
				}
			}
		}
	})
}
