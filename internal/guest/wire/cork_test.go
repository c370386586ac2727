package wire

import (
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

type recordingConn struct {
	io.ReadCloser
	writes chan string
}

func (r recordingConn) Write(p []byte) (int, error) {
	r.writes <- string(p)
	return len(p), nil
}

func TestACorkJoinsWritesAndKeepsNoneForLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn := recordingConn{writes: make(chan string, 10)}
		cork := NewCork(conn)
		write := func(pieces ...string) {
			for _, piece := range pieces {
				_, _ = io.WriteString(cork, piece)
			}
		}
		write("at once")
		assert.Equal(t, "at once", <-conn.writes)

		cork.Hold()
		write("a", "b")
		cork.Release()
		write("c")
		assert.Equal(t, "abc", <-conn.writes)

		cork.Hold()
		large := strings.Repeat("x", corkBytes)
		write("d", large, "e")
		assert.Equal(t, "d"+large, <-conn.writes)
		start := time.Now()
		assert.Equal(t, "e", <-conn.writes)
		assert.Equal(t, corkTime, time.Since(start))
	})
}
