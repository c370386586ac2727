package jupyter

import (
	"bytes"
	"testing"

	"github.com/gorilla/websocket"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/internal/session"
	"github.com/kernelboxd/kernelboxd/jupyterproto"
)

var framings = []framing{jsonFraming{}, v1Framing{}}

// FuzzFraming checks that whatever one framing accepts comes back whole from both.
func FuzzFraming(f *testing.F) {
	for _, buffers := range [][][]byte{nil, {{0xff, 0}, {}, {1}}} {
		msg := makeUp(nil, nil, "execute_request", content{"code": "é"})
		msg.Buffers = buffers
		for _, framing := range framings {
			kind, pieces := framing.encode(jupyterproto.Shell, msg)
			r, err := framing.decode(kind, bytes.Join(pieces, nil))
			require.NoError(f, err)
			require.Len(f, r.Buffers, len(buffers))
			f.Add(kind == websocket.BinaryMessage, bytes.Join(pieces, nil))
		}
	}
	f.Fuzz(func(t *testing.T, binary bool, data []byte) {
		for _, from := range framings {
			sent, err := from.decode(map[bool]int{true: websocket.BinaryMessage, false: websocket.TextMessage}[binary], data)
			if err != nil {
				continue
			}
			for _, to := range framings {
				kind, pieces := to.encode(sent.channel, sent.Message)
				got, err := to.decode(kind, bytes.Join(pieces, nil))
				require.NoError(t, err)
				require.Equal(t, sent.ID, got.ID)
				require.Equal(t, bytes.TrimSpace(sent.Content), bytes.TrimSpace(got.Content))
				require.Equal(t, bytes.Join(sent.Buffers, []byte{'|'}), bytes.Join(got.Buffers, []byte{'|'}))
			}
		}
	})
}

func FuzzThreadSpec(f *testing.F) {
	for _, seed := range []string{"sales-1", "Sales/Q3 é", "_2f", "%2F", "thread-a", "\x00"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		thread, err := session.ParseThreadID(text)
		if err != nil {
			return
		}
		name := threadSpec(thread).Name
		require.Regexp(t, `^[a-z0-9_-]+$`, name)
		back, ok := threadOfSpec(name)
		require.True(t, ok)
		require.Equal(t, thread, back)
	})
}
