package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func serve(t *testing.T, handler http.HandlerFunc) (*Client, *httptest.Server) {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	c, err := New(Options{URL: server.URL + "/", Key: "k", RetryFor: time.Minute})
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return c, server
}

func refuse(w http.ResponseWriter, status int, code string) {
	w.WriteHeader(status)
	fmt.Fprintf(w, `{"code":%q,"detail":"because of %s"}`, code, code)
}

func keyOf(t *testing.T, r *http.Request) string {
	var cell Cell
	assert.NoError(t, json.NewDecoder(r.Body).Decode(&cell))
	_, _ = io.Copy(io.Discard, r.Body)
	return cell.IdempotencyKey
}

func TestExecuteRetriesWithOneKey(t *testing.T) {
	var (
		mu   sync.Mutex
		keys []string
	)
	c, _ := serve(t, func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		switch keys = append(keys, keyOf(t, r)); len(keys) {
		case 1:
			refuse(w, 429, "queue_full")
		case 2:
			refuse(w, 503, "draining")
		case 3:
			w.Header().Set("Content-Length", "99")
			fmt.Fprint(w, `{"status"`)
		default:
			fmt.Fprint(w, `{"status":"ok","text":"42","new":1}`)
		}
	})
	var waits []string
	c.opts.OnRetry = func(cause error) { waits = append(waits, cause.Error()) }

	reply, err := c.Execute(t.Context(), "t", Cell{Code: "6*7"})
	require.NoError(t, err)
	assert.Equal(t, "42", reply.Text)
	assert.Contains(t, string(reply.Raw), `"new":1`)
	assert.Equal(t, []string{"because of queue_full", "because of draining", "lost the connection to the daemon (unexpected EOF)"}, waits)
	assert.NotEmpty(t, keys[0])
	assert.Len(t, slices.Compact(keys), 1)
}

func TestExecuteGivesTheKeyWhenTheDaemonStaysAway(t *testing.T) {
	c, server := serve(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	c.opts.RetryFor = 300 * time.Millisecond
	c.opts.OnRetry = func(error) { server.Close() }
	_, err := c.Execute(t.Context(), "t", Cell{IdempotencyKey: "mine"})
	assert.ErrorContains(t, err, "may have run, under the idempotency key mine: gave up after 300ms: no daemon answers")
}

func TestRetrySchedule(t *testing.T) {
	down := &UnreachableError{Err: io.EOF}
	busy := &ProblemError{Status: 503, RetryAfter: 12 * time.Second}
	for name, tc := range map[string]struct {
		errs     []error // the last repeats
		lasting  time.Duration
		attempts int
		took     time.Duration
	}{
		"a daemon never reached":       {errs: []error{down}, attempts: 1},
		"a refusal":                    {errs: []error{&ProblemError{Status: 409}}, attempts: 1},
		"Retry-After, to a deadline":   {errs: []error{busy}, attempts: 4, took: 30 * time.Second},
		"a daemon that restarts":       {errs: []error{errConnectionLost, down, nil}, attempts: 3, took: 300 * time.Millisecond},
		"a proxy that cuts long waits": {errs: []error{errConnectionLost, &ProblemError{Status: 504}, nil}, lasting: time.Minute, attempts: 3, took: 3*time.Minute + 300*time.Millisecond},
	} {
		synctest.Test(t, func(t *testing.T) {
			c := &Client{opts: Options{RetryFor: 30 * time.Second}}
			began, attempts := time.Now(), 0
			err := c.retry(t.Context(), isTemporary, func() error {
				time.Sleep(tc.lasting)
				attempts++
				return tc.errs[min(attempts, len(tc.errs))-1]
			})
			assert.ErrorIs(t, err, tc.errs[len(tc.errs)-1], name)
			assert.Equal(t, tc.attempts, attempts, name)
			assert.Equal(t, tc.took, time.Since(began), name)
		})
	}
}

func TestCancelInterruptsByKeyAndKeepsTheReply(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	var interrupts atomic.Int32
	stopped := make(chan struct{})
	c, _ := serve(t, func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "mine", keyOf(t, r))
		switch {
		case strings.HasSuffix(r.URL.Path, "/execute"):
			cancel()
			select {
			case <-stopped:
				fmt.Fprint(w, `{"status":"interrupted","text":"so far"}`)
			case <-r.Context().Done():
			}
		case interrupts.Add(1) == 1: // it overtook the call
			refuse(w, 404, "session_not_found")
		default:
			close(stopped)
			fmt.Fprint(w, `{"interrupted":true}`)
		}
	})
	reply, err := c.Execute(ctx, "t", Cell{IdempotencyKey: "mine"})
	require.NoError(t, err)
	assert.Equal(t, "so far", reply.Text)
}

