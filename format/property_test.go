package format_test

import (
	"flag"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/kernelboxd/kernelboxd/format"
)

// TestMain fixes the seed, unless RAPID_SEED or -rapid.seed gives another.
func TestMain(m *testing.M) {
	if os.Getenv("RAPID_SEED") == "" {
		if err := flag.Set("rapid.seed", "1"); err != nil {
			panic(err)
		}
	}
	m.Run()
}

var (
	streams = []format.Stream{format.Stdout, format.Stderr, format.Result}

	plainPieces = []string{"a", "word ", "\n", "a line\n", "€", "😀"}
	noisyPieces = append([]string{
		"\r", "\r\n", "\b", "\x00", "\a", "\x1b", "\x1b[", "\x1b[31m", "\x1b[K", "\x1b[2K", "\x1b[A", "\x1b[9A",
		"\x1b]", "\x1b\\", "\x1b(", "\x80", "\xe2\x82", "\u009b",
	}, plainPieces...)

	limits  = rapid.OneOf(rapid.IntRange(128, 3000), rapid.Just(40_000), rapid.Just(1<<20))
	budgets = rapid.OneOf(rapid.IntRange(format.MinBudget, 1000), rapid.IntRange(1000, 100_000))

	markerLine = regexp.MustCompile(`\n?\[\.\.\. (\d+) characters omitted[^\]]*\]\n?`)
)

// texts joins pieces, some repeated often enough to pass every internal bound.
func texts(pieces []string) *rapid.Generator[string] {
	run := rapid.Custom(func(t *rapid.T) string {
		count := rapid.SampledFrom([]int{1, 1, 1, 1, 2, 30, 400, 6000}).Draw(t, "count")
		return strings.Repeat(rapid.SampledFrom(pieces).Draw(t, "piece"), count)
	})
	return rapid.Map(rapid.SliceOfN(run, 0, 30), func(runs []string) string { return strings.Join(runs, "") })
}

func drawCell(t *rapid.T, limit int) *format.Collector {
	noisy := texts(noisyPieces)
	c := format.NewCollector(format.Limits{Stream: limit, Displays: 20_000})
	for range rapid.IntRange(0, 12).Draw(t, "outputs") {
		switch rapid.IntRange(0, 6).Draw(t, "kind") {
		case 0:
			c.Skip(rapid.SampledFrom(streams).Draw(t, "stream"), rapid.Int().Draw(t, "chars"))
		case 1:
			mime := rapid.SampledFrom([]string{"text/plain", "text/html", "image/png", "\xff\n"}).Draw(t, "mime")
			c.Display(rapid.SampledFrom([]string{"", "id"}).Draw(t, "id"), bundle(mime, noisy.Draw(t, "data")))
		case 2:
			c.Fail(format.Error{Name: noisy.Draw(t, "name"), Value: noisy.Draw(t, "value"), Traceback: noisy.Draw(t, "trace")})
		default:
			c.Write(rapid.SampledFrom(streams).Draw(t, "stream"), noisy.Draw(t, "text"))
		}
	}
	return c
}

func isStrayControl(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' }

func TestOutputIsBoundedCleanAndHonest(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		limit, budget := limits.Draw(t, "limit"), budgets.Draw(t, "budget")
		opts := format.Options{Budget: budget, Notice: texts(noisyPieces).Draw(t, "notice"), Save: files{}.save}
		out := drawCell(t, limit).Render(opts)

		require.NotEmpty(t, strings.TrimSpace(out.Text))
		require.LessOrEqual(t, utf8.RuneCountInString(out.Text), budget)
		fields := []string{out.Stdout, out.Stderr}
		if out.Result != nil {
			fields = append(fields, *out.Result)
		}
		if out.Error != nil {
			fields = append(fields, out.Error.Name, out.Error.Value, out.Error.Traceback)
		}
		for _, field := range fields {
			require.LessOrEqual(t, len(field), limit)
		}
		for _, text := range append(fields, out.Text) {
			require.True(t, utf8.ValidString(text))
			require.False(t, strings.ContainsFunc(text, isStrayControl))
		}
		marked := strings.Contains(out.Text, "[...") || strings.Contains(out.Text, "dropped")
		require.Equal(t, marked, out.Truncated)
		require.Equal(t, marked, strings.HasSuffix(out.Text, warning))
	})
}

func TestChunkingAndEarlyRendersMakeNoDifference(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := texts(noisyPieces).Draw(t, "text")
		lim, opts := format.Limits{Stream: limits.Draw(t, "limit")}, format.Options{Budget: budgets.Draw(t, "budget")}
		whole, chunked := format.NewCollector(lim), format.NewCollector(lim)
		whole.Write(format.Stdout, text)

		sizes := rapid.SliceOfN(rapid.OneOf(rapid.IntRange(1, 4), rapid.IntRange(1, 40_000)), 1, 8).Draw(t, "sizes")
		renderAt := rapid.IntRange(0, 20).Draw(t, "renderAt")
		for i := 0; text != ""; i++ {
			n := min(sizes[i%len(sizes)], len(text))
			chunked.Write(format.Stdout, text[:n])
			text = text[n:]
			if i == renderAt {
				chunked.Render(opts)
			}
		}
		require.Equal(t, whole.Render(opts), chunked.Render(opts))
	})
}

func TestTheMarkerCountsWhatIsMissing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := "<" + texts(plainPieces).Draw(t, "text") + ">"
		c := format.NewCollector(format.Limits{Stream: limits.Draw(t, "limit")})
		c.Write(format.Stdout, text)
		out := c.Render(format.Options{Budget: budgets.Draw(t, "budget")})

		for _, shown := range []string{out.Stdout, strings.TrimSuffix(strings.TrimPrefix(out.Text, "STDOUT:\n"), warning)} {
			at := markerLine.FindStringSubmatchIndex(shown)
			if at == nil {
				require.Equal(t, text, shown)
				continue
			}
			head, tail := shown[:at[0]], shown[at[1]:]
			omitted, err := strconv.Atoi(shown[at[2]:at[3]])
			require.NoError(t, err)
			require.True(t, head != "" && strings.HasPrefix(text, head))
			require.True(t, tail != "" && strings.HasSuffix(text, tail))
			missing := text[len(head) : len(text)-len(tail)]
			// The newline before the marker may be the text's own.
			if count := utf8.RuneCountInString(missing); omitted != count {
				require.Equal(t, count-1, omitted)
				require.Equal(t, byte('\n'), missing[0])
			}
		}
	})
}
