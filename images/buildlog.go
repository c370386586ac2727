package images

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
)

const (
	tailLines    = 25
	maxLineBytes = 2000
)

var (
	colour = regexp.MustCompile(`\x1b\[[0-9;]*m`)
	// The builder's own book-keeping.
	chatter = regexp.MustCompile(`^( ---> |Removing intermediate container |Successfully built [0-9a-f]{12}$)`)
	// The user and password in a URL.
	userinfo = regexp.MustCompile(`://[^/\s]*@`)
)

// buildLog turns the engine's JSON events into plain lines, and keeps the last
// few to explain a failure.
type buildLog struct {
	out     io.Writer
	partial string // a line that has not ended yet
	last    []string
}

func newBuildLog(out io.Writer) *buildLog {
	if out == nil {
		out = io.Discard
	}
	return &buildLog{out: out}
}

// follow reads the events of a pull or a build to their end, and returns the
// failure that they report.
func (l *buildLog) follow(events io.Reader) error {
	defer l.write("\n")
	decoder := json.NewDecoder(events)
	for {
		var event struct {
			Stream, Status, ID, Progress string
			ErrorDetail                  *struct{ Message string }
		}
		switch err := decoder.Decode(&event); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case event.ErrorDetail != nil:
			return errors.New(event.ErrorDetail.Message)
		case event.Status != "" && event.Progress == "":
			l.line(strings.TrimSpace(event.Status + " " + event.ID))
		default:
			l.write(event.Stream)
		}
	}
}

func (l *buildLog) write(text string) {
	for piece := range strings.Lines(text) {
		if len(l.partial) < maxLineBytes {
			l.partial += piece
		}
		if strings.HasSuffix(piece, "\n") {
			l.line(l.partial)
			l.partial = ""
		}
	}
}

func (l *buildLog) line(text string) {
	text = strings.TrimRight(colour.ReplaceAllString(text, ""), " \r\n")
	if text == "" || chatter.MatchString(text) {
		return
	}
	text = userinfo.ReplaceAllString(text, "://****@")
	if len(text) > maxLineBytes {
		text = strings.ToValidUTF8(text[:maxLineBytes], "") + "..."
	}
	l.last = append(l.last[max(0, len(l.last)+1-tailLines):], text)
	_, _ = fmt.Fprintln(l.out, text) // A closed terminal is no reason to stop a build.
}

func (l *buildLog) tail() string { return strings.Join(l.last, "\n") }
