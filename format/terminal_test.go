package format_test

import (
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kernelboxd/kernelboxd/format"
)

func stdoutOf(chunks ...string) string {
	c := format.NewCollector(format.Limits{})
	for _, chunk := range chunks {
		c.Write(format.Stdout, chunk)
	}
	return c.Render(format.Options{}).Stdout
}

func eachByte(text string) []string {
	chunks := make([]string, len(text))
	for i := range len(text) {
		chunks[i] = text[i : i+1]
	}
	return chunks
}

func TestCleaning(t *testing.T) {
	long := strings.Repeat("€", 20_000)
	for name, tc := range map[string]struct{ in, want string }{
		"colour":            {"\x1b[1;31mred\x1b[0m\x1b(B\x1b[?25h\n", "red\n"},
		"CRLF":              {"a\r\nb\r\r\n", "a\nb\n"},
		"redraw":            {"a\nloading\rdone\n", "a\ndone\n"},
		"final CR":          {"1%\r100%\r", "100%"},
		"colour after CR":   {"100%\r\x1b[0m\n", "100%\n"},
		"tqdm":              {"\r  0%|  |\r 50%|█ |\r100%|██|\n", "100%|██|\n"},
		"tqdm wiped":        {"\r 50%\r    \rdone\n", "done\n"},
		"nested tqdm":       {"go\n\rout 0\n\rin 0\x1b[A\n\rin 1\x1b[A\rout 1\n", "go\nout 1\n"},
		"live table":        {"go\na 1\nb 1\r\x1b[2K\x1b[1A\x1b[2Ka 2\nb 2\n", "go\na 2\nb 2\n"},
		"up from the top":   {"a\x1b[99999999999Ab", "a\nb"},
		"column one":        {"old\x1b[1Gnew", "new"},
		"backspace":         {"a\n\b50€\b\b\b99", "a\n99"},
		"erase line":        {"old\x1b[2Knew", "new"},
		"erase after CR":    {"old\r\x1b[K\n", "\n"},
		"erase at line end": {"grep\x1b[m\x1b[K hit", "grep hit"},
		"long line is kept": {long + "\rdone", long + "\ndone"},
		"after a long line": {long + "\n1%\r2%", long + "\n2%"},
		"title":             {"\x1b]0;title\aa", "a"},
		"link":              {"\x1b]8;;http://a\x1b\\text\x1b]8;;\x1b\\", "text"},
		"OSC to line end":   {"\x1b]lost?\nno", "lost?\nno"},
		"OSC to the end":    {"a\x1b]b", "ab"},
		"OSC to a code":     {"\x1b]a\x1b[0mb", "ab"},
		"endless OSC":       {"\x1b]" + long, long},
		"torn code":         {"a\x1b[31\nb\x1b", "a\nb"},
		"controls":          {"a\x00\a\x7f\u009b\tb\fc", "a\tb\nc"},
		"invalid UTF-8":     {"ok\x80\x00end", "ok\uFFFDend"},
		"torn character":    {"\xe2\x82a\xe2", "\uFFFD\uFFFDa\uFFFD"},
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, tc.want, stdoutOf(tc.in))
			assert.Equal(t, tc.want, stdoutOf(eachByte(tc.in)...))
		})
	}
}

func TestEveryByteIsJudgedAlikeWhereverItLies(t *testing.T) {
	for b := range 256 {
		for at := range 10 {
			text := strings.Repeat("~", at) + string([]byte{byte(b)}) + strings.Repeat(" ", 10)
			assert.Equal(t, stdoutOf(eachByte(text)...), stdoutOf(text), "%q", text)
		}
	}
}

func liveHeap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestMemoryStaysFlat(t *testing.T) {
	for name, unit := range map[string]string{
		"lines":    "a line of output\n",
		"one line": "€x",
		"redraws":  "\x1b[32mprogress so far\r",
		"open OSC": "\x1b]" + strings.Repeat("x", 100_000),
	} {
		t.Run(name, func(t *testing.T) {
			chunk := strings.Repeat(unit, 256<<10/len(unit))
			before := liveHeap()
			c := format.NewCollector(format.Limits{Stream: 64 << 10})
			for range 64 {
				c.Write(format.Stdout, chunk)
			}
			assert.Less(t, liveHeap()-before, int64(1<<20))
			assert.LessOrEqual(t, len(c.Render(format.Options{}).Stdout), 64<<10)
		})
	}
}

func BenchmarkWrite(b *testing.B) {
	for name, unit := range map[string]string{"ASCII": "a line of output\n", "multibyte": "€"} {
		b.Run(name, func(b *testing.B) {
			chunk := strings.Repeat(unit, 256<<10/len(unit))
			c := format.NewCollector(format.Limits{})
			b.SetBytes(int64(len(chunk)))
			for b.Loop() {
				c.Write(format.Stdout, chunk)
			}
		})
	}
}
