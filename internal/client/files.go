package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"sync"
)

// UnknownSize is the size of a stream whose end cannot be foreseen.
const UnknownSize = -1

func filePath(thread, path string) (string, error) {
	session, err := sessionPath(thread)
	return session + "/files?" + url.Values{"path": {path}}.Encode(), err
}

// Download opens a session's file. A transfer that is cut short fails a Read.
func (c *Client) Download(ctx context.Context, thread, path string) (content io.ReadCloser, size int64, err error) {
	route, err := filePath(thread, path)
	if err != nil {
		return nil, 0, err
	}
	err = c.retry(ctx, isTemporary, func() error {
		req, err := c.newRequest(ctx, http.MethodGet, route, nil)
		if err != nil {
			return err
		}
		resp, err := c.send(req) //nolint:bodyclose // the caller closes it
		if err == nil {
			content, size = download{resp.Body}, resp.ContentLength
		}
		return err
	})
	return content, size, err
}

type download struct{ io.ReadCloser }

func (d download) Read(p []byte) (int, error) {
	n, err := d.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = fmt.Errorf("the download was cut short: %w", err)
	}
	return n, err
}

// Upload replaces a session's file, and creates the session if need be. It
// tries again only while it has read nothing of content.
func (c *Client) Upload(ctx context.Context, thread, path string, content io.Reader, size int64) error {
	route, err := filePath(thread, path)
	if err != nil {
		return err
	}
	var touched bool
	return c.retry(ctx, func(err error) bool { return !touched && isTemporary(err) }, func() error {
		body := &loan{source: content}
		err := c.put(ctx, route, body, size)
		var readErr error
		if touched, readErr = body.recall(); err != nil && readErr != nil {
			return readErr
		}
		return err
	})
}

func (c *Client) put(ctx context.Context, route string, body io.Reader, size int64) error {
	req, err := c.newRequest(ctx, http.MethodPut, route, body)
	if err != nil {
		return err
	}
	req.ContentLength = size
	req.Header.Set("Content-Type", "application/octet-stream")
	req.Header.Set("Expect", "100-continue") // so that a refusal costs no bytes
	resp, err := c.send(req)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

// loan lends a reader to the HTTP transport, which may go on reading after the
// response has come.
type loan struct {
	source io.Reader

	mu       sync.Mutex // guards the rest; not held while reading
	touched  bool
	recalled bool
	err      error // the source's own failure
}

func (l *loan) Read(p []byte) (int, error) {
	l.mu.Lock()
	recalled := l.recalled
	l.touched = true
	l.mu.Unlock()
	if recalled {
		return 0, io.ErrClosedPipe
	}
	n, err := l.source.Read(p)
	if err != nil && err != io.EOF {
		l.mu.Lock()
		l.err = err
		l.mu.Unlock()
	}
	return n, err
}

// recall refuses further reads, and says how the earlier ones went.
func (l *loan) recall() (touched bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.recalled = true
	return l.touched, l.err
}
