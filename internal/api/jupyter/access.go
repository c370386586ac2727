package jupyter

import (
	"cmp"
	"net/http"
	"net/url"
	"strings"

	"github.com/gorilla/websocket"

	"github.com/kernelboxd/kernelboxd/internal/api"
)

// tokenProtocol lets a browser, which cannot set a websocket's headers, keep
// its key out of the URL. It offers this name, and this name + "." + the key.
const tokenProtocol = "v1.token.websocket.jupyter.org" //nolint:gosec // a protocol's name

func keyOf(r *http.Request) string {
	return cmp.Or(api.HeaderKey(r), protocolKey(r), r.URL.Query().Get("token"))
}

func protocolKey(r *http.Request) string {
	for _, protocol := range websocket.Subprotocols(r) {
		if escaped, found := strings.CutPrefix(protocol, tokenProtocol+"."); found {
			key, _ := url.PathUnescape(escaped) // a key that cannot be read is no key
			return key
		}
	}
	return ""
}

func preflight(w http.ResponseWriter, _ *http.Request) error {
	w.Header().Set("Access-Control-Allow-Methods", "GET, POST, DELETE")
	w.Header().Set("Access-Control-Allow-Headers", "Authorization, Content-Type, Cache-Control, Pragma, X-XSRFToken")
	w.Header().Set("Access-Control-Max-Age", "600")
	w.WriteHeader(http.StatusNoContent)
	return nil
}
