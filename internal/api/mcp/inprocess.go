package mcp

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"runtime/debug"
	"strconv"
)

// inProcess is a transport that hands requests to a handler, and streams its responses.
type inProcess struct {
	handler http.Handler
	log     *slog.Logger
}

func (t inProcess) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx, hangUp := context.WithCancel(request.Context())
	inbound := request.Clone(ctx)
	inbound.RequestURI = request.URL.RequestURI()
	if inbound.Body == nil {
		inbound.Body = http.NoBody
	}
	reader, writer := io.Pipe()
	w := &pipedResponse{header: http.Header{}, body: writer, begun: make(chan struct{})}
	// A caller that has gone would otherwise leave the handler stuck in a write.
	context.AfterFunc(ctx, func() { writer.CloseWithError(context.Cause(ctx)) })
	go func() {
		defer hangUp()
		writer.CloseWithError(t.serve(w, inbound))
	}()

	select {
	case <-w.begun:
	case <-ctx.Done():
	}
	select {
	case <-w.begun:
		w.response.Request, w.response.Body = request, responseBody{reader, hangUp}
		return &w.response, nil
	default:
		return nil, context.Cause(ctx)
	}
}

// serve recovers as net/http does, since a handler aborts a response by panicking.
func (t inProcess) serve(w *pipedResponse, r *http.Request) (err error) {
	defer r.Body.Close()
	defer func() {
		if cause := recover(); cause != nil {
			err = io.ErrUnexpectedEOF
			if cause != http.ErrAbortHandler { //nolint:errorlint // a panic's value, which is never wrapped
				t.log.Error("a handler panicked", "cause", cause, "stack", string(debug.Stack()))
			}
			w.WriteHeader(http.StatusInternalServerError)
		}
	}()
	t.handler.ServeHTTP(w, r)
	if err = r.Context().Err(); err == nil {
		w.WriteHeader(http.StatusOK)
	}
	return err
}

type pipedResponse struct {
	header   http.Header
	body     io.Writer
	response http.Response // the caller's, once begun is closed
	begun    chan struct{}
	sent     bool
}

func (p *pipedResponse) Header() http.Header { return p.header }

func (p *pipedResponse) WriteHeader(status int) {
	if p.sent || status < http.StatusOK {
		return
	}
	length, err := strconv.ParseInt(p.header.Get("Content-Length"), 10, 64)
	if err != nil {
		length = -1
	}
	p.response = http.Response{
		StatusCode: status, Status: fmt.Sprint(status, " ", http.StatusText(status)),
		Header: maps.Clone(p.header), ContentLength: length,
	}
	p.sent = true
	close(p.begun)
}

func (p *pipedResponse) Write(data []byte) (int, error) {
	p.WriteHeader(http.StatusOK)
	return p.body.Write(data)
}

type responseBody struct {
	io.Reader
	hangUp context.CancelFunc
}

func (b responseBody) Close() error {
	b.hangUp()
	return nil
}
