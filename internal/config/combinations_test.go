package config

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestSettingsThatConflictAreRefused(t *testing.T) {
	isolate(t)
	for args, want := range map[string]string{
		"--tls-cert /c": "must be given together",
		"--tls-key /k":  "must be given together",
		"--tls-cert /c --tls-key /k --advertise-url http://h": "must start with https://",
		"--runtime kubernetes --volume-driver quota":          "are for Docker",
		"--runtime kubernetes --volume-option size=1g":        "are for Docker",
	} {
		_, err := Load(parseFlags(t, strings.Fields(args)...))
		assert.ErrorContains(t, err, want, args)
	}
	assert.Equal(t, "https://h", mustLoad(t, "", "--tls-cert=/c", "--tls-key=/k", "--advertise-url=https://h").AdvertiseURL)
}
