package rest

import (
	"encoding/base64"
	"strings"
	"unicode/utf8"

	"github.com/kernelboxd/kernelboxd/internal/session"
)

// commandOutput keeps the start of what a command writes.
type commandOutput struct {
	room   int64 // bytes of both streams together
	base64 bool
	onText func(stream, text string) // may be nil

	stdout, stderr commandStream
	combined       []byte
	truncated      bool
}

type commandStream struct {
	data   []byte
	passed int // what follows is part of a character, held so that the other stream cannot split it
}

func (o *commandOutput) add(stderr bool, data []byte) {
	if int64(len(data)) > o.room {
		data, o.truncated = data[:o.room], true
	}
	o.room -= int64(len(data))
	name, stream := session.OutputStdout, &o.stdout
	if stderr {
		name, stream = session.OutputStderr, &o.stderr
	}
	stream.data = append(stream.data, data...)
	end := len(stream.data)
	if !o.base64 {
		end = wholeCharacters(stream.data)
	}
	o.pass(name, stream, end)
}

func (o *commandOutput) pass(name string, stream *commandStream, end int) {
	if end <= stream.passed {
		return
	}
	piece := stream.data[stream.passed:end]
	stream.passed = end
	o.combined = append(o.combined, piece...)
	if o.onText != nil {
		o.onText(name, o.encode(piece))
	}
}

// wholeCharacters returns the length of data without a last character that is incomplete.
func wholeCharacters(data []byte) int {
	for start := len(data) - 1; start >= 0 && start > len(data)-utf8.UTFMax; start-- {
		if utf8.RuneStart(data[start]) && !utf8.FullRune(data[start:]) {
			return start
		}
	}
	return len(data)
}

func (o *commandOutput) encode(data []byte) string {
	if o.base64 {
		return base64.StdEncoding.EncodeToString(data)
	}
	return strings.ToValidUTF8(string(data), "\uFFFD")
}

func (o *commandOutput) finish() commandReply {
	o.pass(session.OutputStdout, &o.stdout, len(o.stdout.data))
	o.pass(session.OutputStderr, &o.stderr, len(o.stderr.data))
	return commandReply{Output: o.encode(o.combined), Stdout: o.encode(o.stdout.data), Stderr: o.encode(o.stderr.data), Truncated: o.truncated}
}
