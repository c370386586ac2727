package config

import (
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDaemonsThatStartTogetherGenerateOneKey(t *testing.T) {
	c := &Config{DataDir: filepath.Join(t.TempDir(), "new", "dir")}
	keys := make([]string, 16)
	var wg sync.WaitGroup
	for i := range keys {
		wg.Go(func() {
			var err error
			keys[i], err = c.OperatorKey()
			assert.NoError(t, err)
		})
	}
	wg.Wait()
	assert.Regexp(t, `^[0-9a-f]{64}$`, keys[0])
	assert.Len(t, slices.Compact(keys), 1)

	info, err := os.Stat(c.KeyPath())
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o600), info.Mode())
	entries, err := os.ReadDir(c.DataDir)
	require.NoError(t, err)
	assert.Len(t, entries, 1)
}

func TestEmptyKeyNeverTurnsAuthenticationOff(t *testing.T) {
	isolate(t)
	c := mustLoad(t, "api-key: ''", "--api-key=")
	key, err := c.OperatorKey()
	require.NoError(t, err)
	assert.Len(t, key, 64)

	require.NoError(t, os.WriteFile(c.KeyPath(), []byte("\n"), 0o600))
	_, err = c.OperatorKey()
	assert.ErrorContains(t, err, "remove the file")
}

func TestChosenKeyIsNotWritten(t *testing.T) {
	isolate(t)
	c := mustLoad(t, "", "--api-key=chosen\n")
	key, err := c.OperatorKey()
	require.NoError(t, err)
	assert.Equal(t, "chosen", key)
	assert.NoFileExists(t, c.KeyPath())
}

func TestTenantMayNotHaveTheGeneratedKey(t *testing.T) {
	c := &Config{DataDir: t.TempDir()}
	key, err := c.OperatorKey()
	require.NoError(t, err)
	c.Tenants = []Tenant{{Name: "acme", Keys: []string{key}}}
	_, err = c.OperatorKey()
	require.ErrorContains(t, err, `"acme" has the operator's key`)
	assert.NotContains(t, err.Error(), key)
}

func TestLocalKeyLooksWhereTheDaemonWrites(t *testing.T) {
	isolate(t)
	for _, variable := range []string{"HOME", "XDG_STATE_HOME", "KERNELBOX_DATA_DIR"} {
		t.Setenv(variable, t.TempDir())
		_, err := LocalKey("")
		require.ErrorIs(t, err, os.ErrNotExist, variable)

		want, err := mustLoad(t, "").OperatorKey()
		require.NoError(t, err)
		got, err := LocalKey("")
		require.NoError(t, err)
		assert.Equal(t, want, got, variable)
	}
}

func TestTenantsKeysComeFromAFileToo(t *testing.T) {
	isolate(t)
	tenant := func(path string) string { return "tenants: {acme: {keys: [one], keys-file: " + path + "}}" }
	c := mustLoad(t, tenant(writeFile(t, "two\r\n\nthree\n")))
	assert.Equal(t, []string{"one", "two", "three"}, c.Tenants[0].Keys)

	for path, want := range map[string]string{
		writeFile(t, "two\nhidden words\n"): "tenants.acme.keys-file: line 2 of ",
		"/no/such/file":                     "no such file",
	} {
		_, err := Load(parseFlags(t, "--config", writeFile(t, tenant(path))))
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hidden")
	}
}
