package config

import (
	"os"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func readManual(t *testing.T) string {
	t.Helper()
	page, err := os.ReadFile("../../docs/configuration.md")
	require.NoError(t, err)
	return string(page)
}

func TestManualListsEachSettingWithItsDefault(t *testing.T) {
	declared := map[string]string{configFile.name: ""}
	for _, d := range topLevel() {
		declared[d.name] = d.def
	}
	documented := map[string]string{}
	for _, row := range regexp.MustCompile("(?m)^\\| `--([a-z-]+)` \\| (?:`([^`]+)`)?").FindAllStringSubmatch(readManual(t), -1) {
		documented[row[1]] = row[2]
	}
	assert.Equal(t, declared, documented)
	for _, s := range tenantSettings {
		assert.Contains(t, readManual(t), "\n| `"+s.name+"` |")
	}
}

func TestManualsExamplesLoad(t *testing.T) {
	isolate(t)
	examples := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(readManual(t), -1)
	require.NotEmpty(t, examples)
	for _, example := range examples {
		assert.NotEqual(t, mustLoad(t, ""), mustLoad(t, example[1]))
	}
}
