package format

import (
	"bytes"
	"unicode/utf8"
)

// redrawBytes is how far back a redraw can reach.
const redrawBytes = 16 << 10

// screen is clean text whose end can still be redrawn. Unlike a real terminal,
// it replaces a redrawn line whole: "loading\rdone" is "done", not "doneing".
type screen struct {
	settled clip
	recent  []byte // the text after settled

	// reach is how many bytes at the end of recent may be erased. It depends
	// on the text alone, whereas len(recent) depends on how that was chunked.
	reach    int
	scrolled bool // some text is out of reach
	returned bool // the cursor is at the start of the last line
}

// print adds text that has no control character but newline and tab.
func (s *screen) print(text string) {
	if text == "" {
		return
	}
	if s.returned && text[0] != '\n' {
		s.eraseLine()
	}
	s.returned = false
	s.scrolled = s.scrolled || s.reach+len(text) > redrawBytes
	s.reach = min(s.reach+len(text), redrawBytes)

	if len(text) > redrawBytes {
		split := boundaryBefore(text, len(text)-redrawBytes)
		s.settleRecent(len(s.recent))
		s.settled.write(text[:split])
		text = text[split:]
	}
	s.recent = append(s.recent, text...)
	if len(s.recent) > 2*redrawBytes {
		s.settleRecent(boundaryBefore(s.recent, len(s.recent)-redrawBytes))
	}
}

func (s *screen) settleRecent(n int) {
	s.settled.write(string(s.recent[:n]))
	s.recent = append(s.recent[:0], s.recent[n:]...)
}

// settle puts all the text so far out of reach.
func (s *screen) settle() {
	s.settleRecent(len(s.recent))
	s.scrolled = s.scrolled || s.reach > 0
	s.reach, s.returned = 0, false
}

func (s *screen) carriageReturn() { s.returned = true }

func (s *screen) backspace() {
	if r, size := utf8.DecodeLastRune(s.recent); !s.returned && r != '\n' && size <= s.reach {
		s.erase(size)
	}
}

// eraseInLine erases after the cursor (mode 0), before it (1) or both (2).
func (s *screen) eraseInLine(mode int) {
	if mode == 2 || mode == 0 && s.returned || mode == 1 && !s.returned {
		s.eraseLine()
	}
}

// eraseLine erases the last line. One that is too long to be a progress bar is
// kept, and ended instead.
func (s *screen) eraseLine() {
	if n, found := s.lastLine(); found || !s.scrolled {
		s.erase(n)
		return
	}
	s.returned = false
	s.print("\n")
}

// moveUp goes to the start of an earlier line. It erases the lines below, which
// nested progress bars draw again.
func (s *screen) moveUp(lines int) {
	for range lines {
		n, found := s.lastLine()
		if !found {
			s.settle() // or each further code would search the same text again
			break
		}
		s.erase(n + 1)
	}
	s.returned = true
}

// lastLine returns the bytes in reach after the last newline, and whether that
// newline is in reach.
func (s *screen) lastLine() (n int, found bool) {
	at := bytes.LastIndexByte(s.recent[len(s.recent)-s.reach:], '\n')
	return s.reach - at - 1, at >= 0
}

func (s *screen) erase(n int) {
	s.recent = s.recent[:len(s.recent)-n]
	s.reach -= n
}
