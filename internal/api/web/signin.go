package web

import (
	"crypto/rand"
	"crypto/sha256"
	"maps"
	"net/http"
	"sync"
	"time"

	"github.com/kernelboxd/kernelboxd/internal/api"
)

const (
	tokenLifetime   = 2 * time.Minute
	maxTokensPerKey = 16
	maxSignInBytes  = 1 << 10
)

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
		return "", api.NewProblem(http.StatusUnauthorized, "unauthorized", `This link was already used, or has expired. Run "kernelboxd open" again.`)
	}
	return g.key, nil
}

type tokenBody struct {
	Token string `json:"token"`
}

func registerSignIn(server *api.Server) {
	var pending tokens
	server.Handle("POST /sign-in/tokens", func(w http.ResponseWriter, r *http.Request, _ api.Caller) error {
		token, err := pending.issue(api.HeaderKey(r))
		if err != nil {
			return err
		}
		return api.WriteJSON(w, tokenBody{token})
	})
	server.HandlePublic("POST /sign-in", func(w http.ResponseWriter, r *http.Request) error {
		var body tokenBody
		if err := api.ReadJSON(w, r, maxSignInBytes, &body); err != nil {
			return err
		}
		key, err := pending.redeem(body.Token)
		if err != nil {
			return err
		}
		w.Header().Set("Cache-Control", "no-store")
		return api.WriteJSON(w, map[string]string{"key": key})
	})
}
