package docker

import (
	"bytes"
	"context"
	"crypto/rand"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/docker/docker/pkg/stdcopy"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestStreamCarriesBytesBeyondItsContextUntilClosed(t *testing.T) {
	r, spec := startSandbox(t)
	ctx, cancel := context.WithCancel(t.Context())
	conn, err := r.Dial(ctx, spec.ID, "")
	cancel()
	require.NoError(t, err)

	sent := make([]byte, 16<<20)
	rand.Read(sent)
	written := make(chan error)
	go func() {
		_, err := conn.Write(append([]byte("echo noise >&2; exec cat\n"), sent...))
		written <- err
	}()
	echoed := make([]byte, len(sent))
	_, err = io.ReadFull(conn, echoed)
	require.NoError(t, err)
	require.NoError(t, <-written)
	assert.True(t, bytes.Equal(sent, echoed))

	read := make(chan error)
	go func() {
		_, err := conn.Read(echoed)
		read <- err
	}()
	require.NoError(t, conn.Close())
	assert.Error(t, <-read)
	assert.Equal(t, "ended", run(t, r, spec.ID, "timeout 60 pidwait -x cat; pgrep -x cat || echo ended"))
}

func frame(kind stdcopy.StdType, text string) string {
	var b strings.Builder
	_, _ = stdcopy.NewStdWriter(&b, kind).Write([]byte(text))
	return b.String()
}

func TestStreamReadsFramesHoweverTheyAreSplit(t *testing.T) {
	wire := frame(stdcopy.Stdout, "one ") + frame(stdcopy.Stdout, "") + frame(stdcopy.Stdout, "two")
	for _, split := range []func(io.Reader) io.Reader{iotest.OneByteReader, iotest.HalfReader, iotest.DataErrReader} {
		assert.NoError(t, iotest.TestReader(&stream{frames: split(strings.NewReader(wire))}, []byte("one two")))
	}
}

func TestStreamReportsACutFrame(t *testing.T) {
	for _, wire := range []string{frame(stdcopy.Stdout, "text"), frame(stdcopy.Stderr, "text")} {
		for n := 1; n < len(wire); n++ {
			_, err := io.ReadAll(&stream{frames: strings.NewReader(wire[:n])})
			assert.ErrorIs(t, err, io.ErrUnexpectedEOF, "%q", wire[:n])
		}
	}
}

func TestStreamEndsWithTheStartOfStderr(t *testing.T) {
	wire := frame(stdcopy.Stderr, "no socket\n") + frame(stdcopy.Stderr, strings.Repeat("x", 1<<20)) + frame(stdcopy.Stdout, "data")
	out, err := io.ReadAll(&stream{frames: strings.NewReader(wire)})
	assert.Equal(t, "data", string(out))
	require.ErrorIs(t, err, io.EOF)
	assert.ErrorContains(t, err, `"no socket\nxx`)
	assert.Less(t, len(err.Error()), 2*maxComplaint)
}
