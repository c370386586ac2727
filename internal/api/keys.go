package api

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/kernelboxd/kernelboxd/internal/session"
)

// Caller is whom a key belongs to.
type Caller struct {
	session.Tenant
	Operator bool
	Rate     Rate
}

// Keyring maps keys to callers. The zero Keyring admits nobody.
type Keyring struct {
	// By digest, so that the time of a look-up says nothing about any key.
	callers atomic.Pointer[map[[sha256.Size]byte]Caller]
	proof   atomic.Pointer[string]

	mu         sync.Mutex
	allowances map[string]*allowance // by tenant
}

// Set replaces all the keys and rates. What a tenant has used stays used.
func (k *Keyring) Set(byKey map[string]Caller) {
	callers := make(map[[sha256.Size]byte]Caller, len(byKey))
	for key, caller := range byKey {
		callers[sha256.Sum256([]byte(key))] = caller
		k.allowanceOf(caller.Name).setRate(caller.Rate)
		if caller.Operator {
			mac := hmac.New(sha256.New, []byte(key))
			mac.Write([]byte(peerHeader))
			k.proof.Store(new(hex.EncodeToString(mac.Sum(nil))))
		}
	}
	k.callers.Store(&callers)
}

// peerProof is made from the operator's key, which replicas share and no tenant knows.
func (k *Keyring) peerProof() string {
	if proof := k.proof.Load(); proof != nil {
		return *proof
	}
	return ""
}

func (k *Keyring) provesPeer(proof string) bool {
	return proof != "" && hmac.Equal([]byte(proof), []byte(k.peerProof()))
}

func (k *Keyring) allowanceOf(tenant string) *allowance {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.allowances == nil {
		k.allowances = map[string]*allowance{}
	}
	if k.allowances[tenant] == nil {
		k.allowances[tenant] = &allowance{}
	}
	return k.allowances[tenant]
}

func (k *Keyring) openRequests() map[string]int {
	k.mu.Lock()
	defer k.mu.Unlock()
	open := make(map[string]int, len(k.allowances))
	for tenant, allowance := range k.allowances {
		open[tenant] = allowance.usual.inUse()
	}
	return open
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
