package jupyterproto

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
)

// On the wire a message is these frames:
//
//	routing ids or topic..., delimiter, signature,
//	header, parent header, metadata, content, buffers...
//
// The signature covers the four JSON parts.
const (
	delimiter   = "<IDS|MSG>"
	signedParts = 4
)

func encode(key []byte, m *Message) [][]byte {
	parts := [][]byte{m.Header, orEmpty(m.Parent), orEmpty(m.Metadata), orEmpty(m.Content)}
	return slices.Concat([][]byte{[]byte(delimiter), sign(key, parts)}, parts, m.Buffers)
}

func decode(key []byte, frames [][]byte) (*Message, error) {
	at := slices.IndexFunc(frames, func(frame []byte) bool { return string(frame) == delimiter })
	if at < 0 {
		return nil, fmt.Errorf("%w: no delimiter", ErrBadMessage)
	}
	frames = frames[at+1:]
	if len(frames) < 1+signedParts {
		return nil, fmt.Errorf("%w: only %d frames follow the delimiter", ErrBadMessage, len(frames))
	}
	signature, parts := frames[0], frames[1:1+signedParts]
	if !hmac.Equal(signature, sign(key, parts)) {
		return nil, fmt.Errorf("%w: wrong signature", ErrBadMessage)
	}
	var buffers [][]byte
	if len(frames) > 1+signedParts {
		buffers = frames[1+signedParts:]
	}
	return ParseMessage(parts[0], parts[1], parts[2], parts[3], buffers)
}

func sign(key []byte, parts [][]byte) []byte {
	mac := hmac.New(sha256.New, key)
	for _, part := range parts {
		mac.Write(part)
	}
	return hex.AppendEncode(nil, mac.Sum(nil))
}
