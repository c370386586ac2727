package mcp

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func roundTrip(ctx context.Context, t *testing.T, handler http.HandlerFunc) (*http.Response, error) {
	t.Helper()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://kernelboxd/", nil)
	require.NoError(t, err)
	return inProcess{handler, slog.New(slog.DiscardHandler)}.RoundTrip(request)
}

func TestAnAbortedResponseIsNotTakenForAWholeOne(t *testing.T) {
	response, err := roundTrip(t.Context(), t, func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusContinue)
		_, _ = io.WriteString(w, "half")
		panic(http.ErrAbortHandler)
	})
	require.NoError(t, err)
	assert.Equal(t, http.StatusOK, response.StatusCode)
	body, err := io.ReadAll(response.Body)
	assert.Equal(t, "half", string(body))
	assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
}

func TestClosingTheBodyFreesTheHandler(t *testing.T) {
	written := make(chan error)
	response, err := roundTrip(t.Context(), t, func(w http.ResponseWriter, _ *http.Request) {
		_, err := io.WriteString(w, "never read")
		written <- err
	})
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	assert.Error(t, <-written)
}

func TestACancelledRequestIsNotASuccess(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	_, err := roundTrip(ctx, t, func(_ http.ResponseWriter, r *http.Request) {
		cancel()
		<-r.Context().Done()
	})
	assert.ErrorIs(t, err, context.Canceled)
}
