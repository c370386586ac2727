package egress

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"time"
)

// The first byte of a TLS record is in this range.
const (
	firstRecordType = 20
	lastRecordType  = 24
)

var (
	accessDeniedAlert = []byte{21, 3, 3, 0, 2, 2, 49}
	errHelloRead      = errors.New("the hello has been read")
)

// tunnel joins the client to the origin, if what the client says first is allowed.
func (c *client) tunnel(ctx context.Context, t target, origin *peer) {
	if _, err := io.WriteString(c.conn, "HTTP/1.1 200 Connection established\r\n\r\n"); err != nil {
		return
	}
	downloaded := make(chan struct{})
	download := func() {
		defer close(downloaded)
		_, _ = io.Copy(c.conn, onlyReader{origin})
		c.hangUp()
	}
	if !t.standardPort() { // the server may speak first, as in SSH
		c.watchdog.idleAfter(c.proxy.idle)
		c.wg.Go(download)
	}
	opening, ok := c.checkOpening(ctx, t)
	if !ok {
		return
	}
	c.watchdog.idleAfter(c.proxy.idle)
	if t.standardPort() {
		c.wg.Go(download)
	}
	_, err := io.Copy(origin, io.MultiReader(bytes.NewReader(opening), onlyReader{c.conn}))
	if half, ok := origin.conn.(interface{ CloseWrite() error }); ok && err == nil && half.CloseWrite() == nil {
		// The client has said all, but may be waiting for the answer.
		c.watchdog.idleAfter(c.proxy.handshake)
		<-downloaded
	}
}

// onlyReader makes io.Copy use its own large buffer.
type onlyReader struct{ io.Reader }

// checkOpening judges the start of a tunnel, and returns the bytes it consumed.
//
// One address often serves many sites, and TLS's server name or HTTP's Host
// header picks among them. So the name must match, and on the web's two ports,
// where anything but TLS would be unchecked HTTP, there must be TLS.
func (c *client) checkOpening(ctx context.Context, t target) ([]byte, bool) {
	first, err := c.conn.Peek(1)
	if err != nil {
		return nil, false
	}
	if first[0] < firstRecordType || first[0] > lastRecordType {
		if t.standardPort() {
			c.reject(refusal(t.String(), " through a tunnel without TLS"))
		}
		return nil, !t.standardPort()
	}
	c.watchdog.deadline(c.proxy.handshake)
	var consumed bytes.Buffer
	name, err := readHead(c.conn, func(r *bufio.Reader) (string, error) { return serverName(io.TeeReader(r, &consumed)) })
	var no *rejection
	switch host, _ := canonicalHost(name); {
	case ctx.Err() != nil, errors.Is(err, io.ErrUnexpectedEOF):
		return nil, false
	case err != nil:
		no = refusal(t.String(), " without a valid TLS hello")
	case host == t.host, name == "" && isAddress(t.host):
		return consumed.Bytes(), true
	default:
		no = refusal(t.String(), " under the TLS server name "+quote(name))
	}
	c.record(no)
	_, _ = c.conn.Write(accessDeniedAlert)
	return nil, false
}

// serverName has crypto/tls read a client's hello, and stops it there.
func serverName(r io.Reader) (name string, err error) {
	err = tls.Server(eavesdropper{r}, &tls.Config{
		MinVersion: tls.VersionTLS12,
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			name = hello.ServerName
			return nil, errHelloRead
		},
	}).Handshake()
	if errors.Is(err, errHelloRead) {
		return name, nil
	}
	return "", err
}

// An eavesdropper is a net.Conn that reads and never answers.
type eavesdropper struct{ io.Reader }

func (eavesdropper) Write([]byte) (int, error)        { return 0, io.ErrClosedPipe }
func (eavesdropper) Close() error                     { return nil }
func (eavesdropper) LocalAddr() net.Addr              { return nil }
func (eavesdropper) RemoteAddr() net.Addr             { return nil }
func (eavesdropper) SetDeadline(time.Time) error      { return nil }
func (eavesdropper) SetReadDeadline(time.Time) error  { return nil }
func (eavesdropper) SetWriteDeadline(time.Time) error { return nil }
