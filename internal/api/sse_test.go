package api

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/internal/metrics"
	"github.com/kernelboxd/kernelboxd/internal/session"
)

// stalledReader takes no byte until it is released.
type stalledReader struct {
	*httptest.ResponseRecorder
	reached func()
	release chan struct{}
}

func (r stalledReader) Write(p []byte) (int, error) {
	r.reached()
	<-r.release
	return r.ResponseRecorder.Write(p)
}

func TestAReaderThatFallsBehindIsToldAndStillGetsTheReply(t *testing.T) {
	stalled := make(chan struct{})
	reader := stalledReader{httptest.NewRecorder(), sync.OnceFunc(func() { close(stalled) }), make(chan struct{})}
	progress := NewProgress(reader)
	progress.Offer("stdout", "first")
	<-stalled
	for range 3 {
		progress.Offer("stdout", strings.Repeat("x", maxBacklog/2))
	}
	progress.Offer("stdout", "after the gap")
	close(reader.release)
	require.NoError(t, new(Server).EndProgress(httptest.NewRequest(http.MethodPost, "/", nil), progress, "done", nil))

	var names []string
	for line := range strings.Lines(reader.Body.String()) {
		if name, found := strings.CutPrefix(line, "event: "); found {
			names = append(names, strings.TrimSpace(name))
		}
	}
	assert.Equal(t, []string{"stdout", "stdout", "omitted", "reply"}, names)
}

func TestAFailureHasItsOwnStatusUntilTheStreamBegins(t *testing.T) {
	request := httptest.NewRequest(http.MethodPost, "/", nil)
	unbegun := httptest.NewRecorder()
	assert.ErrorIs(t, new(Server).EndProgress(request, NewProgress(unbegun), nil, session.ErrQueueFull), session.ErrQueueFull)
	assert.Empty(t, unbegun.Body.String())

	begun := httptest.NewRecorder()
	progress := NewProgress(begun)
	progress.Offer("stdout", "a\n\nevent: reply")
	server := &Server{Config: Config{Metrics: metrics.New("test")}}
	require.NoError(t, server.EndProgress(request, progress, nil, session.ErrQueueFull))
	assert.Regexp(t, `^event: stdout\ndata: "a\\n\\nevent: reply"\n\nevent: error\ndata: .*"code":"queue_full".*\n\n$`, begun.Body.String())
}
