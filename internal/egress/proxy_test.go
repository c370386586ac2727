package egress

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/yamux"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRefusalNamesTheHostAndResolvesNothing(t *testing.T) {
	const reason = "the operator has not allowed access to secret.evil.test"
	w := newWorld(t, []string{"example.com"})
	status, body := w.connect().get("http://SECRET.evil.test./?token=abc")
	require.Equal(t, "403 Forbidden: "+reason, status)
	require.Equal(t, "kernelboxd: "+reason+"\n", body)
	require.Equal(t, status, w.connect().tunnel("secret.evil.test:443"))
	require.Contains(t, w.connect().tunnel("example.com:22"), "not allowed access to example.com:22")

	require.Equal(t, []string{
		"secret.evil.test: " + reason,
		"secret.evil.test: " + reason,
		"example.com:22: the operator has not allowed access to example.com:22",
	}, w.noted(&w.refused))
	require.Empty(t, w.noted(&w.lookups))
	require.Empty(t, w.noted(&w.dials))
	require.Contains(t, w.logged(), `msg="egress refused" host=secret.evil.test`)
	require.NotContains(t, w.logged(), "token")
}

func TestStarReachesNoPrivateAddress(t *testing.T) {
	w := newWorld(t, []string{"*"})
	w.names["inside.test"] = []string{privateIP, "::1", "::ffff:127.0.0.1", "64:ff9b::a00:1"}
	for _, host := range []string{
		"inside.test", "127.0.0.1", "127.0.0.1.", "[::1]", "[::ffff:7f00:1]", "0.0.0.0", "[fe80::1%25lo]", "2130706433",
		"0x7f000001", "0X7F.1", "0177.0.0.1", "127.1", "１２７。0。0。1", "example.com@10.0.0.1", "a..test", "", strings.Repeat("é", 2000),
	} {
		status, _ := w.connect().get("http://" + host + ":80/")
		assert.Regexp(t, `^403 [ -~]{1,400}$`, status, host)
		assert.Regexp(t, `^403 `, w.connect().tunnel(host+":443"), host)
	}
	require.Equal(t, []string{"inside.test", "inside.test"}, w.noted(&w.lookups))
	require.Empty(t, w.noted(&w.dials))
}

func TestOnlyCheckedAddressesAreDialled(t *testing.T) {
	w := newWorld(t, []string{"example.com"})
	w.names["example.com"] = []string{privateIP, "2606:2800::1", publicIP}
	w.site(publicIP+":80", httptest.NewServer, hello)
	_, body := w.connect().get("http://example.com/")
	require.Equal(t, "hello from example.com", body)
	require.Equal(t, []string{"example.com"}, w.noted(&w.lookups))
	require.Equal(t, []string{"[2606:2800::1]:80", publicIP + ":80"}, w.noted(&w.dials))
	require.Contains(t, w.logged(), `msg="egress allowed" host=example.com port=80 via=`+publicIP)
}

func TestPrivateHostIsAllowedByNameAndPort(t *testing.T) {
	w := newWorld(t, []string{"*"}, "index.corp:8080")
	w.names["index.corp"] = []string{privateIP}
	w.site(privateIP+":8080", httptest.NewServer, hello)
	_, body := w.connect().get("http://index.corp:8080/")
	require.Equal(t, "hello from index.corp:8080", body)
	require.Contains(t, w.connect().tunnel("index.corp:443"), "its address is not public")
	require.Contains(t, w.connect().tunnel(privateIP+":8080"), "403")
}

func TestFailureIsNoRefusalAndHidesTheNetwork(t *testing.T) {
	w := newWorld(t, []string{"*"})
	require.Equal(t, "502 Bad Gateway: example.com is allowed but could not be reached", w.connect().tunnel("example.com:443"))
	require.Equal(t, "502 Bad Gateway: gone.test is allowed but could not be reached (a name did not resolve)", w.connect().tunnel("gone.test:443"))
	require.Empty(t, w.noted(&w.refused))
	require.Contains(t, w.logged(), "no route to "+publicIP)
}

