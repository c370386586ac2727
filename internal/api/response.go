package api

import (
	"bufio"
	"cmp"
	"io"
	"net"
	"net/http"
	"strconv"
	"time"
)

// response notes what is sent to a caller, and can do all that the writer inside it can.
type response struct {
	http.ResponseWriter
	call    *call
	status  int // 0 until it has begun
	written int64
}

// stamp sets the headers that every response has.
func (w *response) stamp() {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set(RequestIDHeader, w.call.id)
}

func (w *response) WriteHeader(status int) {
	if w.status == 0 && status >= http.StatusOK {
		w.status = status
		w.stamp() // a forwarded response has them twice, or after a 100 Continue perhaps not at all
		if status == http.StatusTooManyRequests {
			w.setRetryAfter()
		}
	}
	w.ResponseWriter.WriteHeader(status)
}

// setRetryAfter gives a limit's own wait, however the interface words its errors.
func (w *response) setRetryAfter() {
	var wait time.Duration
	w.call.note(func() { wait = w.call.retryAfter })
	if wait > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int(wait.Seconds())))
	}
}

func (w *response) Write(p []byte) (int, error) {
	w.status = cmp.Or(w.status, http.StatusOK)
	n, err := w.ResponseWriter.Write(p)
	w.written += int64(n)
	return n, err
}

func (w *response) ReadFrom(source io.Reader) (int64, error) {
	w.status = cmp.Or(w.status, http.StatusOK)
	n, err := io.Copy(w.ResponseWriter, source)
	w.written += n
	return n, err
}

func (w *response) FlushError() error {
	w.status = cmp.Or(w.status, http.StatusOK)
	return http.NewResponseController(w.ResponseWriter).Flush()
}

func (w *response) Flush() { _ = w.FlushError() }

func (w *response) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err == nil {
		w.status = http.StatusSwitchingProtocols
	}
	return conn, buffered, err
}

// Unwrap lets [http.ResponseController] set deadlines.
func (w *response) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// hungUp reports whether the caller left with no answer. The error that this causes is not the daemon's.
func (w *response) hungUp(r *http.Request) bool {
	return r.Context().Err() != nil && (w.status == 0 || w.status >= http.StatusBadRequest)
}
