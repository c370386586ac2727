// Package logging is the daemon's log. It holds up no call when its reader
// stalls, and leaves out what errors quote from a sandbox.
package logging

import (
	"io"
	"log/slog"
	"slices"
	"strings"
	"time"
)

// Log writes each line before it returns, unless the output has stalled.
type Log struct {
	*slog.Logger
	// Access is for a line per request. It never waits, and its lines follow within milliseconds.
	Access *slog.Logger

	queue *queue
}

// New takes the format "text" or "json". The log must be closed.
func New(out io.Writer, format string, level slog.Level) *Log {
	logger := func(w io.Writer, replace func([]string, slog.Attr) slog.Attr) *slog.Logger {
		options := &slog.HandlerOptions{Level: level, ReplaceAttr: replace}
		if format == "json" {
			return slog.New(slog.NewJSONHandler(w, options))
		}
		return slog.New(slog.NewTextHandler(w, options))
	}
	q := newQueue(out)
	l := &Log{Logger: logger(promptly{q}, present), Access: logger(lazily{q}, nil), queue: q}
	go q.drainForever(func(lines int64) { l.Access.Error("the log was not being read, so lines were dropped", "lines", lines) })
	return l
}

// Dropped counts the lines that found no room.
func (l *Log) Dropped() int64 { return l.queue.dropped.Load() }

// Close writes the lines that wait, unless the output has stalled.
func (l *Log) Close() { l.queue.close() }

// redacter is an error whose text may quote a user's code, data or file names.
type redacter interface {
	error
	Redacted() string
}

func present(_ []string, attr slog.Attr) slog.Attr {
	switch value := attr.Value.Any().(type) {
	case error:
		attr.Value = slog.StringValue(redact(value))
	case time.Duration: // which JSON would give as nanoseconds
		attr.Value = slog.StringValue(value.String())
	}
	return attr
}

// redact returns an error's text without what it quotes from a sandbox.
func redact(err error) string {
	var causes []error
	switch err := err.(type) { //nolint:errorlint // it visits every error in the tree
	case redacter:
		return err.Redacted()
	case interface{ Unwrap() error }:
		causes = []error{err.Unwrap()}
	case interface{ Unwrap() []error }:
		causes = err.Unwrap()
	}
	before, after := err.Error(), ""
	for _, cause := range slices.Backward(causes) {
		if cause == nil {
			continue
		}
		if at := strings.LastIndex(before, cause.Error()); at >= 0 {
			before, after = before[:at], redact(cause)+before[at+len(cause.Error()):]+after
		}
	}
	return before + after
}
