package egress

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCoversOnlyWhatIsWhollyAllowed(t *testing.T) {
	for allowed, c := range map[string]struct{ yes, no string }{
		"a.test":      {"a.test A.test a.test:443", "* *.a.test b.a.test a.test:22 a.test/path"},
		"*.a.test":    {"b.a.test *.a.test *.b.a.test", "* a.test *.test ba.test"},
		"a.test:8443": {"a.test:8443", "a.test a.test:443"},
		"*":           {"* *.test a.test " + publicIP, "*:22 127.0.0.1 10.0.0.1 10.0.0.0/8"},
	} {
		policy, err := ParsePolicy([]string{allowed}, nil)
		require.NoError(t, err)
		for entry := range strings.FieldsSeq(c.yes) {
			assert.True(t, policy.Covers(entry), "%s covers %s", allowed, entry)
		}
		for entry := range strings.FieldsSeq(c.no) {
			assert.False(t, policy.Covers(entry), "%s covers %s", allowed, entry)
		}
	}
}

func TestNarrowingAddsNothing(t *testing.T) {
	wide, err := ParsePolicy([]string{"a.test", "b.test"}, nil)
	require.NoError(t, err)
	narrow := wide.Narrowed([]string{"a.test", "c.test", "not/valid"})
	for host, want := range map[string]bool{"a.test": true, "b.test": false, "c.test": false} {
		to := target{host: host, port: 443}
		assert.Equal(t, want, narrow.grant(to).allowed && !narrow.givesUp(to), host)
		assert.False(t, wide.givesUp(to), host)
		assert.True(t, wide.Narrowed(nil).givesUp(to), host)
	}
}
