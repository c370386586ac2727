package storetest

import (
	"crypto/x509"
	"encoding/pem"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// StartRedisWithTLS is [StartRedis] with a port for TLS. It returns that port's
// address, and the PEM of the private authority that signed its certificate.
func StartRedisWithTLS(t testing.TB, args ...string) (addr string, authority []byte) {
	t.Helper()
	source := httptest.NewTLSServer(nil) // for its certificate
	source.Close()
	privateKey, err := x509.MarshalPKCS8PrivateKey(source.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	authority = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: source.Certificate().Raw})
	file := filepath.Join(t.TempDir(), "redis.pem")
	require.NoError(t, os.WriteFile(file, slices.Concat(authority, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: privateKey})), 0o600))
	addr = FreeAddr(t)
	_, port, err := net.SplitHostPort(addr)
	require.NoError(t, err)
	StartRedis(t, append([]string{"--tls-port", port, "--tls-cert-file", file, "--tls-key-file", file, "--tls-auth-clients", "no"}, args...)...)
	return addr, authority
}
