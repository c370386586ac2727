// Package client calls the daemon's HTTP API for the command line.
package client

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/kernelboxd/kernelboxd/internal/certs"
)

const (
	dialTimeout = 10 * time.Second
	// callTimeout bounds the calls that run no code and move no file.
	callTimeout   = 5 * time.Minute
	maxReplyBytes = 1 << 30
)

// Options configure a Client.
type Options struct {
	URL string
	Key string
	// Authorities are PEM certificates to trust beside the system's.
	Authorities []byte
	// RetryFor is how long to keep trying a daemon that is busy or has gone
	// away. One that was never reached is not waited for.
	RetryFor time.Duration
	// OnRetry, if set, is told why each wait begins.
	OnRetry func(cause error)
}

// Client calls one daemon.
type Client struct {
	opts Options
	http *http.Client
}

// New checks the options. It makes no connection.
func New(opts Options) (*Client, error) {
	u, err := url.Parse(opts.URL)
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Hostname() == "" || u.User != nil || u.RawQuery != "" || u.Fragment != "" {
		return nil, errors.New("the daemon's URL must look like http://HOST:PORT")
	}
	if strings.ContainsFunc(opts.Key, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return nil, errors.New("the API key must be printable ASCII, with no spaces")
	}
	opts.URL = strings.TrimRight(u.String(), "/")
	tlsConfig := &tls.Config{MinVersion: tls.VersionTLS12}
	if u.Scheme == "https" && opts.Authorities != nil {
		tlsConfig.RootCAs = certs.Roots(opts.Authorities)
	}
	return &Client{opts: opts, http: &http.Client{
		Transport: &http.Transport{
			Proxy:                 http.ProxyFromEnvironment,
			DialContext:           (&net.Dialer{Timeout: dialTimeout}).DialContext,
			TLSClientConfig:       tlsConfig,
			TLSHandshakeTimeout:   dialTimeout,
			ExpectContinueTimeout: dialTimeout,
			DisableCompression:    true,
		},
		// The API never redirects, and following would turn a POST into a GET.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
}

// Close drops idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// sessionPath refuses the ids that would name another route. The daemon checks the rest.
func sessionPath(thread string) (string, error) {
	if thread == "" || thread == "." || thread == ".." || !utf8.ValidString(thread) {
		return "", fmt.Errorf(`%q is not a thread id: one is UTF-8 text, and not empty, "." or ".."`, thread)
	}
	return "/v1/sessions/" + url.PathEscape(thread), nil
}

func (c *Client) newRequest(ctx context.Context, method, path string, body io.Reader) (*http.Request, error) {
	req, err := http.NewRequestWithContext(ctx, method, c.opts.URL+path, body)
	if err != nil {
		return nil, err
	}
	if c.opts.Key != "" {
		req.Header.Set("Authorization", "Bearer "+c.opts.Key)
	}
	return req, nil
}

// send makes one attempt, and returns a response only if it is a success.
func (c *Client) send(req *http.Request) (*http.Response, error) {
	resp, err := c.http.Do(req)
	if err != nil {
		return nil, c.connectionError(req.Context(), err)
	}
	if resp.StatusCode/100 != 2 {
		defer resp.Body.Close()
		return nil, readProblem(resp)
	}
	return resp, nil
}

// sendJSON makes one attempt. Either of in and out may be nil.
func (c *Client) sendJSON(ctx context.Context, method, path string, in, out any) error {
	var body bytes.Buffer
	if in != nil {
		encoder := json.NewEncoder(&body)
		encoder.SetEscapeHTML(false)
		if err := encoder.Encode(in); err != nil {
			return err
		}
	}
	req, err := c.newRequest(ctx, method, path, &body)
	if err != nil {
		return err
	}
	req.Header.Set("Accept", "application/json")
	if in != nil {
		req.Header.Set("Content-Type", "application/json")
	}
	resp, err := c.send(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(io.LimitReader(resp.Body, maxReplyBytes))
	if err != nil {
		return c.connectionError(ctx, err)
	}
	if out != nil && json.Unmarshal(data, out) != nil {
		return c.strangerError()
	}
	return nil
}

// call retries a request that is safe to repeat.
func (c *Client) call(ctx context.Context, method, path string, out any) error {
	return c.retry(ctx, isTemporary, func() error { return c.callOnce(ctx, method, path, out) })
}

func (c *Client) callOnce(ctx context.Context, method, path string, out any) error {
	ctx, cancel := context.WithTimeoutCause(ctx, callTimeout, fmt.Errorf("the daemon at %s did not answer in %v", c.opts.URL, callTimeout))
	defer cancel()
	return c.sendJSON(ctx, method, path, nil, out)
}
