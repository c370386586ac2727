package format

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

const (
	// maxMarkerBytes holds a marker that names no file, on its own line.
	maxMarkerBytes = len("\n[... 9223372036854775807 characters omitted ...]\n")
	bareMarker     = "[...]"

	// nearLineEnd is the most bytes that are given up to cut at a line's end.
	nearLineEnd = 200
)

// excerpt is a text that may lack its middle. A whole one is all in head.
type excerpt struct {
	head    string
	omitted int // characters
	tail    string
}

func (e excerpt) whole() bool { return e.omitted == 0 }

// String returns the text, with a marker for what it lacks.
func (e excerpt) String() string { return e.marked("") }

// marked is like String, and adds a remark to the marker.
func (e excerpt) marked(remark string) string {
	if e.whole() {
		return e.head
	}
	var before string
	if e.head != "" && !strings.HasSuffix(e.head, "\n") {
		before = "\n"
	}
	var after string
	if e.tail != "" {
		after = "\n"
	}
	return e.head + before + marker(e.omitted, remark) + after + e.tail
}

func marker(omitted int, remark string) string {
	return fmt.Sprintf("[... %d characters omitted%s ...]", omitted, remark)
}

// length returns the characters of the original text.
func (e excerpt) length() int { return addCounts(e.omitted, chars(e.head)+chars(e.tail)) }

func (e excerpt) blank() bool { return e.whole() && strings.TrimSpace(e.head) == "" }

func (e excerpt) trimmed() excerpt {
	if e.whole() {
		e.head = strings.TrimRight(e.head, "\n")
	}
	e.tail = strings.TrimRight(e.tail, "\n")
	return e
}

// join returns e, a separator and next as one text. If both have a gap, it
// lacks everything from the first to the second.
func (e excerpt) join(separator string, next excerpt) excerpt {
	switch {
	case e.whole():
		next.head = e.head + separator + next.head
		return next
	case next.whole():
		e.tail += separator + next.head
		return e
	}
	between := chars(e.tail) + chars(separator) + chars(next.head)
	return excerpt{head: e.head, omitted: addCounts(addCounts(e.omitted, between), next.omitted), tail: next.tail}
}

// shortened keeps at most n characters, from the start and the end alike.
func (e excerpt) shortened(n int) excerpt {
	end := e.tail
	if e.whole() {
		end = e.head
	}
	head := firstChars(e.head, max(n-n/2, n-chars(end)))
	if at := strings.LastIndexByte(head, '\n'); at >= 0 && isNear(len(head)-at-1, len(head)) {
		head = head[:at+1]
	}
	tail := lastChars(end, n-chars(head))
	if skipped := end[:len(end)-len(tail)]; !strings.HasSuffix(skipped, "\n") {
		if at := strings.IndexByte(tail, '\n'); at >= 0 && isNear(at, len(tail)) {
			tail = tail[at+1:]
		}
	}
	return excerpt{head: head, omitted: e.length() - chars(head) - chars(tail), tail: tail}
}

func isNear(distance, within int) bool { return distance <= min(nearLineEnd, within/3) }

// fit cuts a text that is longer than room characters. It uses the fullest
// marker that leaves some room for the text.
func (e excerpt) fit(room int, remark string) string {
	for _, remark := range []string{remark, ""} {
		if size := chars(marker(e.length(), remark)) + len("\n\n"); size <= room-room/4 {
			return e.shortened(room - size).marked(remark)
		}
	}
	// This little is of most use at the start, where an error has its name.
	return firstChars(e.head, room-len(bareMarker)) + bareMarker
}

func firstChars(text string, n int) string {
	for i := range text {
		if n <= 0 {
			return text[:i]
		}
		n--
	}
	return text
}

func lastChars(text string, n int) string {
	start := len(text)
	for ; n > 0 && start > 0; n-- {
		_, size := utf8.DecodeLastRuneInString(text[:start])
		start -= size
	}
	return text[start:]
}
