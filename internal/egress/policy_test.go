package egress

import (
	"net"
	"net/netip"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPolicyMatches(t *testing.T) {
	for entry, c := range map[string]struct{ yes, no string }{
		"Example.COM.":      {"example.com:80 EXAMPLE.com.:443 ｅxample。com:443", "example.com:22 a.example.com:80 example.com.evil.test:80 exаmple.com:80"},
		"*.example.com":     {"a.example.com:443 a.b_c.example.com:80", "example.com:443 badexample.com:443 a.example.com:8443"},
		"example.com:8443":  {"example.com:8443", "example.com:443"},
		"bücher.test":       {"xn--bcher-kva.test:443 BÜCHER.test:443", "bucher.test:443"},
		"pypi":              {"pypi.org:443 files.pythonhosted.org:443", "pypi:443 test.pypi.org:443"},
		"*":                 {"a.test:443 " + publicIP + ":80", "a.test:25"},
		"*:8080":            {"a.test:8080", "a.test:80"},
		publicIP:            {publicIP + ":80 [::ffff:" + publicIP + "]:443", "93.184.216.35:80"},
		"2606:2800::1":      {"[2606:2800:0::1]:443", "[2606:2800::1]:1"},
		"[2606:2800::1]":    {"[2606:2800::1]:80", "[2606:2800::2]:80"},
		"[2606:2800::1]:22": {"[2606:2800::1]:22", "[2606:2800::1]:443"},
	} {
		policy, err := ParsePolicy([]string{entry}, nil)
		require.NoError(t, err)
		require.False(t, policy.Empty())
		for want, addresses := range map[bool]string{true: c.yes, false: c.no} {
			for address := range strings.FieldsSeq(addresses) {
				host, port, err := net.SplitHostPort(address)
				require.NoError(t, err)
				to, err := parseTarget(host, port)
				require.NoError(t, err)
				assert.Equal(t, want, policy.grant(to).allowed, "%s under %s", address, entry)
				assert.False(t, Policy{}.grant(to).allowed)
			}
		}
	}
	require.True(t, Policy{}.Empty())
}

func TestBadEntriesAreNamed(t *testing.T) {
	for _, entry := range []string{
		"", ":80", "https://a.test", "a.test/x", "10.0.0.0/8", "a.test:0", "a.test:65536", "a.test:", "a b", "u@a.test",
		"a.*.test", "*a.test", "*.", "*.1.2.3.4", "2130706433", "fe80::1%eth0", "127.0.0.1", "[::1]:80",
	} {
		_, err := ParsePolicy([]string{"ok.test", entry}, nil)
		assert.ErrorContains(t, err, "allowed host "+strconv.Quote(entry))
	}
	_, err := ParsePolicy(nil, []string{"*"})
	require.ErrorContains(t, err, `allowed private host "*"`)
}

func TestPublicAddresses(t *testing.T) {
	for want, addrs := range map[bool]string{
		true: "93.184.216.34 100.63.255.255 100.128.0.0 172.32.0.0 223.255.255.255 2606:2800::1 " +
			"::ffff:93.184.216.34 64:ff9b::93.184.216.34 2002:5db8:d822::1",
		false: "0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.1 127.0.0.1 127.255.255.254 169.254.1.1 172.31.255.255 192.0.0.8 192.0.2.1 " +
			"192.168.1.1 198.19.0.1 203.0.113.1 224.0.0.1 240.0.0.1 255.255.255.255 :: ::1 ::127.0.0.1 ::ffff:127.0.0.1 " +
			"::ffff:0:10.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 2002:7f00:1:: 2002:a9fe:101::1 2001::1 2001:db8::1 100::1 " +
			"fc00::1 fd12::1 fe80::1 fec0::1 ff02::1 2606:2800::1%eth0",
	} {
		for addr := range strings.FieldsSeq(addrs) {
			assert.Equal(t, want, isPublic(netip.MustParseAddr(addr)), addr)
		}
	}
	require.False(t, isPublic(netip.Addr{}))
}

func FuzzCanonicalHost(f *testing.F) {
	for _, seed := range []string{"Example.com.", "bücher.test", "::FFFF:1.2.3.4", "１２７.0.0.1", "a\r\nb", "0x7f.1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, host string) {
		canonical, err := canonicalHost(host)
		if err != nil {
			return
		}
		require.Regexp(t, `^[a-z0-9_.:-]{1,253}$`, canonical)
		again, err := canonicalHost(canonical)
		require.NoError(t, err)
		require.Equal(t, canonical, again)
	})
}
