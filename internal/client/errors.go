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
	"strconv"
	"time"
)

const maxProblemBytes = 64 << 10

// ProblemError is the daemon's refusal of a request.
type ProblemError struct {
	Status     int           `json:"-"`
	Code       string        `json:"code"` // empty if something other than the daemon answered
	Detail     string        `json:"detail"`
	RetryAfter time.Duration `json:"-"`
}

func (e *ProblemError) Error() string { return e.Detail }

// HasCode reports whether err is a refusal with the given code.
func HasCode(err error, code string) bool {
	problem, ok := errors.AsType[*ProblemError](err)
	return ok && problem.Code == code
}

// UnreachableError means that no connection was made, so nothing was sent.
type UnreachableError struct {
	URL string
	Err error
}

func (e *UnreachableError) Error() string {
	return fmt.Sprintf("no daemon answers at %s (%v)", e.URL, e.Err)
}
func (e *UnreachableError) Unwrap() error { return e.Err }

// errConnectionLost means that the daemon may or may not have acted.
var errConnectionLost = errors.New("lost the connection to the daemon")

func readProblem(resp *http.Response) *ProblemError {
	problem := &ProblemError{Status: resp.StatusCode}
	body, _ := io.ReadAll(io.LimitReader(resp.Body, maxProblemBytes)) // what is cut short is no document
	if bytes.Contains(body, []byte("HTTP request to an HTTPS server")) && !json.Valid(body) {
		problem.Detail = fmt.Sprintf("%s serves TLS, so its URL must start with https://", resp.Request.URL.Host)
	} else if json.Unmarshal(body, problem) != nil || problem.Detail == "" {
		problem.Detail = fmt.Sprintf("%s answered %s", resp.Request.URL.Host, resp.Status)
	}
	if seconds, err := strconv.ParseUint(resp.Header.Get("Retry-After"), 10, 16); err == nil {
		problem.RetryAfter = time.Duration(seconds) * time.Second
	}
	return problem
}

func (c *Client) connectionError(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if wrapper, ok := errors.AsType[*url.Error](err); ok {
		err = wrapper.Err
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && (op.Op == "dial" || op.Op == "proxyconnect") {
		return &UnreachableError{c.opts.URL, op.Err}
	}
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted || errors.Is(err, http.ErrSchemeMismatch) {
		return fmt.Errorf("connect to %s: %w", c.opts.URL, err)
	}
	return fmt.Errorf("%w (%w)", errConnectionLost, err)
}

func (c *Client) strangerError() error {
	return fmt.Errorf("the server at %s does not answer as kernelboxd does", c.opts.URL)
}
