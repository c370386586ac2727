// Package tlsdoor is how a daemon and a guest find out who the other is, where
// a network lies between them.
//
// Two Ed25519 keys are derived from the sandbox's secret, and each end pins the
// other's in a TLS 1.3 handshake. The guest is given its own key and the public
// half of the daemon's, so nothing in a pod lets anyone pose as the daemon.
package tlsdoor

import (
	"context"
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"
)

const (
	// Port is where the guest listens.
	Port = 31281
	// KeysVariable is the environment variable that brings [GuestKeys] to a pod.
	KeysVariable = "KERNELBOX_GUEST_KEYS"
)

// Purpose is what a daemon wants of a connection. It travels as the ALPN protocol.
type Purpose string

const (
	// Attach asks for a stream.
	Attach Purpose = "kernelbox-attach"
	// Claim asks for a guest that no daemon has used.
	Claim Purpose = "kernelbox-claim"
	// Restart is Claim, except that a guest that has been used exits.
	Restart Purpose = "kernelbox-restart"
)

// Answer is the byte that the guest sends after the handshake.
type Answer byte

const (
	// Granted is followed by the hello, if the purpose was Attach.
	Granted Answer = 'Y'
	// Unclaimed refuses Attach: the container has started since the last Claim.
	Unclaimed Answer = 'U'
	// Taken refuses Claim.
	Taken Answer = 'T'
	// Exiting refuses Restart. The next guest will grant a Claim.
	Exiting Answer = 'X'
)

var errStranger = errors.New("the peer does not hold this sandbox's key")

func derive(secret, role string) ed25519.PrivateKey {
	mac := hmac.New(sha256.New, []byte(secret))
	mac.Write([]byte("kernelbox tls key of the " + role))
	return ed25519.NewKeyFromSeed(mac.Sum(nil))
}

func public(key ed25519.PrivateKey) ed25519.PublicKey { return key.Public().(ed25519.PublicKey) }

// GuestKeys returns what [ServerConfig] needs. The secret cannot be had from it.
func GuestKeys(secret string) string {
	return hex.EncodeToString(slices.Concat(derive(secret, "guest").Seed(), public(derive(secret, "daemon"))))
}

// serverName lets the guest turn a stranger away before it spends a signature on it.
func serverName(guest ed25519.PublicKey) string {
	sum := sha256.Sum256(guest)
	return hex.EncodeToString(sum[:16]) + ".kernelbox"
}

func pinning(own ed25519.PrivateKey, peer ed25519.PublicKey) (*tls.Config, error) {
	blank := &x509.Certificate{}
	certificate, err := x509.CreateCertificate(rand.Reader, blank, blank, own.Public(), own)
	if err != nil {
		return nil, fmt.Errorf("make a certificate: %w", err)
	}
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		Certificates:           []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: own}},
		ClientAuth:             tls.RequireAnyClientCert,
		SessionTicketsDisabled: true,
		InsecureSkipVerify:     true, //nolint:gosec // there is no chain or name; the key itself is checked
		VerifyConnection: func(state tls.ConnectionState) error {
			if len(state.PeerCertificates) == 0 || !peer.Equal(state.PeerCertificates[0].PublicKey) {
				return errStranger
			}
			return nil
		},
	}, nil
}

// ServerConfig returns the guest's side, given its [GuestKeys].
func ServerConfig(keys string) (*tls.Config, error) {
	raw, err := hex.DecodeString(keys)
	if err != nil || len(raw) != ed25519.SeedSize+ed25519.PublicKeySize {
		return nil, errors.New(KeysVariable + " is missing or damaged")
	}
	own := ed25519.NewKeyFromSeed(raw[:ed25519.SeedSize])
	config, err := pinning(own, raw[ed25519.SeedSize:])
	if err != nil {
		return nil, err
	}
	name := []byte(serverName(public(own)))
	config.NextProtos = []string{string(Attach), string(Claim), string(Restart)}
	config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if subtle.ConstantTimeCompare([]byte(hello.ServerName), name) != 1 {
			return nil, errStranger
		}
		return nil, nil
	}
	return config, nil
}

// Knock is the daemon's side. It sends nothing but the handshake, and closes conn if it fails.
func Knock(ctx context.Context, conn net.Conn, secret string, purpose Purpose) (net.Conn, Answer, error) {
	guest := public(derive(secret, "guest"))
	config, err := pinning(derive(secret, "daemon"), guest)
	if err != nil {
		return nil, 0, errors.Join(err, conn.Close())
	}
	config.ServerName, config.NextProtos = serverName(guest), []string{string(purpose)}
	secured := Conn{tls.Client(conn, config)}
	stop := context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Unix(1, 0)) })
	var answer [1]byte
	_, err = io.ReadFull(secured, answer[:])
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		_ = conn.Close()
		return nil, 0, fmt.Errorf("greet the guest: %w", err)
	}
	return secured, Answer(answer[0]), nil
}

// Conn closes at once. A [tls.Conn] first says goodbye, for which it waits
// seconds on a peer that has stalled.
type Conn struct{ *tls.Conn }

// Close ends any Read or Write in progress.
func (c Conn) Close() error { return c.NetConn().Close() }
