package format

import (
	"math"
	"unicode/utf8"
)

// clip keeps the start and the end of a text of any length, which must be
// written in whole characters.
type clip struct {
	limit      int // bytes of the final text
	head       []byte
	headClosed bool
	omitted    int    // characters between head and tail
	tail       []byte // up to twice the limit, so that it is seldom moved
}

// bound returns as much of text as limit bytes hold.
func bound(text string, limit int) excerpt {
	c := clip{limit: limit}
	c.write(text)
	return c.excerpt()
}

func (c *clip) write(text string) {
	if !c.headClosed {
		n := boundaryBefore(text, c.limit/2-len(c.head))
		c.head = append(c.head, text[:n]...)
		text = text[n:]
		c.headClosed = text != ""
	}
	if len(text) > c.limit {
		n := boundaryBefore(text, len(text)-c.limit)
		c.skip(chars(text[:n]))
		text = text[n:]
	}
	if excess := len(c.tail) + len(text) - c.limit; excess > c.limit {
		c.dropTail(boundaryBefore(c.tail, excess))
	}
	c.tail = append(c.tail, text...)
}

// skip adds a gap. A text has one gap at most, so any earlier one grows to here.
func (c *clip) skip(omitted int) {
	c.headClosed = true
	c.dropTail(len(c.tail))
	c.omitted = addCounts(c.omitted, omitted)
}

func (c *clip) dropTail(n int) {
	c.omitted = addCounts(c.omitted, chars(c.tail[:n]))
	c.tail = append(c.tail[:0], c.tail[n:]...)
}

// excerpt returns the text within the limit, which a marker counts against.
func (c *clip) excerpt() excerpt {
	if c.omitted == 0 && len(c.head)+len(c.tail) <= c.limit {
		return excerpt{head: string(c.head) + string(c.tail)}
	}
	room := c.limit - maxMarkerBytes
	headEnd := boundaryBefore(c.head, max(room/2, room-len(c.tail)))
	tailStart := boundaryAfter(c.tail, len(c.tail)-(room-headEnd))
	return excerpt{
		head:    string(c.head[:headEnd]),
		omitted: addCounts(c.omitted, chars(c.head[headEnd:])+chars(c.tail[:tailStart])),
		tail:    string(c.tail[tailStart:]),
	}
}

// addCounts adds without overflow, since a sandbox can claim any count.
func addCounts(a, b int) int { return a + min(b, math.MaxInt-a) }

// boundaryBefore returns the last place between characters that is at or
// before i, within text.
func boundaryBefore[T string | []byte](text T, i int) int {
	i = max(0, min(i, len(text)))
	for i > 0 && i < len(text) && !utf8.RuneStart(text[i]) {
		i--
	}
	return i
}

// boundaryAfter is like boundaryBefore, but looks forward.
func boundaryAfter(text []byte, i int) int {
	i = max(0, min(i, len(text)))
	for i < len(text) && !utf8.RuneStart(text[i]) {
		i++
	}
	return i
}
