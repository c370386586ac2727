package web

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/kernelboxd/kernelboxd/internal/api"
)

const (
	tokenLifetime   = 2 * time.Minute
	maxTokensPerKey = 16
	maxSignInBytes  = 1 << 10
)

var errIssuerGone = api.NewProblem(http.StatusServiceUnavailable, "owner_unavailable", `The replica that made this link does not answer. Run "kernelboxd open" again.`)

var errSpentLink = api.NewProblem(http.StatusUnauthorized, "unauthorized", `This link was already used, or has expired. Run "kernelboxd open" again.`)

// tokens stand in for keys in a link, where a key would reach the browser's
// history and the list of processes. The zero value is ready to use.
type tokens struct {
	mu     sync.Mutex
	grants map[[sha256.Size]byte]grant // by digest, so that a look-up's time says nothing
}

type grant struct {
	key       string
	expiresAt time.Time
}

func (t *tokens) issue(key string) (string, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.grants, func(_ [sha256.Size]byte, g grant) bool { return time.Now().After(g.expiresAt) })
	unused := 0
	for _, g := range t.grants {
		if g.key == key {
			unused++
		}
	}
	if unused >= maxTokensPerKey {
		return "", api.NewProblem(http.StatusTooManyRequests, "too_many_tokens", "This key has %d unused sign-in links. Use one, or wait %v.", unused, tokenLifetime)
	}
	if t.grants == nil {
		t.grants = map[[sha256.Size]byte]grant{}
	}
	token := rand.Text()
	t.grants[sha256.Sum256([]byte(token))] = grant{key: key, expiresAt: time.Now().Add(tokenLifetime)}
	return token, nil
}

func (t *tokens) redeem(token string) (key string, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	digest := sha256.Sum256([]byte(token))
	g, issued := t.grants[digest]
	delete(t.grants, digest)
	if !issued || time.Now().After(g.expiresAt) {
		return "", errSpentLink
	}
	return g.key, nil
}

type tokenBody struct {
	Token string `json:"token"`
}

// registerSignIn puts the replica's id in front of its tokens, so that another
// can send the browser's request on, and no key need be stored.
func registerSignIn(server *api.Server) {
	var pending tokens
	self := server.Sessions.Self().ID
	server.Handle("POST /sign-in/tokens", func(w http.ResponseWriter, r *http.Request, _ api.Caller) error {
		token, err := pending.issue(api.HeaderKey(r))
		if err != nil {
			return err
		}
		return api.WriteJSON(w, tokenBody{self + "." + token})
	})
	server.HandlePublic("POST /sign-in", func(w http.ResponseWriter, r *http.Request) error {
		var body tokenBody
		if err := api.ReadJSON(w, r, maxSignInBytes, &body); err != nil {
			return err
		}
		issuer, token, _ := strings.Cut(body.Token, ".")
		if issuer != self {
			return redeemAt(server, w, r, issuer, body)
		}
		key, err := pending.redeem(token)
		if err != nil {
			return err
		}
		w.Header().Set("Cache-Control", "no-store")
		return api.WriteJSON(w, map[string]string{"key": key})
	})
}

func redeemAt(server *api.Server, w http.ResponseWriter, r *http.Request, issuer string, body tokenBody) error {
	peers, err := server.Sessions.Peers(r.Context())
	if err != nil {
		return err
	}
	for _, peer := range peers {
		if peer.ID != issuer {
			continue
		}
		if err := server.Forward(w, api.WithJSON(r, body), peer); err != nil {
			return fmt.Errorf("%w: %w", errIssuerGone, err)
		}
		return nil
	}
	return errSpentLink
}