func TestMalformedRequests(t *testing.T) {
	w := newWorld(t, []string{"*"})
	for request, want := range map[string]int{
		"\x16\x03\x01 nonsense\r\n":                                                                    400,
		"GET / HTTP/1.1\r\nHost: example.com\r\n\r\n":                                                  400,
		"GET https://example.com/ HTTP/1.1\r\n\r\n":                                                    400,
		"TRACE http://example.com/ HTTP/1.1\r\n\r\n":                                                   501,
		"CONNECT example.com HTTP/1.1\r\n\r\n":                                                         403,
		"CONNECT example.com:65979 HTTP/1.1\r\n\r\n":                                                   403,
		"PUT http://example.com/ HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n":           400,
		("GET http://example.com/ HTTP/1.1\r\nX: " + strings.Repeat("x", maxHeadBytes))[:maxHeadBytes]: 431,
	} {
		c := w.connect()
		c.send(request)
		assert.Equal(t, want, c.response(http.MethodGet).StatusCode, quote(request))
	}
	require.Empty(t, w.noted(&w.dials))
}

// stalls are the places at which a connection can be left waiting.
var stalls = map[string]string{
	"silent":          "",
	"half a head":     "GET http://example.com/ HTTP/1.1\r\n",
	"no answer":       "GET http://example.com/ HTTP/1.1\r\n\r\n",
	"half a body":     "PUT http://example.com/ HTTP/1.1\r\nContent-Length: 9\r\n\r\nabc",
	"refused mid-way": "PUT http://evil.test/ HTTP/1.1\r\nContent-Length: 9\r\n\r\nabc",
	"no hello":        "CONNECT example.com:443 HTTP/1.1\r\n\r\n",
	"half a hello":    "CONNECT example.com:443 HTTP/1.1\r\n\r\n\x16\x03\x01\x01\x00abc",
	"quiet tunnel":    "CONNECT example.com:22 HTTP/1.1\r\n\r\nSSH",
}

// stream is a connection as the guest hands it over.
func stream(t *testing.T) (client, server net.Conn) {
	left, right := net.Pipe()
	config := yamux.DefaultConfig()
	config.LogOutput = io.Discard
	guest, err := yamux.Client(left, config)
	require.NoError(t, err)
	daemon, err := yamux.Server(right, config)
	require.NoError(t, err)
	t.Cleanup(func() {
		guest.Close()
		daemon.Close()
	})
	client, err = guest.Open()
	require.NoError(t, err)
	server, err = daemon.Accept()
	require.NoError(t, err)
	return client, server
}

func TestServeEndsWhereverItWaits(t *testing.T) {
	for name, request := range stalls {
		for _, by := range []string{"hang-up", "context", "timeout"} {
			t.Run(name+"/"+by, func(t *testing.T) {
				w := newWorld(t, []string{"example.com", "example.com:22"})
				mute := w.listen(func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) })
				w.routes = map[string]string{publicIP + ":80": mute, publicIP + ":443": mute, publicIP + ":22": mute}
				w.proxy.handshake, w.proxy.idle = time.Hour, time.Hour
				if by == "timeout" {
					w.proxy.handshake, w.proxy.idle = 30*time.Millisecond, 30*time.Millisecond
				}
				client, server := stream(t)
				c := newWire(t, client)
				c.send(request)
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				go w.serve(ctx, server)
				if by != "timeout" && strings.Contains(request, "\r\n\r\n") {
					require.Eventually(t, func() bool { return w.logged() != "" }, patience, time.Millisecond)
				}
				switch by {
				case "hang-up":
					require.NoError(t, c.Close())
				case "context":
					cancel()
				}
				w.awaitServed()
				readAll(t, c) // ends, since Serve closed it
				require.NotContains(t, w.logged(), "TLS", "giving up is no offence")
			})
		}
	}
}

func TestTrickleDoesNotExtendTheHandshake(t *testing.T) {
	w := newWorld(t, nil)
	w.proxy.handshake = 50 * time.Millisecond
	c := w.connect()
	require.Eventually(t, func() bool {
		_, err := c.Write([]byte("G"))
		return err != nil
	}, patience/2, 5*time.Millisecond)
}
