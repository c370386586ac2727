// Package certstest issues certificates for tests.
package certstest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Authority is a private certificate authority.
type Authority struct {
	PEM []byte

	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
}

// NewAuthority makes one that lasts a year.
func NewAuthority() *Authority {
	a := &Authority{key: newKey(), certificate: &x509.Certificate{
		Subject: pkix.Name{CommonName: "test " + rand.Text()}, NotAfter: time.Now().AddDate(1, 0, 0),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}}
	a.PEM = a.sign(a.certificate, a.key)
	return a
}

// File writes the authority's certificate, and returns its path.
func (a *Authority) File(t testing.TB) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "ca.pem")
	require.NoError(t, os.WriteFile(path, a.PEM, 0o600))
	return path
}

// Files are the paths of a certificate and its key.
type Files struct{ Cert, Key string }

// Issue writes a certificate for the names and addresses, which lasts a day.
func (a *Authority) Issue(t testing.TB, names ...string) Files {
	t.Helper()
	dir := t.TempDir()
	files := Files{filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key")}
	a.Renew(t, files, time.Now().Add(24*time.Hour), names...)
	return files
}

// Renew writes a new certificate and key over the old.
func (a *Authority) Renew(t testing.TB, files Files, expiry time.Time, names ...string) {
	t.Helper()
	template := &x509.Certificate{NotAfter: expiry, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}}
	for _, name := range names {
		if address := net.ParseIP(name); address != nil {
			template.IPAddresses = append(template.IPAddresses, address)
		} else {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	key := newKey()
	require.NoError(t, os.WriteFile(files.Cert, a.sign(template, key), 0o600))
	require.NoError(t, os.WriteFile(files.Key, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))}), 0o600))
}

func (a *Authority) sign(template *x509.Certificate, key *ecdsa.PrivateKey) []byte {
	template.NotBefore = time.Now().Add(-time.Hour)
	der := must(x509.CreateCertificate(rand.Reader, template, a.certificate, key.Public(), a.key))
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

func newKey() *ecdsa.PrivateKey { return must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err) // the inputs are constant
	}
	return value
}
