package format_test

import (
	"math"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/format"
)

const (
	noOutput = "Execution completed successfully without output."
	warning  = "\n\n[WARNING: Output was truncated due to length limits.]"
)

// files records what a render saves.
type files map[string]string

func (f files) save(name string, data []byte) (string, bool) {
	f[name] = string(data)
	return "/out/" + name, true
}

func TestEverySectionInOrder(t *testing.T) {
	c := format.NewCollector(format.Limits{})
	c.Write(format.Result, "42")
	c.Fail(format.Error{Name: "Replaced"})
	c.Fail(format.Error{Name: "NameError", Value: "no df", Traceback: "line 1\n"})
	c.Display("", bundle("text/plain", "shown"))
	c.Write(format.Stderr, "heads up\n")
	c.Write(format.Stdout, "  hi\n\n")
	saved := files{}
	assert.Equal(t, format.Output{
		Text: "NOTICE: Restarted.\n\nSTDOUT:\n  hi\n\nSTDERR:\nheads up\n\nDISPLAY:\nshown\n\n" +
			"ERROR: NameError: no df\nline 1\n\nRETURN VALUE:\n42",
		Stdout:   "  hi\n\n",
		Stderr:   "heads up\n",
		Result:   new("42"),
		Error:    &format.Error{Name: "NameError", Value: "no df", Traceback: "line 1"},
		Displays: []format.Bundle{bundle("text/plain", "shown")},
	}, c.Render(format.Options{Notice: "Restarted.\n", Save: saved.save}))
	assert.Empty(t, saved)
}

func TestTheTextIsNeverEmpty(t *testing.T) {
	c := format.NewCollector(format.Limits{})
	assert.Equal(t, format.Output{Text: noOutput, Displays: []format.Bundle{}}, c.Render(format.Options{}))

	c.Write(format.Stdout, " \n\t\n")
	c.Write(format.Stderr, "\x1b[0m\x00")
	c.Write(format.Result, "")
	out := c.Render(format.Options{})
	assert.Equal(t, noOutput, out.Text)
	assert.Equal(t, new(""), out.Result)

	c.Write(format.Result, "''")
	assert.Equal(t, "RETURN VALUE:\n''", c.Render(format.Options{}).Text)
}

func TestTracebacks(t *testing.T) {
	ruler := strings.Repeat("-", 75)
	for name, tc := range map[string]struct {
		in   format.Error
		want string
	}{
		"IPython": {
			format.Error{Name: "ValueError", Value: "ten", Traceback: "\x1b[31m" + ruler + "\x1b[39m\n" +
				"\x1b[31mValueError\x1b[39m      Traceback (most recent call last)\nCell In[1], line 1\n" +
				"----> 1 int('ten')\n\n\x1b[31mValueError\x1b[39m: ten"},
			"ValueError: ten\nCell In[1], line 1\n----> 1 int('ten')",
		},
		"qualified name": {
			format.Error{Name: "Bad", Value: "x", Traceback: "Traceback (most recent call last):\n  File a\njson.decoder.Bad: x\n"},
			"Bad: x\n  File a",
		},
		"value of two lines": {format.Error{Name: "E", Value: "a\nb", Traceback: "frame\nE: a\nb"}, "E: a\nb\nframe"},
		"no value":           {format.Error{Name: "E", Traceback: "frame\nE: "}, "E\nframe"},
		"bare name":          {format.Error{Name: "E", Traceback: "frame\nE"}, "E\nframe"},
		"syntax": {
			format.Error{Name: "SyntaxError", Value: "bad (a.py, line 1)", Traceback: "  x ==\n    ^\nSyntaxError: bad"},
			"SyntaxError: bad (a.py, line 1)\n  x ==\n    ^",
		},
		"other last line": {format.Error{Name: "E", Value: "a", Traceback: "# E: a"}, "E: a\n# E: a"},
		"nothing":         {format.Error{}, "Error"},
		"hostile name":    {format.Error{Name: "\x1b[1mA\xff\nSTDOUT:"}, "A\uFFFD"},
	} {
		t.Run(name, func(t *testing.T) {
			c := format.NewCollector(format.Limits{})
			c.Fail(tc.in)
			assert.Equal(t, "ERROR: "+tc.want, c.Render(format.Options{}).Text)
		})
	}
}

func TestTheBudgetIsExact(t *testing.T) {
	c := format.NewCollector(format.Limits{})
	c.Write(format.Stdout, strings.Repeat("€", 292)+"\n")
	assert.False(t, c.Render(format.Options{Budget: 300}).Truncated)

	euros := strings.Repeat("€", 101)
	want := "STDOUT:\n" + euros + "\n[... 90 characters omitted ...]\n" + euros + warning
	assert.Equal(t, want, c.Render(format.Options{Budget: 299}).Text)
}

