package format

import (
	"cmp"
	"slices"
	"strings"
)

// MinBudget is the least budget that Render honours. It has room for every
// section's label, a few characters of each, and the warning.
const MinBudget = 200

const (
	defaultBudget = 10_000

	noOutput  = "Execution completed successfully without output."
	warning   = "[WARNING: Output was truncated due to length limits.]"
	separator = "\n\n"

	// minRoomForPath is the least room in which a marker could name a file.
	minRoomForPath = 80
)

// Options configures [Collector.Render].
type Options struct {
	// Budget is the most characters of the whole text, markers and warning
	// included. Zero means 10,000, and less than [MinBudget] means that.
	Budget int
	// Notice, if any, opens the text.
	Notice string
	// Save, if not nil, stores a file where the reader can open it and returns
	// its path. It is called for rich displays and for sections that the budget
	// cuts, twenty times at most, with names such as "1.png" and "stdout.txt".
	Save func(name string, data []byte) (path string, ok bool)
}

// Output is the outcome of a cell. All but Text is bounded by [Limits], not by
// the budget, and has a marker where it was cut.
type Output struct {
	Text           string // never empty
	Stdout, Stderr string
	Result         *string // nil if the cell had no value
	Error          *Error
	Displays       []Bundle
	Truncated      bool // something was cut, and Text ends with the warning
}

type saveFunc func(name string, data []byte) (path string, ok bool)

func (o Options) save(name string, data []byte) (string, bool) {
	if o.Save == nil {
		return "", false
	}
	path, ok := o.Save(name, data)
	return oneLine(path), ok
}

// Render returns the outputs so far, and leaves the Collector as it is.
func (c *Collector) Render(opts Options) Output {
	stdout, stderr, result := c.streams[Stdout].excerpt(), c.streams[Stderr].excerpt(), c.streams[Result].excerpt()
	out := Output{Stdout: stdout.String(), Stderr: stderr.String(), Displays: c.displays.bundles()}
	if c.hasResult {
		out.Result = new(result.String())
	}
	var failure excerpt
	if c.failure != nil {
		out.Error, failure = c.failure.fields(), c.failure.text()
	}
	sections := slices.DeleteFunc([]section{
		{label: "NOTICE: ", text: excerpt{head: strings.TrimSpace(clean(opts.Notice))}, urgent: true},
		{label: "STDOUT:\n", text: stdout, file: "stdout.txt"},
		{label: "STDERR:\n", text: stderr, file: "stderr.txt"},
		{label: "DISPLAY:\n", text: c.displays.text(c.streamBytes, opts.save), file: "displays.txt"},
		{label: "ERROR: ", text: failure, file: "error.txt", urgent: true},
		{label: "RETURN VALUE:\n", text: result, file: "result.txt"},
	}, func(s section) bool { return s.text.blank() })
	out.Text, out.Truncated = compose(sections, c.displays.lossy(), opts)
	return out
}

// section is one labelled part of the text.
type section struct {
	label  string
	text   excerpt
	file   string // the name to save it under if it is cut
	urgent bool   // it has first call on the budget
}

// compose lays out the sections. lossy says that something is missing that no
// section's marker accounts for.
func compose(sections []section, lossy bool, opts Options) (text string, truncated bool) {
	if len(sections) == 0 {
		return noOutput, false
	}
	room := max(cmp.Or(opts.Budget, defaultBudget), MinBudget) - (len(sections)-1)*len(separator)
	bodies := make([]string, len(sections))
	claims := make([]claim, len(sections))
	truncated = lossy
	for i, s := range sections {
		bodies[i] = s.text.trimmed().String()
		claims[i] = claim{need: chars(bodies[i]), urgent: s.urgent}
		room -= len(s.label)
		truncated = truncated || !s.text.whole()
	}
	var ending string
	if truncated = truncated || totalNeed(claims) > room; truncated {
		for i, share := range divide(room-len(separator)-len(warning), claims) {
			if share < claims[i].need {
				bodies[i] = sections[i].cut(share, opts.save)
			}
		}
		ending = separator + warning
	}
	for i, s := range sections {
		bodies[i] = s.label + bodies[i]
	}
	return strings.Join(bodies, separator) + ending, truncated
}

func (s section) cut(room int, save saveFunc) string {
	var remark string
	if s.file != "" && room >= minRoomForPath {
		switch path, ok := save(s.file, []byte(s.text.String())); {
		case ok && s.text.whole():
			remark = "; full text in " + path
		case ok:
			remark = "; more, but not all, in " + path
		}
	}
	return s.text.trimmed().fit(room, remark)
}
