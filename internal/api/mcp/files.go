package mcp

import (
	"bufio"
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"slices"
	"unicode/utf8"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

const (
	// pageBytes is how much of a file one call returns. As a multiple of 3, it
	// gives pages of base64 that can be joined.
	pageBytes      = 18_000
	base64Encoding = "base64"
)

var encodings = map[string][]any{"encoding": {"utf-8", base64Encoding}}

type writeFileArguments struct {
	Path     string `json:"path"`
	Content  string `json:"content"`
	Encoding string `json:"encoding,omitempty"`
	inThread
}

var writeFileTool = tool[writeFileArguments]{
	name:           "write_file",
	description:    "Create or replace a file in the sandbox, and its parent directories. Relative paths are under /workspace.",
	createsSession: true,
	choices:        encodings,
	call:           writeFile,
}

func writeFile(ctx context.Context, in Target, args writeFileArguments) (_ *sdk.CallToolResult, err error) {
	content := []byte(args.Content)
	if args.Encoding == base64Encoding {
		if content, err = base64.StdEncoding.DecodeString(args.Content); err != nil {
			return nil, fmt.Errorf("nothing was written, as content is not base64: %w", err)
		}
	}
	if err := in.Daemon.Upload(ctx, in.Thread, args.Path, bytes.NewReader(content), int64(len(content))); err != nil {
		return nil, err
	}
	return resultOf(text("Wrote %d bytes to %s.", len(content), oneLine(args.Path))), nil
}

type readFileArguments struct {
	Path     string `json:"path"`
	Offset   int64  `json:"offset,omitempty" jsonschema:"Byte to start at"`
	Encoding string `json:"encoding,omitempty"`
	inThread
}

var readFileTool = tool[readFileArguments]{
	name:        "read_file",
	description: "Read a file in the sandbox: an image as an image, anything else a page at a time.",
	readOnly:    true,
	choices:     encodings,
	call:        readFile,
}

func readFile(ctx context.Context, in Target, args readFileArguments) (*sdk.CallToolResult, error) {
	file, size, err := in.Daemon.Download(ctx, in.Thread, args.Path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if args.Offset < 0 || args.Offset > size {
		return nil, fmt.Errorf("offset must be from 0 to the file's size, %d", size)
	}
	if _, err := io.CopyN(io.Discard, file, args.Offset); err != nil {
		return nil, err
	}
	content := bufio.NewReaderSize(file, pageBytes)
	page, err := content.Peek(int(min(pageBytes, size-args.Offset)))
	if err != nil {
		return nil, err
	}
	if args.Encoding == base64Encoding {
		return pageResult(base64.StdEncoding.EncodeToString(page), args.Offset+int64(len(page)), size), nil
	}
	if args.Offset+int64(len(page)) < size {
		page = wholeCharacters(page)
	}
	switch {
	case utf8.Valid(page) && !bytes.Contains(page, []byte{0}):
		return pageResult(string(page), args.Offset+int64(len(page)), size), nil
	case args.Offset == 0 && slices.Contains(imageTypes, http.DetectContentType(page)):
		return readImage(content, size)
	}
	return nil, fmt.Errorf(`the file (%d bytes) is not UTF-8 text at offset %d. Open it with run_code, or set encoding to "base64"`, size, args.Offset)
}

func readImage(content io.Reader, size int64) (*sdk.CallToolResult, error) {
	data, err := io.ReadAll(io.LimitReader(content, maxImageBytes+1))
	if err != nil {
		return nil, err
	}
	image := asImage(data)
	if image == nil {
		return nil, fmt.Errorf("the image (%d bytes) is damaged, or over %d bytes or %d pixels a side. Make a smaller copy with run_code", size, maxImageBytes, maxImageSide)
	}
	return resultOf(image), nil
}

// pageResult keeps remarks apart from the file's own text.
func pageResult(page string, end, size int64) *sdk.CallToolResult {
	switch {
	case page == "":
		return resultOf(text("[Nothing to read: the file has %d bytes.]", size))
	case end < size:
		return resultOf(text("%s", page), text("[The file has %d bytes. Continue with offset %d.]", size, end))
	}
	return resultOf(text("%s", page))
}

// wholeCharacters drops a last character that the page's end has cut.
func wholeCharacters(page []byte) []byte {
	for start := len(page) - 1; start >= 0 && start > len(page)-utf8.UTFMax; start-- {
		if utf8.RuneStart(page[start]) && !utf8.FullRune(page[start:]) {
			return page[:start]
		}
	}
	return page
}

type listFilesArguments struct {
	Path string `json:"path,omitempty"`
	inThread
}

var listFilesTool = tool[listFilesArguments]{
	name:        "list_files",
	description: "List a directory in the sandbox, by default /workspace.",
	readOnly:    true,
	call:        listFiles,
}

func listFiles(ctx context.Context, in Target, args listFilesArguments) (*sdk.CallToolResult, error) {
	found, err := in.Daemon.ListDirectory(ctx, in.Thread, args.Path)
	if err != nil {
		return nil, err
	}
	if len(found.Entries) == 0 {
		return resultOf(text("%s is empty.", oneLine(found.Path))), nil
	}
	lines := make([]string, len(found.Entries))
	for i, entry := range found.Entries {
		switch name := oneLine(entry.Name); entry.Type {
		case "directory":
			lines[i] = name + "/"
		case "file":
			lines[i] = fmt.Sprintf("%s (%d bytes)", name, entry.Size)
		default:
			lines[i] = fmt.Sprintf("%s (%s)", name, entry.Type)
		}
	}
	return resultOf(text("%s", list(lines, maxListBytes, found.Truncated))), nil
}
