package docker

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

const (
	stdoutFrame  = 1
	maxComplaint = 1024
)

// stream is the stdio of an exec. Input goes as it is. Output comes in frames,
// each after an 8-byte header that holds its kind and its length.
//
// Docker's own stdcopy would need a goroutine, a pipe and a buffer as large as
// the largest frame. This reads stdout straight into the caller's slice.
type stream struct {
	io.WriteCloser

	// Only Read touches these.
	frames    io.Reader
	header    [8]byte
	left      int64  // unread bytes of the current stdout frame
	complaint []byte // the start of stderr, which may say why the relay ended
}

func (s *stream) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	for s.left == 0 {
		if err := s.nextFrame(); err != nil {
			return 0, s.explain(err)
		}
	}
	n, err := s.frames.Read(p[:min(int64(len(p)), s.left)])
	s.left -= int64(n)
	if s.left > 0 {
		err = unexpected(err)
	}
	return n, s.explain(err)
}

// nextFrame reads a header, and the whole frame too unless it is stdout.
func (s *stream) nextFrame() error {
	if _, err := io.ReadFull(s.frames, s.header[:]); err != nil {
		return err
	}
	size := int64(binary.BigEndian.Uint32(s.header[4:]))
	if s.header[0] == stdoutFrame {
		s.left = size
		return nil
	}
	kept := make([]byte, min(size, int64(maxComplaint-len(s.complaint))))
	n, err := io.ReadFull(s.frames, kept)
	s.complaint = append(s.complaint, kept[:n]...)
	if err == nil {
		_, err = io.CopyN(io.Discard, s.frames, size-int64(n))
	}
	return unexpected(err)
}

func (s *stream) explain(err error) error {
	if err == nil || len(s.complaint) == 0 {
		return err
	}
	return fmt.Errorf("%w; the relay said %q", err, s.complaint)
}

// unexpected is for an error in the middle of a frame.
func unexpected(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
