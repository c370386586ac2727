package mcp

import (
	"bytes"
	"fmt"
	"image"
	_ "image/gif" // for image.DecodeConfig
	_ "image/jpeg"
	_ "image/png"
	"net/http"
	"strconv"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

// Model providers refuse a whole conversation that holds an image past these.
const (
	maxImageBytes = 3_750_000 // 5 MB as base64
	maxImageSide  = 8000
)

// maxListBytes bounds a list of files or variables.
const maxListBytes = 10_000

var imageTypes = []string{"image/png", "image/jpeg", "image/gif", "image/webp"}

func text(format string, args ...any) sdk.Content {
	return &sdk.TextContent{Text: fmt.Sprintf(format, args...)}
}

func resultOf(content ...sdk.Content) *sdk.CallToolResult {
	return &sdk.CallToolResult{Content: content}
}

// asImage returns nil unless a model can take data as an image. It goes by the
// bytes, since a name or a declared type is whatever a cell chose.
func asImage(data []byte) *sdk.ImageContent {
	if len(data) > maxImageBytes {
		return nil
	}
	mediaType := http.DetectContentType(data)
	if mediaType != "image/webp" {
		size, _, err := image.DecodeConfig(bytes.NewReader(data))
		if err != nil || max(size.Width, size.Height) > maxImageSide {
			return nil
		}
	}
	return &sdk.ImageContent{Data: data, MIMEType: mediaType}
}

// list joins as many lines as fit in room bytes, and says when there were more.
func list(lines []string, room int, truncated bool) string {
	kept := 0
	for kept < len(lines) && len(lines[kept]) < room {
		room -= len(lines[kept]) + 1
		kept++
	}
	switch left := len(lines) - kept; {
	case truncated:
		lines = append(lines[:kept:kept], "[More are not listed.]")
	case left > 0:
		lines = append(lines[:kept:kept], fmt.Sprintf("[%d more are not listed.]", left))
	}
	return strings.Join(lines, "\n")
}

// oneLine quotes a name that could pass for more than one entry of a list.
func oneLine(name string) string {
	if strings.ContainsFunc(name, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(name)
	}
	return name
}