func TestCancelBetweenAttemptsStillInterrupts(t *testing.T) {
	for status, want := range map[int]string{200: "context canceled", 503: "may still be running"} {
		ctx, cancel := context.WithCancel(t.Context())
		var interrupted atomic.Bool
		c, _ := serve(t, func(w http.ResponseWriter, r *http.Request) {
			if strings.HasSuffix(r.URL.Path, "/execute") {
				panic(http.ErrAbortHandler)
			}
			interrupted.Store(true)
			refuse(w, status, "x")
		})
		c.opts.OnRetry = func(error) { cancel() }
		_, err := c.Execute(ctx, "t", Cell{})
		assert.ErrorContains(t, err, want)
		assert.True(t, interrupted.Load())
	}
}

func TestThreadIDsArriveUnchanged(t *testing.T) {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v1/sessions/{id}/execute", func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "Bearer k", r.Header.Get("Authorization"))
		assert.NoError(t, json.NewEncoder(w).Encode(Reply{Status: "ok", Text: r.PathValue("id")}))
	})
	c, _ := serve(t, mux.ServeHTTP)
	for _, id := range []string{"a/b c", "../x", "100%25", "?#&+", "用户:1", "a\nb"} {
		reply, err := c.Execute(t.Context(), id, Cell{})
		require.NoError(t, err, id)
		assert.Equal(t, id, reply.Text)
	}
	for _, id := range []string{"", ".", "..", "\xff"} {
		assert.ErrorContains(t, c.Delete(t.Context(), id), "is not a thread id")
	}
}

func TestAnotherServerIsNotMistakenForTheDaemon(t *testing.T) {
	for body, status := range map[string]int{"<html>": 200, "{}": 200, "not found": 404, "moved": 302} {
		c, server := serve(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Location", "/elsewhere")
			w.WriteHeader(status)
			fmt.Fprint(w, body)
		})
		_, err := c.Execute(t.Context(), "t", Cell{})
		assert.ErrorContains(t, err, server.Listener.Addr().String(), body)
	}
}

func TestRestartIsNotRepeatedAfterALostConnection(t *testing.T) {
	var calls atomic.Int32
	c, _ := serve(t, func(http.ResponseWriter, *http.Request) {
		calls.Add(1)
		panic(http.ErrAbortHandler)
	})
	assert.ErrorIs(t, c.Restart(t.Context(), "t"), errConnectionLost)
	assert.EqualValues(t, 1, calls.Load())
}

func TestSessionsStopsAtACursorThatDoesNotMove(t *testing.T) {
	c, _ := serve(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"sessions":[],"next_cursor":"c"}`) })
	_, err := c.Sessions(t.Context(), nil, "")
	assert.ErrorContains(t, err, "same page")
}

func TestUploadRetriesOnlyWhileNothingWasRead(t *testing.T) {
	var calls atomic.Int32
	c, _ := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if calls.Add(1) > 1 {
			body, _ := io.ReadAll(r.Body)
			assert.Equal(t, "data", string(body))
		}
		refuse(w, 503, "draining")
	})
	err := c.Upload(t.Context(), "t", "f", strings.NewReader("data"), UnknownSize)
	assert.True(t, HasCode(err, "draining"), err)
	assert.EqualValues(t, 2, calls.Load())
}

func TestUploadBlamesAFailingSource(t *testing.T) {
	c, _ := serve(t, func(_ http.ResponseWriter, r *http.Request) {
		_, err := io.ReadAll(r.Body)
		assert.Error(t, err)
	})
	bad := errors.New("bad sector")
	assert.Equal(t, bad, c.Upload(t.Context(), "t", "f", io.MultiReader(strings.NewReader("a"), iotest.ErrReader(bad)), UnknownSize))
}

func TestBadOptions(t *testing.T) {
	for _, opts := range []Options{{URL: "localhost:8080"}, {URL: "ftp://h"}, {URL: "http://u:hunter2@h"}, {URL: "http://h", Key: "hunter2\nX: y"}} {
		_, err := New(opts)
		require.Error(t, err)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}
