package wire

import (
	"bytes"
	"io"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzScreenPassesOnlyWholeHarmlessFrames(f *testing.F) {
	f.Add([]byte{0, muxData, 0, 0, 0, 0, 0, 1, 0, 0, 0, 2, 'h', 'i', 0, muxPing, 0, muxSYN, 0, 0, 0, 0, 0, 0, 0, 1})
	f.Add([]byte{0, muxData, 0, 0, 0, 0, 0, 1, 0, 0, 0, 9, 'h'})
	f.Add([]byte{0, muxData, 0, 0, 0, 0, 0, 1, 0xff, 0xff, 0xff, 0xff})
	f.Fuzz(func(t *testing.T, input []byte) {
		passed, _ := io.ReadAll(&screen{r: bytes.NewReader(input)})
		require.True(t, bytes.HasPrefix(input, passed))
		for len(passed) > 0 {
			require.GreaterOrEqual(t, len(passed), muxHeaderSize)
			h := muxHeader(passed)
			require.False(t, h.syn())
			require.GreaterOrEqual(t, int64(len(passed)), muxHeaderSize+h.bodySize())
			passed = passed[muxHeaderSize+h.bodySize():]
		}
	})
}
