package harness

import (
	"bufio"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Stream is a response of server-sent events.
type Stream struct {
	t     testing.TB
	body  io.Closer
	lines *bufio.Reader
}

// Stream asks for events, and returns when their response has begun.
func (c Client) Stream(method, path string, body any) *Stream {
	c.T.Helper()
	c.Accept = "text/event-stream"
	response, err := HTTP.Do(c.NewRequest(method, path, body)) //nolint:bodyclose // HangUp closes it
	require.NoError(c.T, err)
	stream := &Stream{t: c.T, body: response.Body, lines: bufio.NewReader(response.Body)}
	c.T.Cleanup(stream.HangUp)
	require.Equal(c.T, http.StatusOK, response.StatusCode)
	require.Contains(c.T, response.Header.Get("Content-Type"), c.Accept)
	return stream
}

// HangUp closes the connection.
func (s *Stream) HangUp() { _ = s.body.Close() }

// Next returns the next event's name and data.
func (s *Stream) Next() (name string, data []byte) {
	s.t.Helper()
	for {
		line, err := s.lines.ReadString('\n')
		require.NoError(s.t, err)
		switch field, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ": "); {
		case field == "event":
			name = value
		case field == "data":
			data = append(data, value...)
		case line == "\n" && data != nil:
			return name, data
		}
	}
}

// Expect requires that the next event has this name, and decodes its data.
func (s *Stream) Expect(name string, into any) {
	s.t.Helper()
	got, data := s.Next()
	require.Equal(s.t, name, got, "%.2000s", data)
	require.NoError(s.t, json.Unmarshal(data, into))
}

// ExpectText requires that the next events have this name, and together this text.
func (s *Stream) ExpectText(name, want string) {
	s.t.Helper()
	text := ""
	for len(text) < len(want) {
		var event struct{ Text string }
		s.Expect(name, &event)
		text += event.Text
	}
	require.Equal(s.t, want, text)
}
