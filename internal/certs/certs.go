// Package certs keeps the daemon's TLS certificate current, and decides which
// certificates show that their holder is another replica.
package certs

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"
)

const (
	// checkInterval bounds how often handshakes cause the files to be read.
	checkInterval = time.Second
	// maxHeld is how many of its own certificates a replica knows again in another.
	maxHeld = 4
)

// Keeper serves the certificate in a pair of files, and follows their changes.
type Keeper struct {
	certFile, keyFile string
	log               *slog.Logger

	mu        sync.Mutex
	held      []*tls.Certificate // the newest, which is in use, first
	checkedAt time.Time
	complaint string // the last one logged
}

// Load reads the files for the first time.
func Load(certFile, keyFile string, log *slog.Logger) (*Keeper, error) {
	k := &Keeper{certFile: certFile, keyFile: keyFile, log: log, checkedAt: time.Now()}
	first, err := k.read()
	if err != nil {
		return nil, err
	}
	k.held = []*tls.Certificate{first}
	return k, nil
}

func (k *Keeper) read() (*tls.Certificate, error) {
	chain, certErr := os.ReadFile(k.certFile)
	key, keyErr := os.ReadFile(k.keyFile)
	if err := errors.Join(certErr, keyErr); err != nil {
		return nil, fmt.Errorf("read tls-cert and tls-key: %w", err)
	}
	certificate, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return nil, fmt.Errorf("tls-cert %s and tls-key %s are not a PEM certificate and its key: %w", k.certFile, k.keyFile, err)
	}
	return &certificate, nil
}

// certificates returns those that the files have held, newest first. A renewal
// that is half written, or wrong, leaves the last good one in use.
func (k *Keeper) certificates() []*tls.Certificate {
	k.mu.Lock()
	defer k.mu.Unlock()
	if time.Since(k.checkedAt) < checkInterval {
		return k.held
	}
	k.checkedAt = time.Now()
	latest, err := k.read()
	if err != nil {
		if k.complaint != err.Error() {
			k.complaint = err.Error()
			k.log.Warn("the TLS files cannot be used; the last good certificate stays in use", "err", err)
		}
		return k.held
	}
	k.complaint = ""
	if !slices.EqualFunc(latest.Certificate, k.held[0].Certificate, bytes.Equal) {
		k.held = append([]*tls.Certificate{latest}, k.held[:min(len(k.held), maxHeld-1)]...)
		k.log.Info("serving a new TLS certificate", "expires", latest.Leaf.NotAfter)
	}
	return k.held
}

// Expiry is when the certificate in use expires.
func (k *Keeper) Expiry() time.Time { return k.certificates()[0].Leaf.NotAfter }

// ServerConfig offers HTTP/1.1 alone. Websockets need it, and HTTP/2 would take
// the deadline of a stream's last write for that of the whole stream.
func (k *Keeper) ServerConfig() *tls.Config {
	return &tls.Config{
		MinVersion:     tls.VersionTLS12,
		NextProtos:     []string{"http/1.1"},
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return k.certificates()[0], nil },
	}
}
