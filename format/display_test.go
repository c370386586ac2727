package format_test

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"image"
	"image/png"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/format"
)

// bundle takes MIME types and their texts in turn.
func bundle(pairs ...string) format.Bundle {
	b := format.Bundle{}
	for i := 0; i < len(pairs); i += 2 {
		b[pairs[i]], _ = json.Marshal(pairs[i+1]) // a string always encodes
	}
	return b
}

func TestDisplayLines(t *testing.T) {
	var plot bytes.Buffer
	require.NoError(t, png.Encode(&plot, image.NewGray(image.Rect(0, 0, 64, 48))))
	page := strings.Repeat("x", 3_000_000)
	for name, tc := range map[string]struct {
		in    format.Bundle
		want  string
		saved files
	}{
		"plot": {
			bundle("image/png", base64.StdEncoding.EncodeToString(plot.Bytes())+"\n", "text/plain", "<Figure size 64x48>"),
			fmt.Sprintf("image/png 64x48, %d B, saved to /out/1.png", plot.Len()),
			files{"1.png": plot.String()},
		},
		"HTML": {
			bundle("text/html", page, "text/plain", "<IPython.core.display.HTML object>"),
			"text/html, 3.0 MB, saved to /out/1.html",
			files{"1.html": page},
		},
		"picture with a caption": {
			bundle("image/svg+xml", page[:18_000], "text/plain", "a graph"),
			"image/svg+xml, 18 KB, saved to /out/1.svg",
			files{"1.svg": page[:18_000]},
		},
		"vendor JSON": {
			format.Bundle{"application/vnd.plotly.v1+json": json.RawMessage(`{"a":1}`)},
			"application/vnd.plotly.v1+json, 7 B, saved to /out/1.json",
			files{"1.json": `{"a":1}`},
		},
		"hostile type": {bundle("../../x\n\nERROR: no", "hi"), "unknown type, 2 B, saved to /out/1.txt", files{"1.txt": "hi"}},
		"not a PNG":    {bundle("image/png", "aGk="), "image/png, 2 B, saved to /out/1.png", files{"1.png": "hi"}},
		"data frame":   {bundle("text/html", "<table>", "text/plain", "   a\n0  \x1b[1m1\n"), "   a\n0  1", files{}},
		"only a name":  {bundle("text/plain", "<object at 0x1>"), "<object at 0x1>", files{}},
		"bad base64":   {bundle("image/png", "!!"), "image/png, 4 B, not valid base64", files{}},
	} {
		t.Run(name, func(t *testing.T) {
			c := format.NewCollector(format.Limits{})
			c.Display("", tc.in)
			saved := files{}
			out := c.Render(format.Options{Save: saved.save})
			assert.Equal(t, "DISPLAY:\n"+tc.want, out.Text)
			assert.Equal(t, tc.saved, saved)
			assert.Equal(t, []format.Bundle{tc.in}, out.Displays)
			assert.NotContains(t, c.Render(format.Options{}).Text, "saved to")
		})
	}
}

func TestUpdatingAndClearingDisplays(t *testing.T) {
	c := format.NewCollector(format.Limits{Displays: 200})
	c.Display("bar", nil)
	c.Display("", bundle("text/plain", "after"))
	for i := range 1000 {
		c.UpdateDisplay("bar", bundle("text/plain", strconv.Itoa(i)))
	}
	c.UpdateDisplay("from an earlier cell", bundle("text/plain", "news"))
	assert.Equal(t, "DISPLAY:\n999\nafter\nnews", c.Render(format.Options{}).Text)

	c.DropDisplay("image/png", 1)
	c.ClearDisplays()
	assert.Equal(t, noOutput, c.Render(format.Options{}).Text)
}

func TestDroppedDisplaysAreReported(t *testing.T) {
	c := format.NewCollector(format.Limits{Displays: 1000})
	c.Display("", bundle("text/html", strings.Repeat("x", 2000), "text/plain", "a table"))
	c.DropDisplay("image/png", 30_000_000)
	out := c.Render(format.Options{})
	assert.Equal(t, "DISPLAY:\na table\ntext/html, 2 KB, dropped (over the limit)\n"+
		"image/png, 30.0 MB, dropped (over the limit)"+warning, out.Text)
	assert.Equal(t, []format.Bundle{bundle("text/plain", "a table")}, out.Displays)
}

func TestThousandsOfDisplays(t *testing.T) {
	c := format.NewCollector(format.Limits{})
	for i := range 12_000 {
		c.Display("", bundle("text/html", strconv.Itoa(i)))
	}
	saved := files{}
	out := c.Render(format.Options{Save: saved.save})
	assert.Len(t, out.Displays, 10_000)
	assert.Len(t, saved, 16)
	assert.Contains(t, out.Text, "full text in /out/displays.txt")
	assert.Contains(t, out.Text, "\n2000 more dropped (over the limit)"+warning)
}
