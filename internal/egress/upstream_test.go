package egress

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// withUpstream puts the world behind a proxy that tunnels everything to origin,
// and returns the list of what that proxy is asked.
func (w *world) withUpstream(scheme, password, origin string) *[]string {
	asked := new([]string)
	start := map[string]func(http.Handler) *httptest.Server{"http": httptest.NewServer, "https": httptest.NewTLSServer}[scheme]
	server := w.site("example.com:3128", start, func(rw http.ResponseWriter, r *http.Request) {
		w.note(asked, r.Method+" "+r.RequestURI)
		if r.Header.Get("Proxy-Authorization") != "Basic bWU6cEBzcw==" { // me:p@ss
			rw.WriteHeader(http.StatusProxyAuthRequired)
			return
		}
		if r.Method != http.MethodConnect {
			fmt.Fprint(rw, "from the upstream")
			return
		}
		far, err := net.Dial("tcp", origin)
		if !assert.NoError(w.t, err) {
			return
		}
		defer far.Close()
		near, _, err := http.NewResponseController(rw).Hijack()
		if !assert.NoError(w.t, err) {
			return
		}
		fmt.Fprint(near, "HTTP/1.1 200 OK\r\n\r\n")
		go func() {
			_, _ = io.Copy(near, far)
			near.Close()
		}()
		_, _ = io.Copy(far, near)
	})
	w.proxy.options.Upstream = &url.URL{Scheme: scheme, Host: "example.com:3128", User: url.UserPassword("me", password)}
	if scheme == "https" {
		w.proxy.options.RootCAs = trusting(server)
	}
	return asked
}

func TestUpstreamResolvesNamesThatTheOperatorChose(t *testing.T) {
	for _, scheme := range []string{"http", "https"} {
		w := newWorld(t, []string{"example.com"})
		w.names = nil
		site := w.site("unused", httptest.NewTLSServer, hello)
		asked := w.withUpstream(scheme, "p@ss", site.Listener.Addr().String())
		require.Equal(t, "hello from example.com", w.fetch("https://example.com/", trusting(site)))
		require.Equal(t, "from the upstream", w.fetch("http://example.com/a?b", nil))
		require.Equal(t, []string{"CONNECT example.com:443", "GET http://example.com/a?b"}, w.noted(asked))
	}
}

func TestUpstreamGetsTheCheckedAddressOfAWildcard(t *testing.T) {
	w := newWorld(t, []string{"*", "named.test"}, "index.corp")
	for _, name := range []string{"inside.test", "named.test", "index.corp"} {
		w.names[name] = []string{privateIP}
	}
	site := w.site(privateIP+":80", httptest.NewServer, func(rw http.ResponseWriter, r *http.Request) {
		assert.Empty(t, r.Header.Get("Proxy-Authorization"))
		hello(rw, r)
	})
	asked := w.withUpstream("http", "p@ss", site.Listener.Addr().String())
	require.Equal(t, "hello from example.com", w.fetch("http://example.com/", nil))
	require.Equal(t, "hello from index.corp", w.fetch("http://index.corp/", nil))
	require.Contains(t, w.connect().tunnel("inside.test:443"), "not public")
	require.Contains(t, w.connect().tunnel("named.test:443"), "not public")
	require.Contains(t, w.connect().tunnel("unknown.test:443"), "did not resolve")
	require.Equal(t, []string{"CONNECT " + publicIP + ":80"}, w.noted(asked))
}

func TestUpstreamFaultsShowNoCredentials(t *testing.T) {
	const want = "502 Bad Gateway: example.com is allowed but could not be reached (the upstream proxy answered 407)"
	w := newWorld(t, []string{"example.com"})
	asked := w.withUpstream("https", "hunter2", "")
	require.Equal(t, want, w.connect().tunnel("example.com:443"))
	status, _ := w.connect().get("http://example.com/")
	require.Equal(t, want, status)
	require.NotContains(t, w.logged(), "hunter2")
	require.Len(t, w.noted(asked), 2)

	untrusting := newWorld(t, []string{"example.com"})
	asked = untrusting.withUpstream("https", "p@ss", "")
	untrusting.proxy.options.RootCAs = nil
	require.Contains(t, untrusting.connect().tunnel("example.com:443"), "502")
	require.Empty(t, untrusting.noted(asked))
}
