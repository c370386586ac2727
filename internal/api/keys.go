package api

import (
	"crypto/sha256"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/kernelboxd/kernelboxd/internal/session"
)

// Caller is whom a key belongs to.
type Caller struct {
	session.Tenant
	Operator bool
}

// Keyring maps keys to callers. The zero Keyring admits nobody.
type Keyring struct {
	// By digest, so that the time of a look-up says nothing about any key.
	callers atomic.Pointer[map[[sha256.Size]byte]Caller]
}

// Set replaces all the keys.
func (k *Keyring) Set(byKey map[string]Caller) {
	callers := make(map[[sha256.Size]byte]Caller, len(byKey))
	for key, caller := range byKey {
		callers[sha256.Sum256([]byte(key))] = caller
	}
	k.callers.Store(&callers)
}

// Identify returns the key's owner, or a [*Problem].
func (k *Keyring) Identify(key string) (Caller, error) {
	if key == "" {
		return Caller{}, NewProblem(http.StatusUnauthorized, "unauthorized",
			`Send a key as "Authorization: Bearer KEY". The daemon's own is in the file api-key in its data directory.`)
	}
	if callers := k.callers.Load(); callers != nil {
		if caller, known := (*callers)[sha256.Sum256([]byte(key))]; known {
			return caller, nil
		}
	}
	return Caller{}, NewProblem(http.StatusUnauthorized, "unauthorized", "The daemon does not know this key. Check KERNELBOX_API_KEY.")
}

// HeaderKey reads the Authorization header, with Jupyter's scheme as well as ours.
func HeaderKey(r *http.Request) string {
	scheme, key, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "bearer") && !strings.EqualFold(scheme, "token") {
		return ""
	}
	return strings.TrimSpace(key)
}

// RequireOperator refuses a tenant's key.
func (c Caller) RequireOperator() error {
	if !c.Operator {
		return NewProblem(http.StatusForbidden, "operator_only", "This route needs the operator's key.")
	}
	return nil
}
