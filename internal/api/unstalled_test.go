package api

import (
	"io"
	"net"
	"net/http"
	"os"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// pipeListener accepts one connection, on which fake time can pass.
type pipeListener struct{ conns chan net.Conn }

func (l pipeListener) Accept() (net.Conn, error) {
	if conn, open := <-l.conns; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}
func (pipeListener) Close() error   { return nil }
func (pipeListener) Addr() net.Addr { return &net.TCPAddr{} }

func TestAClientThatStopsReadingIsGivenUp(t *testing.T) {
	for _, hijacks := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			client, server := net.Pipe()
			defer client.Close()
			listener := pipeListener{make(chan net.Conn, 1)}
			listener.conns <- server
			close(listener.conns)
			failed := make(chan error)
			_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				var out io.Writer = UnstalledResponse{w}
				if hijacks {
					out, _, _ = http.NewResponseController(UnstalledResponse{w}).Hijack()
				}
				_, err := out.Write(make([]byte, 1<<20))
				failed <- err
			}))
			_, err := io.WriteString(client, "GET / HTTP/1.1\r\nHost: test\r\n\r\n")
			require.NoError(t, err)
			assert.ErrorIs(t, <-failed, os.ErrDeadlineExceeded)
		})
	}
}
