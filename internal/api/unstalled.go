package api

import (
	"bufio"
	"net"
	"net/http"
	"time"
)

// UnstalledResponse is [Unstalled] for a handler that is not ours, and also
// covers a connection that the handler takes over.
type UnstalledResponse struct{ http.ResponseWriter }

func (u UnstalledResponse) Write(p []byte) (int, error) { return Unstalled(u.ResponseWriter).Write(p) }

// Unwrap lets [http.ResponseController] flush.
func (u UnstalledResponse) Unwrap() http.ResponseWriter { return u.ResponseWriter }

// Hijack implements [http.Hijacker].
func (u UnstalledResponse) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(u.ResponseWriter).Hijack()
	if err != nil {
		return nil, nil, err
	}
	return unstalledConn{conn}, buffered, nil
}

type unstalledConn struct{ net.Conn }

func (c unstalledConn) Write(p []byte) (int, error) {
	_ = c.SetWriteDeadline(time.Now().Add(stallTimeout)) // or the write fails too
	return c.Conn.Write(p)
}
