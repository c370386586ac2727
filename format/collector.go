// Package format turns the outputs of a cell into the text that a model reads.
//
// A [Collector] takes the outputs as they come, in bounded memory however many
// there are. It removes escape codes and collapses redraws as it goes.
// [Collector.Render] then fits what is left into a budget and marks every cut.
// The package does no I/O.
package format

import (
	"cmp"
	"encoding/json"
)

const (
	defaultStreamBytes  = 1 << 20
	defaultDisplayBytes = 16 << 20
	minStreamBytes      = 128
)

// Limits bounds what a [Collector] keeps.
type Limits struct {
	// Stream is the bytes kept of each stream, taken from its start and its
	// end. Zero means 1 MiB, and the least is 128.
	Stream int
	// Displays is the bytes kept of all displays together. Zero means 16 MiB.
	Displays int
}

// Stream is one of the texts that a cell produces.
type Stream int

// The streams of a cell. Result is the text form of its value.
const (
	Stdout Stream = iota
	Stderr
	Result
)

// Bundle is one display in each of its forms: JSON values by MIME type.
type Bundle map[string]json.RawMessage

// Collector gathers the outputs of one cell. It is not safe for concurrent use.
type Collector struct {
	streamBytes int
	streams     [Result + 1]terminal
	hasResult   bool
	displays    gallery
	failure     *failure
}

// NewCollector returns an empty Collector.
func NewCollector(limits Limits) *Collector {
	c := &Collector{
		streamBytes: max(cmp.Or(limits.Stream, defaultStreamBytes), minStreamBytes),
		displays:    gallery{limit: cmp.Or(limits.Displays, defaultDisplayBytes)},
	}
	for i := range c.streams {
		c.streams[i] = newTerminal(c.streamBytes)
	}
	return c
}

// Write adds text to a stream. How the text is split into calls makes no
// difference, even inside an escape code or a character.
func (c *Collector) Write(s Stream, text string) {
	c.hasResult = c.hasResult || s == Result
	c.streams[s].write(text)
}

// Skip records that chars characters of a stream were left out at this place
// before they reached the Collector.
func (c *Collector) Skip(s Stream, chars int) {
	if chars > 0 {
		c.hasResult = c.hasResult || s == Result
		c.streams[s].skip(chars)
	}
}

// Display adds a display, or replaces the one that has the same non-empty id.
// The Collector keeps the values of b, which must not be changed afterwards.
func (c *Collector) Display(id string, b Bundle) { c.displays.put(id, b) }

// UpdateDisplay replaces the display with this id. One that an earlier cell
// made is added, since the reader would otherwise never see the update.
func (c *Collector) UpdateDisplay(id string, b Bundle) {
	if id != "" {
		c.displays.put(id, b)
	}
}

// DropDisplay records a display that was too large to reach the Collector.
func (c *Collector) DropDisplay(mime string, bytes int) {
	c.displays.add(display{dropped: describe(mime, "", bytes)})
}

// ClearDisplays forgets the displays so far, dropped ones too.
func (c *Collector) ClearDisplays() { c.displays = gallery{limit: c.displays.limit} }

// Fail sets the cell's error, in place of any earlier one. The traceback loses
// its colour, its rulers, its heading and a last line that repeats the error.
func (c *Collector) Fail(e Error) { c.failure = newFailure(e, c.streamBytes) }
