package egress

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const established = "200 Connection established"

func trusting(server *httptest.Server) *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(server.Certificate())
	return pool
}

// fetch gets a page through the proxy with Go's own client.
func (w *world) fetch(page string, roots *x509.CertPool) string {
	w.t.Helper()
	transport := &http.Transport{
		Proxy:           http.ProxyURL(&url.URL{Scheme: "http", Host: w.proxyAddr()}),
		TLSClientConfig: &tls.Config{RootCAs: roots},
	}
	defer transport.CloseIdleConnections()
	resp, err := (&http.Client{Transport: transport, Timeout: patience}).Get(page)
	require.NoError(w.t, err)
	defer resp.Body.Close()
	return readAll(w.t, resp.Body)
}

func TestTLSIsEndToEnd(t *testing.T) {
	w := newWorld(t, []string{"example.com"})
	site := w.site(publicIP+":443", httptest.NewTLSServer, hello)
	require.Equal(t, "hello from example.com", w.fetch("https://example.com/", trusting(site)))
	w.awaitServed()
}

func TestServerNameMustMatch(t *testing.T) {
	for _, c := range []struct {
		address, name string
		allowed       bool
	}{
		{"example.com:443", "EXAMPLE.com", true},
		{publicIP + ":443", "", true},
		{"example.com:443", "evil.test", false},
		{"example.com:443", "", false},
		{"example.com:8443", "evil.test", false},
		{publicIP + ":443", "evil.test", false},
	} {
		w := newWorld(t, []string{"example.com", "example.com:8443", publicIP})
		w.site(publicIP+":443", httptest.NewTLSServer, hello)
		w.routes[publicIP+":8443"] = w.routes[publicIP+":443"]
		client := w.connect()
		require.Equal(t, established, client.tunnel(c.address))
		err := tls.Client(client, &tls.Config{ServerName: c.name, InsecureSkipVerify: true}).Handshake()
		if c.allowed {
			assert.NoError(t, err, c)
			continue
		}
		assert.ErrorContains(t, err, "access denied", c)
		require.Len(t, w.noted(&w.refused), 1)
		assert.Contains(t, w.noted(&w.refused)[0], `under the TLS server name "`+c.name+`"`)
	}
}

func TestWebPortsTunnelOnlyTLS(t *testing.T) {
	for _, port := range []string{":80", ":443"} {
		for _, opening := range []string{"GET / HTTP/1.1\r\nHost: evil.test\r\n\r\n", "\x16\x03\x01\x00\x05\x01\x00\x00\x01x", "\x17\x03\x03\x00\x01x"} {
			w := newWorld(t, []string{"example.com"})
			heard := make(chan []byte, 1)
			w.routes[publicIP+port] = w.listen(func(conn net.Conn) {
				data, _ := io.ReadAll(conn)
				heard <- data
			})
			c := w.connect()
			require.Equal(t, established, c.tunnel("example.com"+port))
			c.send(opening)
			require.Empty(t, <-heard)
			require.Len(t, w.noted(&w.refused), 1)
		}
	}
}

func greeter(conn net.Conn) {
	_, _ = io.WriteString(conn, "welcome ")
	said, _ := io.ReadAll(conn)
	_, _ = conn.Write(said)
}

func TestListedPortCarriesAnyProtocol(t *testing.T) {
	w := newWorld(t, []string{"example.com:22"})
	w.routes[publicIP+":22"] = w.listen(greeter)
	c := w.connect()
	require.Equal(t, established, c.tunnel("example.com:22"))
	require.Equal(t, "welcome ", readAll(t, io.LimitReader(c, 8)))
	c.send("goodbye")
	require.NoError(t, c.Conn.(*net.TCPConn).CloseWrite())
	require.Equal(t, "goodbye", readAll(t, c))
}
