package format

import (
	"cmp"
	"regexp"
	"strings"
)

const maxNameBytes = minStreamBytes

// Error is why a cell failed.
type Error struct {
	Name      string `json:"name"`
	Value     string `json:"value"`
	Traceback string `json:"traceback"`
}

var (
	rulerLine   = regexp.MustCompile(`^\s*\+?[-=─]{20,}\s*$`)
	headingLine = regexp.MustCompile(`^(\S+ +)?Traceback \(most recent call last\):?\s*$`)
	modulePath  = regexp.MustCompile(`^(\w+\.)*$`)
)

// failure is an Error, cleaned and bounded.
type failure struct {
	name             string
	value, traceback excerpt
}

func newFailure(e Error, limit int) *failure {
	name := cmp.Or(oneLine(e.Name), "Error")
	value := strings.TrimSpace(clean(e.Value))
	traceback := withoutRepeat(strings.TrimRight(clean(e.Traceback), " \t\n"), name, value)
	return &failure{
		name:      strings.Clone(name[:boundaryBefore(name, maxNameBytes)]),
		value:     bound(value, limit),
		traceback: bound(withoutDecoration(traceback), limit),
	}
}

func oneLine(text string) string {
	line, _, _ := strings.Cut(strings.TrimSpace(clean(text)), "\n")
	return strings.TrimSpace(line)
}

// withoutRepeat drops the end of a traceback if it says only "name: value".
func withoutRepeat(traceback, name, value string) string {
	headline := strings.TrimSpace(name + ": " + value)
	if rest, ok := strings.CutSuffix(traceback, headline); ok {
		if lineStart := strings.LastIndexByte(rest, '\n') + 1; modulePath.MatchString(rest[lineStart:]) {
			return rest[:lineStart]
		}
	}
	// A SyntaxError's value goes on to give the place, and its last line does not.
	lineStart := strings.LastIndexByte(traceback, '\n') + 1
	if last := traceback[lineStart:]; strings.HasPrefix(last, name) && strings.HasPrefix(headline, last) {
		return traceback[:lineStart]
	}
	return traceback
}

func withoutDecoration(traceback string) string {
	var kept strings.Builder
	for line := range strings.Lines(traceback) {
		if !rulerLine.MatchString(line) && !headingLine.MatchString(line) {
			kept.WriteString(line)
		}
	}
	return strings.Trim(kept.String(), "\n")
}

func (f *failure) fields() *Error {
	return &Error{Name: f.name, Value: f.value.String(), Traceback: f.traceback.String()}
}

func (f *failure) text() excerpt {
	text := excerpt{head: f.name}
	if !f.value.blank() {
		text = text.join(": ", f.value)
	}
	if !f.traceback.blank() {
		text = text.join("\n", f.traceback)
	}
	return text
}
