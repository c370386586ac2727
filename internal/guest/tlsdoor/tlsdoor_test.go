package tlsdoor

import (
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"encoding/hex"
	"io"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const secret = "the sandbox's secret"

// door serves one connection as a guest does, and then echoes. It reports how the handshake ended.
func door(t *testing.T, config *tls.Config) (conn net.Conn, handshake <-chan error) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	conn, err = net.Dial("tcp", listener.Addr().String())
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	accepted, err := listener.Accept()
	require.NoError(t, err)
	result := make(chan error, 1)
	go func() {
		defer accepted.Close()
		server := tls.Server(accepted, config)
		err := server.Handshake()
		if result <- err; err == nil {
			_, _ = io.WriteString(server, string(Granted)+server.ConnectionState().NegotiatedProtocol)
			_, _ = io.Copy(server, server)
		}
	}()
	return conn, result
}

func guestConfig(t *testing.T, secret string) *tls.Config {
	t.Helper()
	config, err := ServerConfig(GuestKeys(secret))
	require.NoError(t, err)
	return config
}

func TestTheSecretOpensTheDoor(t *testing.T) {
	for _, purpose := range []Purpose{Attach, Claim, Restart} {
		raw, handshake := door(t, guestConfig(t, secret))
		ctx, cancel := context.WithCancel(t.Context())
		conn, answer, err := Knock(ctx, raw, secret, purpose)
		cancel() // It bounds only the knock.
		require.NoError(t, err)
		require.NoError(t, <-handshake)
		assert.Equal(t, Granted, answer)

		_, err = io.WriteString(conn, "!")
		require.NoError(t, err)
		heard := make([]byte, len(purpose)+1)
		_, err = io.ReadFull(conn, heard)
		require.NoError(t, err)
		assert.Equal(t, string(purpose)+"!", string(heard))
	}
}

func TestAnotherSandboxsSecretDoesNot(t *testing.T) {
	raw, handshake := door(t, guestConfig(t, secret))
	_, _, err := Knock(t.Context(), raw, "another", Attach)
	assert.Error(t, err)
	assert.ErrorIs(t, <-handshake, errStranger)
	assert.ErrorIs(t, raw.Close(), net.ErrClosed)
}

// Whoever may read a pod has its guest's keys, and so knows the server's name and the daemon's certificate.
func TestTheGuestsKeysDoNotMakeADaemon(t *testing.T) {
	keys, err := hex.DecodeString(GuestKeys(secret))
	require.NoError(t, err)
	guest := ed25519.NewKeyFromSeed(keys[:ed25519.SeedSize])
	daemon, err := pinning(derive(secret, "daemon"), public(guest))
	require.NoError(t, err)
	for want, spoil := range map[string]func(*tls.Config){
		errStranger.Error():     func(*tls.Config) {},
		"provide a certificate": func(c *tls.Config) { c.Certificates = nil },
		"invalid signature":     func(c *tls.Config) { c.Certificates[0].Certificate = daemon.Certificates[0].Certificate },
		"unsupported versions":  func(c *tls.Config) { c.MinVersion, c.MaxVersion = tls.VersionTLS12, tls.VersionTLS12 },
	} {
		config, err := pinning(guest, public(guest))
		require.NoError(t, err)
		config.ServerName = serverName(public(guest))
		spoil(config)
		raw, handshake := door(t, guestConfig(t, secret))
		_ = tls.Client(raw, config).Handshake() // In TLS 1.3 the client finishes first.
		assert.ErrorContains(t, <-handshake, want)
	}
}

// A pod's address passes to another pod, which must not be told the secret.
func TestTheDaemonRefusesAnotherGuest(t *testing.T) {
	welcoming := guestConfig(t, "another")
	welcoming.GetConfigForClient, welcoming.VerifyConnection = nil, nil
	raw, handshake := door(t, welcoming)
	_, _, err := Knock(t.Context(), raw, secret, Attach)
	assert.ErrorIs(t, err, errStranger)
	assert.Error(t, <-handshake)
}

func TestKnockEndsWithItsContext(t *testing.T) {
	near, far := net.Pipe()
	defer far.Close()
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		_, _ = far.Read(make([]byte, 1))
		cancel()
	}()
	_, _, err := Knock(ctx, near, secret, Attach)
	assert.ErrorIs(t, err, context.Canceled)
}

func TestDamagedKeysAreRefused(t *testing.T) {
	for _, keys := range []string{"", "zz", GuestKeys(secret)[2:], GuestKeys(secret) + "00"} {
		_, err := ServerConfig(keys)
		assert.ErrorContains(t, err, KeysVariable)
	}
}

// Pods outlive daemon upgrades.
func TestKeysAreDerivedAsEver(t *testing.T) {
	const keys = "564cfc4aa6279dadb7a948ddb0ee8f8fce26b8fb75ba5e438a464ea9bd9e30d6131a8c3029093584adb2c8c03ca1663a187de14124d7a228e37b98c92f18ee22"
	assert.Equal(t, keys, GuestKeys(secret))
	assert.Equal(t, "9124ca573dc8146d9bf170a920f3f295.kernelbox", serverName(public(derive(secret, "guest"))))
}
