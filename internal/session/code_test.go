package session

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestCleanCode(t *testing.T) {
	const clean = "if x:\n    y\n"
	for name, code := range map[string]string{
		"clean":            clean,
		"CRLF":             "if x:\r\n    y\r\n",
		"byte-order mark":  "\ufeff" + clean,
		"indented":         "  if x:\n      y\n",
		"tabs":             "\tif x:\n\t    y\n",
		"fenced":           "```python\n" + clean + "```",
		"fenced by tildes": "\n~~~\n" + clean + "~~~\n",
		"all at once":      "\ufeff  ```py\r\n  if x:\r\n      y\r\n```\r\n",
	} {
		assert.Equal(t, clean, cleanCode(code), name)
	}
	for name, code := range map[string]string{
		"a fence in a string":    "s = '''\n```\nx\n```\n'''",
		"a fence that is open":   "```python\nx",
		"blanks in a string":     "s = '''\n   \n'''",
		"a lone carriage return": "s = '''a\rb'''",
		"nothing":                "",
	} {
		assert.Equal(t, code, cleanCode(code), name)
	}
	assert.Equal(t, "s = '```'\n", cleanCode("````\ns = '```'\n````"))
	assert.Equal(t, "\nx\n\ny", cleanCode("\n    x\n\n    y"))
}

func TestDescribeDuration(t *testing.T) {
	for want, duration := range map[string]time.Duration{
		"0.25s": 250 * time.Millisecond, "60s": time.Minute, "2m30s": 150 * time.Second, "30m": 30 * time.Minute,
		"1h": time.Hour, "1h10m": 70 * time.Minute,
	} {
		assert.Equal(t, want, describeDuration(duration))
	}
}
