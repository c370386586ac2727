package rest

import (
	"fmt"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/internal/api"
	"github.com/kernelboxd/kernelboxd/jupyterproto"
)

func TestASlowWatcherHoldsUpNothingAndIsToldWhatItMissed(t *testing.T) {
	for name, size := range map[string]int{"TooManyMessages": 1, "TooManyBytes": maxUnsentBytes / 3} {
		t.Run(name, func(t *testing.T) {
			feed := &outputFeed{messages: make(chan *jupyterproto.Message, 3)}
			msg := &jupyterproto.Message{Type: "stream", Content: fmt.Appendf(nil, `{"name":"stdout","text":"%s"}`, strings.Repeat("x", size))}
			for range 10 {
				feed.offer(jupyterproto.IOPub, msg)
			}
			assert.LessOrEqual(t, len(feed.messages)*len(msg.Content), maxUnsentBytes)

			response := httptest.NewRecorder()
			stream, kept := api.NewEventWriter(response), len(feed.messages)
			for range kept {
				require.NoError(t, feed.send(stream, <-feed.messages))
			}
			body := response.Body.String()
			assert.Equal(t, kept, strings.Count(body, "event: stdout\n"))
			assert.Equal(t, 1, strings.Count(body, fmt.Sprintf("event: omitted\ndata: {\"bytes\":%d}", (10-kept)*len(msg.Content))))
			assert.Zero(t, feed.unsent.Load())
		})
	}
}
