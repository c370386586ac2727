package harness

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/internal/certs"
	"github.com/kernelboxd/kernelboxd/internal/certs/certstest"
)

// JSON is an object in a request.
type JSON = map[string]any

// Authority issues the certificates that [TLS] and [HTTP] trust.
var Authority = certstest.NewAuthority()

// TLS is for connections to a daemon.
var TLS = &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: certs.Roots(Authority.PEM)}

// HTTP uses no proxy, follows no redirect, and gives up after [Patience].
var HTTP = &http.Client{
	Transport:     &http.Transport{MaxIdleConnsPerHost: 32, TLSClientConfig: TLS},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	Timeout:       Patience,
}

// Client calls a daemon with one key, for one test.
type Client struct {
	T      testing.TB
	Daemon *Daemon
	Key    string // none is sent if it is empty
	Accept string
	Header http.Header // further ones
}

// Client returns a client with the operator's key.
func (d *Daemon) Client(t testing.TB) Client { return d.As(t, d.Key) }

// As returns a client with another key.
func (d *Daemon) As(t testing.TB, key string) Client { return Client{T: t, Daemon: d, Key: key} }

// NewRequest sends a string, bytes or a reader as they are, and any other body as JSON.
func (c Client) NewRequest(method, path string, body any) *http.Request {
	c.T.Helper()
	var content io.Reader
	switch body := body.(type) {
	case nil:
	case io.Reader:
		content = body
	case string:
		content = strings.NewReader(body)
	case []byte:
		content = bytes.NewReader(body)
	default:
		data, err := json.Marshal(body)
		require.NoError(c.T, err)
		content = bytes.NewReader(data)
	}
	request, err := http.NewRequestWithContext(c.T.Context(), method, c.Daemon.URL()+path, content)
	require.NoError(c.T, err)
	maps.Copy(request.Header, c.Header)
	if c.Key != "" {
		request.Header.Set("Authorization", "Bearer "+c.Key)
	}
	if c.Accept != "" {
		request.Header.Set("Accept", c.Accept)
	}
	return request
}

// Do makes a call and reads all of its response.
func (c Client) Do(method, path string, body any) *Response {
	c.T.Helper()
	return c.Begin(method, path, body).Wait()
}

// Get makes a GET request.
func (c Client) Get(path string) *Response {
	c.T.Helper()
	return c.Do(http.MethodGet, path, nil)
}

// Call is a request in flight.
type Call struct {
	HangUp context.CancelFunc

	t        testing.TB
	done     chan struct{}
	response *Response
	err      error
}

// Begin makes a call in the background.
func (c Client) Begin(method, path string, body any) *Call {
	c.T.Helper()
	request := c.NewRequest(method, path, body)
	ctx, hangUp := context.WithCancel(request.Context())
	call := &Call{HangUp: hangUp, t: c.T, done: make(chan struct{})}
	go func() {
		defer close(call.done)
		defer hangUp()
		response, err := HTTP.Do(request.WithContext(ctx))
		if call.err = err; err != nil {
			return
		}
		defer response.Body.Close()
		call.response = &Response{t: c.T, Status: response.StatusCode, Header: response.Header}
		call.response.Body, call.err = io.ReadAll(response.Body)
	}()
	return call
}

// Done reports whether the call has ended.
func (c *Call) Done() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

// Err waits for the call, and returns why it got no whole response.
func (c *Call) Err() error {
	<-c.done
	return c.err
}

// Wait returns the call's response.
func (c *Call) Wait() *Response {
	c.t.Helper()
	require.NoError(c.t, c.Err())
	return c.response
}

// Response is all that the daemon answered.
type Response struct {
	Status int
	Header http.Header
	Body   []byte

	t testing.TB
}

// Want requires the status.
func (r *Response) Want(status int) *Response {
	r.t.Helper()
	require.Equal(r.t, status, r.Status, "%.2000s", r.Body)
	return r
}

// Decode requires a 200 and returns its JSON.
func Decode[T any](r *Response) (value T) {
	r.t.Helper()
	require.NoError(r.t, json.Unmarshal(r.Want(http.StatusOK).Body, &value), "%.2000s", r.Body)
	return value
}

// Reply requires a cell's reply.
func (r *Response) Reply() Reply {
	r.t.Helper()
	return Decode[Reply](r)
}

// Problem requires a problem document with this status and code, and returns its detail.
func (r *Response) Problem(status int, code string) string {
	r.t.Helper()
	var problem struct {
		Status       int
		Code, Detail string
	}
	require.Equal(r.t, "application/problem+json", r.Want(status).Header.Get("Content-Type"))
	require.NoError(r.t, json.Unmarshal(r.Body, &problem))
	require.Equal(r.t, code, problem.Code, problem.Detail)
	require.Equal(r.t, status, problem.Status)
	require.NotEmpty(r.t, problem.Detail)
	if status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable {
		require.NotEmpty(r.t, r.Header.Get("Retry-After"))
	}
	return problem.Detail
}
