package egress

import (
	"bufio"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
)

const maxInterimResponses = 8

var hopByHop = []string{"Connection", "Keep-Alive", "Te", "Trailer", "Transfer-Encoding", "Upgrade"}

// forward relays one plain HTTP exchange over a connection of its own, and
// reports whether the client has begun another.
func (c *client) forward(req *http.Request, t target, origin *peer, proxied bool) bool {
	c.watchdog.idleAfter(c.proxy.idle)
	out := outbound(req, t)
	write := out.Write
	if proxied {
		c.proxy.authorize(out.Header)
		write = out.WriteProxy
	}
	// The answer may come before the request has all been sent.
	sent, more := make(chan struct{}), make(chan bool, 1)
	c.wg.Go(func() {
		_ = write(origin) // a failure shows in the answer, or in the next line
		_, err := io.Copy(io.Discard, req.Body)
		close(sent)
		if err == nil {
			_, err = c.conn.Peek(1) // also notices a client that gives up waiting
		}
		if err != nil {
			c.hangUp()
		}
		more <- err == nil
	})

	keepAlive := c.relayResponse(req, t, origin, proxied)
	origin.abort()
	<-sent
	return keepAlive && <-more
}

// outbound builds the request anew, so that the origin sees only what was checked.
func outbound(req *http.Request, t target) *http.Request {
	host := strings.TrimSuffix(t.address(), ":80")
	out := &http.Request{
		Method: req.Method,
		URL: &url.URL{
			Scheme: "http", Host: host,
			Path: req.URL.Path, RawPath: req.URL.RawPath, RawQuery: req.URL.RawQuery, ForceQuery: req.URL.ForceQuery,
		},
		Header:           endToEnd(req.Header),
		ContentLength:    req.ContentLength,
		TransferEncoding: req.TransferEncoding,
		Close:            true,
	}
	if req.ContentLength != 0 {
		out.Body = io.NopCloser(req.Body)
	}
	if out.UserAgent() == "" {
		out.Header.Set("User-Agent", "") // or Go adds its own
	}
	return out
}

func endToEnd(header http.Header) http.Header {
	kept := header.Clone()
	for _, value := range header["Connection"] {
		for name := range strings.SplitSeq(value, ",") {
			kept.Del(strings.TrimSpace(name))
		}
	}
	for _, name := range hopByHop {
		kept.Del(name)
	}
	for name := range kept {
		if strings.HasPrefix(name, "Proxy-") {
			delete(kept, name)
		}
	}
	return kept
}

// relayResponse reports whether the client's connection can carry another request.
func (c *client) relayResponse(req *http.Request, t target, origin *peer, proxied bool) bool {
	resp, err := c.finalResponse(req, origin) //nolint:bodyclose // That would read all of it; the connection is closed instead.
	if err == nil && proxied && resp.StatusCode == http.StatusProxyAuthRequired {
		err = upstreamError(resp.StatusCode)
	}
	if err != nil {
		c.reject(unreachable(t, err))
		return false
	}
	buffer := bufio.NewWriter(c.conn)
	out := &http.Response{
		Status: resp.Status, StatusCode: resp.StatusCode, ProtoMajor: 1, ProtoMinor: 1,
		Request:       req,
		Header:        endToEnd(resp.Header),
		Body:          io.NopCloser(flushBeforeRead{resp.Body, buffer}),
		ContentLength: resp.ContentLength,
		// After Expect, there is no telling whether a body or a request comes next.
		Close: req.Close || !req.ProtoAtLeast(1, 1) || req.Header.Get("Expect") != "",
	}
	if resp.ContentLength < 0 && req.ProtoAtLeast(1, 1) {
		out.TransferEncoding = []string{"chunked"}
	}
	// The buffer's ReadFrom is hidden, since it cannot bear a flush during a read.
	return out.Write(struct{ io.Writer }{buffer}) == nil && buffer.Flush() == nil && !out.Close
}

func (c *client) finalResponse(req *http.Request, origin *peer) (*http.Response, error) {
	for range maxInterimResponses {
		resp, err := readResponse(origin, req)
		if err != nil || resp.StatusCode >= http.StatusOK {
			return resp, err
		}
		if resp.StatusCode == http.StatusContinue && req.ProtoAtLeast(1, 1) {
			if _, err := io.WriteString(c.conn, "HTTP/1.1 100 Continue\r\n\r\n"); err != nil {
				return nil, err
			}
		}
	}
	return nil, errors.New("too many interim responses")
}

// flushBeforeRead passes on what has come before it waits for more, so that a
// stream of events is not held up.
type flushBeforeRead struct {
	from io.Reader
	to   *bufio.Writer
}

func (r flushBeforeRead) Read(p []byte) (int, error) {
	if err := r.to.Flush(); err != nil {
		return 0, err
	}
	return r.from.Read(p)
}
