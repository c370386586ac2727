package session

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"
	"unicode/utf8"

	"github.com/kernelboxd/kernelboxd/format"
	"github.com/kernelboxd/kernelboxd/jupyterproto"
)

// Receiver takes a cell's output as it comes, in all its forms, for a program
// that reads no reply's text. Its methods must not block.
type Receiver interface {
	Began(count int) // as the kernel counts its cells
	Text(stderr bool, text string)
	Display(forms format.Bundle, isResult bool)
	Notice(sentences string)
}

// feed hands a cell's messages to a receiver, within the limits of a reply. A nil feed does nothing.
type feed struct {
	mu             sync.Mutex
	receiver       Receiver
	stdout, stderr tally // in characters, with room in bytes
	displays       tally // in displays, with room in bytes
	dropped        remarks
}

// tally follows one kind of output.
type tally struct {
	room    int
	seen    int
	repeats int // how much of what comes next has been seen already
	omitted int
}

// minDisplayBytes keeps a flood of empty displays from being free.
const minDisplayBytes = 256

func (s *session) newFeed(receiver Receiver) *feed {
	if receiver == nil {
		return nil
	}
	limits := s.manager.config.OutputLimits
	return &feed{receiver: receiver, stdout: tally{room: limits.Stream}, stderr: tally{room: limits.Stream}, displays: tally{room: limits.Displays}}
}

// hear takes one of the cell's messages.
func (c *cell) hear(msg *jupyterproto.Message) {
	c.outputs.add(msg)
	c.feed.add(msg)
}

// rewind readies the feed for the guest's record, which starts from the cell's beginning.
func (f *feed) rewind() {
	if f == nil {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, t := range []*tally{&f.stdout, &f.stderr, &f.displays} {
		t.repeats = t.seen
	}
}

// fresh counts n more, and returns how many of them are new.
func (t *tally) fresh(n int) int {
	repeated := min(max(n, 0), t.repeats)
	t.repeats -= repeated
	t.seen += max(n, 0) - repeated
	return max(n, 0) - repeated
}

type executeInput struct {
	Count int `json:"execution_count"`
}

func (f *feed) add(msg *jupyterproto.Message) {
	if f == nil {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	switch msg.Type {
	case "execute_input":
		decode(msg, func(input executeInput) { f.receiver.Began(input.Count) })
	case "stream":
		decode(msg, f.addStream)
	case "execute_result", "display_data", "update_display_data":
		decode(msg, func(display jupyterproto.DisplayData) { f.addDisplay(display, msg.Type == "execute_result") })
	case "kernelbox_omitted":
		decode(msg, f.addGap)
	}
}

func (f *feed) stream(name string) *tally {
	if name == "stderr" {
		return &f.stderr
	}
	return &f.stdout
}

func (f *feed) addStream(stream jupyterproto.Stream) {
	t, chars := f.stream(stream.Name), utf8.RuneCountInString(stream.Text)
	_, text := splitAtRune(stream.Text, chars-t.fresh(chars))
	if len(text) > t.room {
		end := t.room
		for end > 0 && !utf8.RuneStart(text[end]) {
			end--
		}
		t.omitted += utf8.RuneCountInString(text[end:])
		text, t.room = text[:end], end
	}
	if t.room -= len(text); text != "" {
		f.receiver.Text(t == &f.stderr, text)
	}
}

func (f *feed) addGap(g gap) {
	if g.Name == "display" {
		f.displays.repeats = 0 // how many it stands for is unknown, and twice is better than never
		f.dropped.add("Some displays were left out.")
		return
	}
	t := f.stream(g.Name)
	t.omitted += t.fresh(g.Chars)
}

func (f *feed) addDisplay(display jupyterproto.DisplayData, isResult bool) {
	if f.displays.fresh(1) == 0 {
		return
	}
	cut := cutsOf(display)
	for _, mime := range slices.Sorted(maps.Keys(cut.Dropped)) {
		f.dropped.add(fmt.Sprintf("The %.40s form of a result was too large, and was left out.", mime))
	}
	var text string
	if cut.Omitted > 0 && json.Unmarshal(display.Data["text/plain"], &text) == nil {
		head, tail := splitAtRune(text, cut.At)
		display.Data["text/plain"] = mustMarshal(fmt.Sprintf("%s[... %d characters omitted ...]%s", head, cut.Omitted, tail))
		f.dropped.add("The middle of a result's text was left out.")
	}
	size := minDisplayBytes
	for mime, form := range display.Data {
		size += len(mime) + len(form)
	}
	switch {
	case size > f.displays.room:
		f.displays.omitted++
	case len(display.Data) > 0:
		f.displays.room -= size
		f.receiver.Display(display.Data, isResult)
	}
}

// conclude gives the receiver the cell's notice, and says what was left out.
func (f *feed) conclude(notice string, limits format.Limits) {
	if f == nil {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	parts := append([]string{notice}, f.dropped...)
	for _, name := range []string{"stdout", "stderr"} {
		if omitted := f.stream(name).omitted; omitted > 0 {
			parts = append(parts, fmt.Sprintf("Output was truncated: %d characters of %s were left out (the limit is %s).",
				omitted, name, describeBytes(int64(limits.Stream))))
		}
	}
	if f.displays.omitted > 0 {
		parts = append(parts, fmt.Sprintf("Output was truncated: %d of the results were left out (the limit for all is %s).",
			f.displays.omitted, describeBytes(int64(limits.Displays))))
	}
	if all := sentences(parts...); all != "" {
		f.receiver.Notice(all)
	}
}
