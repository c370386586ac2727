package format

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"image"
	"image/gif"
	"image/jpeg"
	"image/png"
	"io"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	plainText = "text/plain"

	// maxDisplayFiles leaves a file for each of five sections, twenty in all.
	maxDisplayFiles = 15
)

// fileType says how one form of a display is stored.
type fileType struct {
	mime, extension string
	picture         bool // no text can stand in for it
	base64          bool
	measure         func(io.Reader) (image.Config, error)
}

// fileTypes is in order of preference.
var fileTypes = []fileType{
	{mime: "image/png", extension: "png", picture: true, base64: true, measure: png.DecodeConfig},
	{mime: "image/jpeg", extension: "jpg", picture: true, base64: true, measure: jpeg.DecodeConfig},
	{mime: "image/gif", extension: "gif", picture: true, base64: true, measure: gif.DecodeConfig},
	{mime: "image/webp", extension: "webp", picture: true, base64: true},
	{mime: "image/svg+xml", extension: "svg", picture: true},
	{mime: "application/pdf", extension: "pdf", picture: true, base64: true},
	{mime: "text/html", extension: "html"},
	{mime: "text/markdown", extension: "md"},
	{mime: "text/latex", extension: "tex"},
	{mime: "application/json", extension: "json"},
	{mime: "application/javascript", extension: "js"},
}

var (
	validMIME = regexp.MustCompile(`^[\w.+-]{1,32}/[\w.+-]{1,64}$`)

	// placeholder matches a text form that only names its object, such as
	// <Figure size 640x480 with 1 Axes> or alt.Chart(...).
	placeholder = regexp.MustCompile(`^\s*(<.*>|[\w.]+\(\.\.\.\))?\s*$`)
)

// text returns the body of the DISPLAY section.
func (g *gallery) text(limit int, save saveFunc) excerpt {
	files := 0
	text := clip{limit: limit}
	line := func(s string) {
		if strings.TrimSpace(s) != "" {
			text.write(s)
			text.write("\n")
		}
	}
	for i, d := range g.displays {
		line(d.bundle.summary(func(extension string, data []byte) (string, bool) {
			if files++; files > maxDisplayFiles {
				return "", false
			}
			return save(strconv.Itoa(i+1)+"."+extension, data)
		}))
		if d.dropped != "" {
			line(d.dropped + ", dropped (over the limit)")
		}
	}
	if g.overflow > 0 {
		line(fmt.Sprintf("%d more dropped (over the limit)", g.overflow))
	}
	return text.excerpt()
}

// summary returns the text form of b if that shows what it holds, and otherwise
// a line about its best form, which it saves.
func (b Bundle) summary(saveAs saveFunc) string {
	plain, _ := decodeText(b[plainText])
	plain = strings.TrimRight(clean(plain), "\n")
	kind, rich := b.bestForm()
	if !rich || !kind.picture && !placeholder.MatchString(plain) {
		return plain
	}
	data, ok := kind.decode(b[kind.mime])
	if !ok {
		return describe(kind.mime, "", len(b[kind.mime])) + ", not valid base64"
	}
	line := describe(kind.mime, kind.dimensions(data), len(data))
	if path, ok := saveAs(kind.extension, data); ok {
		line += ", saved to " + path
	}
	return line
}

// bestForm picks among the forms other than plain text.
func (b Bundle) bestForm() (fileType, bool) {
	for _, kind := range fileTypes {
		if _, ok := b[kind.mime]; ok {
			return kind, true
		}
	}
	for _, mime := range slices.Sorted(maps.Keys(b)) {
		if strings.HasSuffix(mime, "+json") {
			return fileType{mime: mime, extension: "json"}, true
		}
		if mime != plainText {
			return fileType{mime: mime, extension: "txt"}, true
		}
	}
	return fileType{}, false
}

func (t fileType) decode(raw json.RawMessage) ([]byte, bool) {
	if t.extension == "json" {
		return raw, true
	}
	text, isText := decodeText(raw)
	if !t.base64 {
		return []byte(text), true
	}
	data, err := base64.StdEncoding.DecodeString(text)
	return data, isText && err == nil
}

func (t fileType) dimensions(data []byte) string {
	if t.measure == nil {
		return ""
	}
	config, err := t.measure(bytes.NewReader(data))
	if err != nil {
		return ""
	}
	return fmt.Sprintf(" %dx%d", config.Width, config.Height)
}

// decodeText returns a JSON string's value, and any other value as it is.
func decodeText(raw json.RawMessage) (text string, isString bool) {
	if json.Unmarshal(raw, &text) != nil {
		return string(raw), false
	}
	return text, true
}

func describe(mime, dimensions string, size int) string {
	if !validMIME.MatchString(mime) {
		mime = "unknown type"
	}
	return mime + dimensions + ", " + byteSize(size)
}

func byteSize(n int) string {
	switch {
	case n < 1000:
		return fmt.Sprintf("%d B", max(n, 0))
	case n < 999_500:
		return fmt.Sprintf("%.0f KB", float64(n)/1e3)
	}
	return fmt.Sprintf("%.1f MB", float64(n)/1e6)
}
