package format

import (
	"encoding/binary"
	"math/bits"
	"unicode/utf8"
)

// Every byte of a flood passes through plainPrefix and chars, so both work on
// a word of eight bytes at a time.
const (
	wordBytes = 8
	lowBits   = 0x0101010101010101
	highBits  = 0x8080808080808080
)

func firstWord[T string | []byte](text T) uint64 {
	return binary.LittleEndian.Uint64([]byte(text[:wordBytes]))
}

// plainPrefix returns the length of the leading text that is valid UTF-8 and
// has no control character but newline and tab.
func plainPrefix(text string) int {
	const firstAfterC1 = 0xa0
	i := 0
	for i < len(text) {
		switch b := text[i]; {
		case b >= utf8.RuneSelf:
			r, size := utf8.DecodeRuneInString(text[i:])
			if size == 1 || r < firstAfterC1 {
				return i
			}
			i += size
		case b == del || b < ' ' && b != '\n' && b != '\t':
			return i
		default:
			i++
			for len(text)-i >= wordBytes && isPlainASCII(firstWord(text[i:])) {
				i += wordBytes
			}
		}
	}
	return i
}

func isPlainASCII(word uint64) bool {
	// Adding 0x80-b to an ASCII byte sets its high bit if it is at least b.
	printable := (word + (0x80-' ')*lowBits) &^ (word + (0x80-del)*lowBits)
	tabOrNewline := (word + (0x80-'\t')*lowBits) &^ (word + (0x80-'\n'-1)*lowBits)
	return (printable|tabOrNewline)&^word&highBits == highBits
}

// chars counts the characters of valid UTF-8: the bytes that are not 10xxxxxx.
func chars[T string | []byte](text T) int {
	n := len(text)
	for ; len(text) >= wordBytes; text = text[wordBytes:] {
		word := firstWord(text)
		n -= bits.OnesCount64(word &^ (word << 1) & highBits)
	}
	for i := range len(text) {
		if !utf8.RuneStart(text[i]) {
			n--
		}
	}
	return n
}
