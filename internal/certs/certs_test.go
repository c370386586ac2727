package certs

import (
	"bytes"
	"crypto/x509"
	"log/slog"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/internal/certs/certstest"
)

func load(t *testing.T, files certstest.Files) *Keeper {
	t.Helper()
	keeper, err := Load(files.Cert, files.Key, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	return keeper
}

func chainOf(k *Keeper) []*x509.Certificate { return []*x509.Certificate{k.certificates()[0].Leaf} }

func TestAHalfWrittenRenewalLeavesTheLastGoodCertificate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		authority := certstest.NewAuthority()
		files, other := authority.Issue(t, "a"), authority.Issue(t, "a")
		var log bytes.Buffer
		keeper, err := Load(files.Cert, files.Key, slog.New(slog.NewTextHandler(&log, nil)))
		require.NoError(t, err)
		first := keeper.Expiry()

		require.NoError(t, os.Rename(other.Cert, files.Cert))
		for range 3 {
			time.Sleep(checkInterval)
			assert.Equal(t, first, keeper.Expiry())
		}
		assert.Equal(t, 1, strings.Count(log.String(), "the last good certificate stays"))
		_, err = Load(files.Cert, files.Key, nil)
		assert.ErrorContains(t, err, "are not a PEM certificate and its key")

		authority.Renew(t, files, first.Add(time.Hour), "a")
		time.Sleep(checkInterval)
		assert.Equal(t, first.Add(time.Hour), keeper.Expiry())
	})
}

func TestWhichCertificatesShowAReplica(t *testing.T) {
	const host = "replica-2.example"
	ours, theirs := certstest.NewAuthority(), certstest.NewAuthority()
	own := load(t, ours.Issue(t, "kernelboxd.example", "localhost"))
	for name, test := range map[string]struct {
		peer    *Keeper
		bundle  []byte
		trusted bool
	}{
		"the same one":          {own, nil, true},
		"for its host":          {load(t, ours.Issue(t, host)), ours.PEM, true},
		"for our first name":    {load(t, ours.Issue(t, "kernelboxd.example")), ours.PEM, true},
		"for our second name":   {load(t, ours.Issue(t, "localhost")), ours.PEM, false},
		"with no bundle":        {load(t, ours.Issue(t, host)), nil, false},
		"of another authority":  {load(t, theirs.Issue(t, host, "kernelboxd.example")), ours.PEM, false},
		"for some other server": {load(t, ours.Issue(t, "mail.example")), ours.PEM, false},
	} {
		err := Trust{Own: own, Roots: Roots(test.bundle)}.verify(host, chainOf(test.peer))
		assert.Equal(t, test.trusted, err == nil, "%s: %v", name, err)
	}
	assert.Error(t, Trust{Own: own}.verify(host, nil))
}

func TestAReplicaThatRenewsLateIsTrustedUntilItsCertificateEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		authority := certstest.NewAuthority()
		files := authority.Issue(t, "a")
		trust := Trust{Own: load(t, files)}
		late := chainOf(trust.Own)
		authority.Renew(t, files, time.Now().AddDate(0, 1, 0), "a")
		time.Sleep(checkInterval)
		require.NotEqual(t, late, chainOf(trust.Own))
		assert.NoError(t, trust.verify("b", late))
		time.Sleep(time.Until(late[0].NotAfter))
		assert.Error(t, trust.verify("b", late))
	})
}
