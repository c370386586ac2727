package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/term"
)

// say prints one line about the command's own doings.
func say(stderr io.Writer, message string) {
	fmt.Fprintln(stderr, "kernelboxd:", oneLine(message))
}

func oneLine(text string) string {
	var lines []string
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); line != "" {
			lines = append(lines, line)
		}
	}
	return inert(strings.Join(lines, " "))
}

// steersTerminal reports whether r could move the cursor, or reorder what is shown.
func steersTerminal(r rune) bool {
	return r != '\n' && r != '\t' && (unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r))
}

// inert spells out the characters that a terminal would obey. The spelling is
// JSON's, so JSON keeps its meaning.
func inert(text string) string {
	var b strings.Builder
	for _, r := range text {
		if steersTerminal(r) {
			fmt.Fprintf(&b, `\u%04x`, r)
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}

// tableCell quotes text that would be invisible, or would break out of its column.
func tableCell(text string) string {
	if text == "" {
		return "-"
	}
	if quoted := strconv.Quote(text); quoted[1:len(quoted)-1] != text || strings.TrimSpace(text) != text {
		return quoted
	}
	return text
}

func printJSON(w io.Writer, v any) error {
	var buf bytes.Buffer
	encoder := json.NewEncoder(&buf)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(v); err != nil {
		return err
	}
	_, err := io.WriteString(w, inert(buf.String()))
	return err
}

func isTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

// interruptible returns a reader of stdin that fails when ctx ends. A read of
// stdin itself cannot be cancelled, so one may be left to end with the process.
func interruptible(ctx context.Context, stdin io.Reader) io.ReadCloser {
	r, w := io.Pipe()
	go func() {
		defer context.AfterFunc(ctx, func() { w.CloseWithError(context.Cause(ctx)) })()
		_, err := io.Copy(w, stdin)
		w.CloseWithError(err)
	}()
	return r
}

func plural(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return strconv.Itoa(n) + " " + many
}
