package format

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

const (
	esc = 0x1b
	del = 0x7f

	maxParameterBytes = 64
	maxStringBytes    = 4 << 10
)

// state is where a terminal is in an escape code (ECMA-48).
type state int

const (
	inText         state = iota
	afterEscape          // ESC
	inCharset            // ESC ( and the like, which take one more byte
	inParameters         // ESC [, up to a final byte
	inString             // ESC ] and the like, up to BEL or ESC \
	inStringEscape       // ESC inside such a string
)

// terminal decodes a stream of bytes into clean text and the edits to it. It
// keeps its place between writes.
type terminal struct {
	screen  screen
	state   state
	code    []byte // the parameters or string of the current escape code
	partial string // the first bytes of a character
}

func newTerminal(limit int) terminal {
	return terminal{screen: screen{settled: clip{limit: limit}}}
}

// clean returns the whole of text as a terminal would leave it.
func clean(text string) string {
	if plainPrefix(text) == len(text) {
		return text
	}
	t := newTerminal(math.MaxInt / 4)
	t.write(text)
	return t.excerpt().String()
}

func (t *terminal) write(text string) {
	text, t.partial = t.partial+text, ""
	for text != "" {
		switch {
		case t.state == inText:
			text = text[t.readText(text):]
		case t.readCode(text[0]):
			text = text[1:]
		case t.partial != "": // an abandoned string ended inside a character
			text, t.partial = t.partial+text, ""
		}
	}
}

// readText handles a run of plain text or else one character, and returns how
// many bytes it took.
func (t *terminal) readText(text string) int {
	if n := plainPrefix(text); n > 0 {
		t.screen.print(text[:n])
		return n
	}
	if !utf8.FullRuneInString(text) {
		t.partial = strings.Clone(text)
		return len(text)
	}
	r, size := utf8.DecodeRuneInString(text)
	switch r {
	case utf8.RuneError:
		t.screen.print("\uFFFD")
	case esc:
		t.state = afterEscape
	case '\r':
		t.screen.carriageReturn()
	case '\b':
		t.screen.backspace()
	case '\f', '\v':
		t.screen.print("\n")
	}
	return size
}

// readCode offers the next byte to the current escape code, and reports whether
// it was part of it. If not, the state has moved on.
func (t *terminal) readCode(b byte) bool {
	switch t.state {
	case afterEscape:
		return t.beginCode(b)
	case inParameters:
		return t.readParameter(b)
	case inString:
		return t.readString(b)
	case inStringEscape:
		if b != '\\' {
			t.abandonString()
			t.flushPartial()
			t.state = afterEscape
			return false
		}
	case inCharset, inText:
	}
	t.state = inText
	return isFinal(b)
}

func isFinal(b byte) bool { return '0' <= b && b < del }

func (t *terminal) beginCode(b byte) bool {
	t.code = t.code[:0]
	switch b {
	case '[':
		t.state = inParameters
	case ']', 'P', 'X', '^', '_':
		t.state = inString
	case '(', ')', '*', '+', '#', '%':
		t.state = inCharset
	default:
		t.state = inText
		return isFinal(b)
	}
	return true
}

func (t *terminal) readParameter(b byte) bool {
	if ' ' <= b && b < '@' && len(t.code) < maxParameterBytes {
		t.code = append(t.code, b)
		return true
	}
	t.state = inText
	if b < '@' || b >= del {
		return false
	}
	t.obey(b)
	return true
}

// obey carries out the codes that progress bars redraw with.
func (t *terminal) obey(final byte) {
	switch final {
	case 'K':
		t.screen.eraseInLine(t.parameter())
	case 'G':
		if t.parameter() <= 1 {
			t.screen.carriageReturn()
		}
	case 'A', 'F':
		t.screen.moveUp(max(t.parameter(), 1))
	}
}

func (t *terminal) parameter() int {
	if len(t.code) == 0 {
		return 0
	}
	n, _ := strconv.Atoi(string(t.code)) // what is no number counts as the default
	return n
}

func (t *terminal) readString(b byte) bool {
	switch {
	case b == '\a':
		t.state = inText
	case b == esc:
		t.state = inStringEscape
	case b < ' ' || len(t.code) == maxStringBytes:
		t.abandonString()
		return false
	default:
		t.code = append(t.code, b)
	}
	return true
}

// abandonString prints a string that never got its terminator, so that a stray
// ESC ] swallows no output.
func (t *terminal) abandonString() {
	t.state = inText
	t.write(string(t.code))
}

func (t *terminal) flushPartial() {
	t.screen.print(strings.Repeat("\uFFFD", len(t.partial)))
	t.partial = ""
}

// finish settles all that waits on bytes that will not come.
func (t *terminal) finish() {
	if t.state == inString || t.state == inStringEscape {
		t.abandonString()
	}
	t.state = inText
	t.flushPartial()
	t.screen.settle()
}

func (t *terminal) skip(chars int) {
	t.finish()
	t.screen.settled.skip(chars)
}

// excerpt returns the text as if the stream ended here, and leaves t as it is.
func (t *terminal) excerpt() excerpt {
	ended := *t
	ended.screen.recent = slices.Clone(t.screen.recent)
	ended.screen.settled.head = slices.Clone(t.screen.settled.head)
	ended.screen.settled.tail = slices.Clone(t.screen.settled.tail)
	ended.finish()
	return ended.screen.settled.excerpt()
}
