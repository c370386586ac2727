package session

import (
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/container"
	"github.com/kernelboxd/kernelboxd/internal/store"
)

func TestNoJobOvertakesACellThatWasLeftRunning(t *testing.T) {
	m := &Manager{ctx: t.Context(), config: Config{Log: slog.New(slog.DiscardHandler)}}
	s := m.newSession(store.Key{})
	s.record = store.Record{Sandbox: &store.Sandbox{}, Running: &store.Running{IdempotencyKey: "left"}}
	first, second := s.newJob(nil), s.newJob(nil)
	s.queue.waiting = []*job{first, second}
	m.jobs.Add(2)

	try := s.nextLocked(&job{left: container.ErrUnavailable})
	require.Equal(t, "left", try.key)
	require.Len(t, s.queue.waiting, 2)

	try.left = container.ErrUnavailable
	try = s.nextLocked(try)
	require.Equal(t, "left", try.key)
	require.ErrorIs(t, first.err, container.ErrUnavailable, "the queue does not wait for ever")

	s.record.Running = nil
	require.Same(t, second, s.nextLocked(try))
}
