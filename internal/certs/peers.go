package certs

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"time"
)

// Trust decides whether a server is another replica. Replicas are often dialled
// by an address that their shared certificate does not name.
type Trust struct {
	Own   *Keeper        // nil if this replica serves plain HTTP
	Roots *x509.CertPool // nil is the system's
}

// ClientConfig is for a connection to the replica at host. That must show this
// replica's own certificate, or one that a trusted authority has issued either
// for host or for the first name in this replica's.
func (t Trust) ClientConfig(host string) *tls.Config {
	return &tls.Config{
		MinVersion:         tls.VersionTLS12,
		ServerName:         host,
		InsecureSkipVerify: true, //nolint:gosec // VerifyConnection does it, for more names than one
		VerifyConnection:   func(state tls.ConnectionState) error { return t.verify(host, state.PeerCertificates) },
	}
}

func (t Trust) verify(host string, chain []*x509.Certificate) error {
	if len(chain) == 0 {
		return errors.New("the replica showed no certificate")
	}
	leaf, names := chain[0], []string{host}
	if t.Own != nil {
		held := t.Own.certificates()
		for i, own := range held {
			// With the same one, even past its end, a peer is no worse than this replica.
			if own.Leaf.Equal(leaf) && (i == 0 || time.Now().Before(leaf.NotAfter)) {
				return nil
			}
		}
		if name := firstName(held[0].Leaf); name != "" {
			names = append(names, name)
		}
	}
	options := x509.VerifyOptions{Roots: t.Roots, Intermediates: x509.NewCertPool()}
	for _, intermediate := range chain[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	var err error
	for _, options.DNSName = range names {
		if _, err = leaf.Verify(options); err == nil {
			return nil
		}
	}
	return fmt.Errorf("the replica's certificate is not this one's, nor valid for any of %q; --ca-bundle adds an authority: %w", names, err)
}

// Roots are the system's authorities, and those in a PEM bundle.
func Roots(bundle []byte) *x509.CertPool {
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool() // the bundle may be enough
	}
	roots.AppendCertsFromPEM(bundle)
	return roots
}

// firstName leaves out the others, such as localhost, which strangers' certificates may have too.
func firstName(leaf *x509.Certificate) string {
	switch {
	case len(leaf.DNSNames) > 0:
		return leaf.DNSNames[0]
	case len(leaf.IPAddresses) > 0:
		return leaf.IPAddresses[0].String()
	default:
		return ""
	}
}
