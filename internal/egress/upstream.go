package egress

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
)

// upstreamError is the status with which the upstream proxy refused.
type upstreamError int

func (e upstreamError) Error() string { return fmt.Sprintf("the upstream proxy answered %d", int(e)) }

func (p *Proxy) dialUpstream(ctx context.Context) (net.Conn, error) {
	upstream := p.options.Upstream
	port, ok := map[string]string{"http": "80", "https": "443"}[upstream.Scheme]
	if !ok {
		return nil, errors.New("the upstream proxy's URL must start with http:// or https://")
	}
	conn, err := p.options.Dialer.DialContext(ctx, "tcp", net.JoinHostPort(upstream.Hostname(), cmp.Or(upstream.Port(), port)))
	if err != nil {
		return nil, fmt.Errorf("dial the upstream proxy: %w", err)
	}
	if upstream.Scheme == "http" {
		return conn, nil
	}
	secure := tls.Client(conn, &tls.Config{ServerName: upstream.Hostname(), RootCAs: p.options.RootCAs, MinVersion: tls.VersionTLS12})
	if err := secure.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("greet the upstream proxy: %w", err)
	}
	return secure, nil
}

// tunnelUpstream has the upstream proxy connect to the address.
func (p *Proxy) tunnelUpstream(ctx context.Context, address string) (net.Conn, error) {
	conn, err := p.dialUpstream(ctx)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	err = p.requestTunnel(conn, address)
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("tunnel through the upstream proxy: %w", err)
	}
	return conn, nil
}

func (p *Proxy) requestTunnel(conn net.Conn, address string) error {
	req := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: address}, Host: address, Header: http.Header{}}
	p.authorize(req.Header)
	if err := req.Write(conn); err != nil {
		return err
	}
	head := bufio.NewReader(byteByByte{io.LimitReader(conn, maxHeadBytes)})
	resp, err := http.ReadResponse(head, req) //nolint:bodyclose // The body is the tunnel.
	if err != nil {
		return err
	}
	if resp.StatusCode/100 != 2 {
		return upstreamError(resp.StatusCode)
	}
	return nil
}

// byteByByte keeps a buffer from reading past a head, into the tunnel.
type byteByByte struct{ io.Reader }

func (r byteByByte) Read(p []byte) (int, error) { return r.Reader.Read(p[:min(len(p), 1)]) }

func (p *Proxy) authorize(header http.Header) {
	if user := p.options.Upstream.User; user != nil {
		password, _ := user.Password()
		header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
}