func TestAFloodLeavesRoomForTheRest(t *testing.T) {
	c := format.NewCollector(format.Limits{})
	printed := strings.Repeat("€", 200_000) + "\ntotal=41\n"
	trace, notice, stderr := strings.Repeat("f", 5000), strings.Repeat("n", 1000), strings.Repeat("e", 900)
	c.Write(format.Stdout, printed)
	c.Write(format.Stderr, stderr)
	c.Fail(format.Error{Name: "KeyError", Value: "'col'", Traceback: trace})
	saved := files{}
	out := c.Render(format.Options{Budget: 10_000, Notice: notice, Save: saved.save})

	assert.Contains(t, out.Text, "NOTICE: "+notice+"\n\nSTDOUT:\n€€€")
	assert.Contains(t, out.Text, "characters omitted; full text in /out/stdout.txt ...]\n")
	assert.Contains(t, out.Text, "€\ntotal=41\n\nSTDERR:\n"+stderr+"\n\nERROR: KeyError: 'col'\n"+trace+warning)
	assert.InDelta(t, 9995, utf8.RuneCountInString(out.Text), 5)
	assert.Equal(t, files{"stdout.txt": printed}, saved)
	assert.Equal(t, printed, out.Stdout)
}

func TestAHugeErrorLeavesRoomForTheRest(t *testing.T) {
	c := format.NewCollector(format.Limits{})
	printed, value := strings.Repeat("o", 4000), strings.Repeat("v", 3<<20)
	c.Write(format.Stdout, printed)
	c.Fail(format.Error{Name: "E", Value: value, Traceback: "frame\nE: " + value})
	out := c.Render(format.Options{Budget: 10_000})
	assert.Contains(t, out.Text, printed+"\n\nERROR: E: vvv")
	assert.Contains(t, out.Text, "vvv\nframe"+warning)
	assert.LessOrEqual(t, len(out.Error.Value), 1<<20)
	assert.Equal(t, "frame", out.Error.Traceback)
}

func TestTheLeastBudgetShowsEverySection(t *testing.T) {
	c := format.NewCollector(format.Limits{})
	flood := strings.Repeat("x", 1000)
	for _, s := range streams {
		c.Write(s, flood)
	}
	c.Display("", bundle("text/plain", flood))
	c.Fail(format.Error{Name: "KeyError", Value: flood})
	assert.Equal(t, "NOTICE: xxxxxxxxxxxxxxxxxxxxxx[...]\n\nSTDOUT:\nx[...]\n\nSTDERR:\nx[...]\n\nDISPLAY:\nx[...]\n\n"+
		"ERROR: KeyError: xxxxxxxxxxxx[...]\n\nRETURN VALUE:\nx[...]"+warning,
		c.Render(format.Options{Budget: 1, Notice: flood}).Text)
}

func TestTheMarkerIsTruthfulAboutTheFile(t *testing.T) {
	c := format.NewCollector(format.Limits{Stream: 1000})
	c.Write(format.Result, strings.Repeat("w", 5000))
	saved := files{}

	out := c.Render(format.Options{Budget: 300, Save: saved.save})
	assert.Contains(t, out.Text, "characters omitted; more, but not all, in /out/result.txt ...]")
	assert.Equal(t, files{"result.txt": *out.Result}, saved)

	refuse := func(string, []byte) (string, bool) { return "/out/nothing", false }
	assert.Contains(t, c.Render(format.Options{Budget: 300, Save: refuse}).Text, "characters omitted ...]")

	clear(saved)
	out = c.Render(format.Options{Budget: 5000, Save: saved.save})
	assert.Equal(t, "RETURN VALUE:\n"+*out.Result+warning, out.Text)
	assert.Empty(t, saved, "a file would hold no more than the text")
}

func TestSkip(t *testing.T) {
	c := format.NewCollector(format.Limits{})
	c.Write(format.Stdout, "start\n\x1b[3")
	c.Skip(format.Stdout, 0)
	c.Skip(format.Stdout, -5)
	require.False(t, c.Render(format.Options{}).Truncated)

	c.Skip(format.Stdout, 1000)
	c.Write(format.Stdout, "middle")
	c.Skip(format.Stdout, 1000)
	c.Write(format.Stdout, "end\n")
	assert.Equal(t, "STDOUT:\nstart\n[... 2006 characters omitted ...]\nend"+warning, c.Render(format.Options{}).Text)

	c.Skip(format.Stdout, math.MaxInt)
	assert.NotContains(t, c.Render(format.Options{}).Text, "-", "the count must not overflow")
}
