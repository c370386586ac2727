package jupyterproto

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"testing"
	"testing/iotest"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

// FuzzFrameGuard checks that what passes the guard is unchanged, the same
// however it is read, and declares nothing beyond the bounds.
func FuzzFrameGuard(f *testing.F) {
	const maxBytes = 300
	f.Add(multipart(signed("{}")...))
	f.Add(longHeader(flagMore, 1<<63))
	f.Add(bytes.Repeat(frame(flagMore, make([]byte, 100)), 4))
	f.Fuzz(func(t *testing.T, wire []byte) {
		handshake := append(greeting(), ready("ROUTER")...)
		stream := slices.Concat(handshake, wire)
		passed, _ := io.ReadAll(newFrameGuard(bytes.NewReader(stream), maxBytes))
		slowly, _ := io.ReadAll(newFrameGuard(iotest.OneByteReader(bytes.NewReader(stream)), maxBytes))
		require.Equal(t, passed, slowly)
		require.True(t, bytes.HasPrefix(stream, passed))

		for r := bytes.NewReader(passed[len(handshake):]); ; {
			frames, err := readFrames(r)
			if err != nil {
				return
			}
			require.LessOrEqual(t, len(frames), maxFrames)
			require.LessOrEqual(t, len(bytes.Join(frames, nil)), maxBytes)
		}
	})
}

// FuzzPeer checks that no bytes after a greeting panic or leave the connection open.
func FuzzPeer(f *testing.F) {
	f.Add(append(ready("ROUTER"), multipart(signed("{}")...)...))
	f.Add(ready("TOASTER"))
	f.Fuzz(func(t *testing.T, wire []byte) {
		peer := scripted(greeting(), wire)
		c, err := Open(t.Context(), peer, Shell, Options{Key: testKey, MaxMessageBytes: 1 << 16})
		for err == nil || errors.Is(err, ErrBadMessage) {
			_, err = c.Receive()
		}
		require.Equal(t, 1, peer.closes)
	})
}

// FuzzDecode signs its input, as a cell that has read the key can.
func FuzzDecode(f *testing.F) {
	f.Add([]byte(goodHeader), []byte(`{"msg_id":"p"}`), []byte("null"), []byte("{\"text\":\"\xff\"}"))
	f.Add([]byte(`{"msg_id":1}`), []byte{}, []byte("[]"), []byte("{"))
	f.Fuzz(func(t *testing.T, header, parent, metadata, content []byte) {
		parts := [][]byte{header, parent, metadata, content}
		frames := append([][]byte{[]byte(delimiter), sign(testKey, parts)}, parts...)
		_, err := decode([]byte("another key"), frames)
		require.ErrorIs(t, err, ErrBadMessage)

		m, err := decode(testKey, frames)
		if err != nil {
			require.ErrorIs(t, err, ErrBadMessage)
			return
		}
		require.NotEmpty(t, m.ID)
		require.NotEmpty(t, m.Type)
		for _, part := range []json.RawMessage{m.Header, m.Parent, m.Metadata, m.Content} {
			var fields map[string]json.RawMessage
			require.NoError(t, json.Unmarshal(part, &fields))
			require.NotNil(t, fields)
			require.True(t, utf8.Valid(part))
		}
		again, err := decode(testKey, encode(testKey, m))
		require.NoError(t, err)
		require.Equal(t, m, again)
	})
}
