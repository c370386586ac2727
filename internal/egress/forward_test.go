package egress

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func siteWorld(t *testing.T, handler http.HandlerFunc) *world {
	w := newWorld(t, []string{"example.com"})
	w.site(publicIP+":80", httptest.NewServer, handler)
	return w
}

func TestEveryRequestOnAConnectionIsChecked(t *testing.T) {
	w := siteWorld(t, hello)
	c := w.connect()
	c.send("GET http://example.com/ HTTP/1.1\r\nHost: evil.test\r\n\r\n" +
		"HEAD http://example.com/ HTTP/1.1\r\n\r\n" +
		"GET http://EXAMPLE.com.:80/ HTTP/1.1\r\n\r\n" +
		"GET http://evil.test/ HTTP/1.1\r\nHost: example.com\r\n\r\n")
	require.Equal(t, "hello from example.com", readAll(t, c.response(http.MethodGet).Body))
	require.EqualValues(t, len("hello from example.com"), c.response(http.MethodHead).ContentLength)
	require.Equal(t, "hello from example.com", readAll(t, c.response(http.MethodGet).Body))
	require.Contains(t, c.response(http.MethodGet).Status, "not allowed access to evil.test")
	require.Len(t, w.noted(&w.dials), 3)
}

func TestHopByHopHeadersAreDropped(t *testing.T) {
	c := siteWorld(t, func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, http.Header{"Connection": {"close"}, "Authorization": {"kept"}}, r.Header)
		assert.Equal(t, "/a%2Fb?q=%20", r.RequestURI)
		w.Header().Set("Proxy-Authenticate", "dropped")
		w.Header().Set("Keep-Alive", "dropped")
		w.Header().Set("Date", "kept")
		w.WriteHeader(http.StatusNoContent)
	}).connect()
	c.send("GET http://example.com/a%2Fb?q=%20 HTTP/1.1\r\nAuthorization: kept\r\nProxy-Authorization: x\r\nProxy-Connection: x\r\n" +
		"Connection: upgrade, x-hop\r\nX-Hop: x\r\nUpgrade: h2c\r\nTE: trailers\r\nHost : evil.test\r\n\r\n")
	require.Equal(t, http.Header{"Date": {"kept"}}, c.response(http.MethodGet).Header)
}

func TestBodiesPassUnchanged(t *testing.T) {
	c := siteWorld(t, func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		assert.NoError(t, err)
		_, _ = w.Write(body)
	}).connect()
	big := strings.Repeat("0123456789\r\n", 200_000)
	c.send(fmt.Sprintf("POST http://example.com/ HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s", len(big), big))
	require.Equal(t, big, readAll(t, c.response(http.MethodPost).Body))

	c.send("POST http://example.com/ HTTP/1.1\r\nTransfer-Encoding: chunked\r\nContent-Length: 1\r\n\r\n3\r\nabc\r\n0\r\n\r\n")
	require.Equal(t, "abc", readAll(t, c.response(http.MethodPost).Body))

	c.send("POST http://example.com/ HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n")
	require.Equal(t, http.StatusContinue, c.response(http.MethodPost).StatusCode)
	c.send("hi")
	require.Equal(t, "hi", readAll(t, c.response(http.MethodPost).Body))
}

func TestResponsesStream(t *testing.T) {
	for _, version := range []string{"1.0", "1.1"} {
		seen := make(chan struct{})
		c := siteWorld(t, func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, "first")
			assert.NoError(t, http.NewResponseController(w).Flush())
			select {
			case <-seen:
			case <-r.Context().Done():
			}
			fmt.Fprint(w, "second")
		}).connect()
		c.send("GET http://example.com/ HTTP/" + version + "\r\n\r\n")
		body := c.response(http.MethodGet).Body
		require.Equal(t, "first", readAll(t, io.LimitReader(body, 5)))
		close(seen)
		require.Equal(t, "second", readAll(t, body))
	}
}

func TestRefusalReachesAClientThatSendsAllFirst(t *testing.T) {
	c := newWorld(t, nil).connect()
	c.send("PUT http://evil.test/ HTTP/1.1\r\nContent-Length: 20000000\r\n\r\n" + strings.Repeat("x", 20_000_000))
	require.Equal(t, http.StatusForbidden, c.response(http.MethodPut).StatusCode)
}

func TestFaultyOrigins(t *testing.T) {
	answering := func(answer string) *wire {
		w := newWorld(t, []string{"example.com"})
		w.routes[publicIP+":80"] = w.listen(func(conn net.Conn) {
			_, _ = conn.Read(make([]byte, 4096))
			_, _ = io.WriteString(conn, answer)
		})
		return w.connect()
	}
	for _, answer := range []string{
		"", "nonsense\r\n",
		"HTTP/1.1 200 OK\r\nX: " + strings.Repeat("x", 2*maxHeadBytes) + "\r\n\r\n",
		strings.Repeat("HTTP/1.1 103 Early Hints\r\n\r\n", 100) + "HTTP/1.1 200 OK\r\n\r\n",
	} {
		status, _ := answering(answer).get("http://example.com/")
		assert.Contains(t, status, "502", quote(answer))
	}
	for _, cutShort := range []string{"Content-Length: 9\r\n\r\nabc", "Transfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n"} {
		c := answering("HTTP/1.1 200 OK\r\n" + cutShort)
		c.send("GET http://example.com/ HTTP/1.1\r\n\r\n")
		_, err := io.ReadAll(c.response(http.MethodGet).Body)
		assert.ErrorIs(t, err, io.ErrUnexpectedEOF, "it must not look whole")
	}
}
