package e2e

import (
	"crypto/tls"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/e2e/internal/harness"
	"github.com/kernelboxd/kernelboxd/internal/certs/certstest"
	"github.com/kernelboxd/kernelboxd/internal/store/storetest"
)

func tlsFlags(files certstest.Files) []string {
	return []string{"--tls-cert", files.Cert, "--tls-key", files.Key}
}

func TestTLS(t *testing.T) {
	t.Parallel()
	files := harness.Authority.Issue(t, "127.0.0.1")
	d := harness.Start(t, tlsFlags(files)...)
	address, secure := strings.CutPrefix(d.URL(), "https://")
	require.True(t, secure, d.URL())

	t.Run("TheCommandLineTakesAPrivateAuthority", func(t *testing.T) {
		authority := harness.Authority.File(t)
		ls := func(succeeds bool, env string, args ...string) string {
			cmd := d.CLI(t, append([]string{"ls"}, args...)...)
			cmd.Env = append(cmd.Env, "KERNELBOX_CA_BUNDLE="+env)
			output, err := cmd.CombinedOutput()
			assert.Equal(t, succeeds, err == nil, "%s", output)
			return string(output)
		}
		ls(true, authority)
		ls(true, "", "--ca-bundle", authority)
		assert.Contains(t, ls(false, ""), "--ca-bundle or KERNELBOX_CA_BUNDLE")
		assert.Contains(t, ls(false, files.Key), "holds no PEM certificate")
		assert.Contains(t, ls(false, "", "--url", "http://"+address), "must start with https://")
	})

	t.Run("OldVersionsAreRefused", func(t *testing.T) {
		_, err := tls.Dial("tcp", address, &tls.Config{RootCAs: harness.TLS.RootCAs, MinVersion: tls.VersionTLS10, MaxVersion: tls.VersionTLS11})
		assert.ErrorContains(t, err, "remote error: tls: protocol version")
	})

	t.Run("ARenewalNeedsNoRestartAndABrokenOneDoesNoHarm", func(t *testing.T) {
		servedExpiry := func() int64 {
			conn, err := tls.Dial("tcp", address, harness.TLS)
			require.NoError(t, err)
			defer conn.Close()
			return conn.ConnectionState().PeerCertificates[0].NotAfter.Unix()
		}
		first, renewed := servedExpiry(), time.Now().Add(48*time.Hour)
		require.NoError(t, os.WriteFile(files.Cert, []byte("-----BEGIN CERT"), 0o600))
		harness.Eventually(t, "the daemon has seen the broken file", func() bool {
			require.Equal(t, first, servedExpiry())
			return strings.Contains(d.Log(), "the last good certificate stays in use")
		})
		harness.Authority.Renew(t, files, renewed, "127.0.0.1")
		harness.Eventually(t, "the new certificate is served", func() bool { return servedExpiry() == renewed.Unix() })
		awaitSamples(t, d, samples{"certificate_expiry_timestamp_seconds": float64(renewed.Unix())})
	})
}

func TestAReplicaForwardsOnlyToACertificateThatItTrusts(t *testing.T) {
	t.Parallel()
	common := []string{"--redis-url", storetest.StartRedis(t).URL, "--image", harness.Image(t)}
	withOwnCertificate := func(flags ...string) harness.Options {
		return harness.Options{Flags: append(append(tlsFlags(harness.Authority.Issue(t, "127.0.0.1")), common...), flags...)}
	}
	wary := harness.StartWith(t, withOwnCertificate())
	trusting := wary.ReplicaWith(t, withOwnCertificate("--ca-bundle", harness.Authority.File(t)))

	assert.Equal(t, wary.Key, harness.Decode[struct{ Key string }](signIn(t, trusting, signInToken(wary.Client(t)))).Key)
	signIn(t, wary, signInToken(trusting.Client(t))).Problem(http.StatusServiceUnavailable, "owner_unavailable")
	wary.AwaitLog(t, "--ca-bundle adds an authority")
	awaitSamples(t, wary, samples{`forwarded_total{outcome="unreachable"}`: 1, `failures_total{code="owner_unavailable"}`: 1})
}
