package checkpoint

import (
	"io"
	"sync"

	"github.com/restic/chunker"
)

// Chunks average 128 KiB. Where they are cut is no part of the format: other
// values would only cost each session one checkpoint's deduplication.
const (
	minChunk    = 64 << 10
	averageBits = 16
	polynomial  = chunker.Pol(0x3DA3358B4DC173)
)

var splitters = sync.Pool{New: func() any { return &splitter{chunker: chunker.New(nil, polynomial)} }}

// splitter cuts a stream where its content says, so that an insertion moves no
// later boundary.
type splitter struct {
	chunker *chunker.Chunker
	source  io.Reader
	err     error // the source's
}

func newSplitter(source io.Reader) *splitter {
	s := splitters.Get().(*splitter)
	s.source, s.err = source, nil
	s.chunker.ResetWithBoundaries(s, polynomial, minChunk, maxChunk)
	s.chunker.SetAverageBits(averageBits)
	return s
}

func (s *splitter) free() {
	s.source, s.err = nil, nil
	splitters.Put(s)
}

// Read keeps the source's error from the chunker, which would ignore
// io.ErrUnexpectedEOF and read on for ever.
func (s *splitter) Read(p []byte) (n int, err error) {
	if s.err == nil {
		n, s.err = s.source.Read(p)
	}
	if s.err != nil {
		return n, io.EOF
	}
	return n, nil
}

// next returns no content at the end of the stream.
func (s *splitter) next(into *buffer) ([]byte, error) {
	chunk, _ := s.chunker.Next(into[:0]) // its only error is the end
	if s.err != nil && s.err != io.EOF { //nolint:errorlint // a wrapped EOF is a failure
		return nil, s.err
	}
	return chunk.Data, nil
}
