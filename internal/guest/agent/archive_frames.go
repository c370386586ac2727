//go:build linux

package agent

import (
	"errors"
	"io"

	"github.com/kernelboxd/kernelboxd/internal/guest"
	"github.com/kernelboxd/kernelboxd/internal/guest/wire"
)

// frameWriter gathers writes into full data frames.
type frameWriter struct {
	stream io.Writer
	frame  []byte
}

func (w *frameWriter) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		n := min(len(p)-written, cap(w.frame)-len(w.frame))
		w.frame = append(w.frame, p[written:written+n]...)
		if written += n; len(w.frame) == cap(w.frame) {
			err = w.flush()
		}
	}
	return written, err
}

func (w *frameWriter) flush() error {
	if len(w.frame) == wire.HeaderSize {
		return nil
	}
	_, err := w.stream.Write(wire.Seal(wire.Data, w.frame))
	w.frame = w.frame[:wire.HeaderSize]
	return err
}

var errCutShort = refuse(guest.CodeUploadIncomplete, "the archive was cut short")

// frameReader reads data frames up to the end mark.
type frameReader struct {
	stream    io.Reader
	buf, left []byte
	total     int64 // given so far
	ended     bool
}

func (r *frameReader) Read(p []byte) (int, error) {
	for len(r.left) == 0 && !r.ended {
		kind, body, err := wire.Read(r.stream, r.buf, wire.ChunkSize)
		if err != nil || kind != wire.Data && kind != wire.End {
			return 0, errCutShort
		}
		r.buf, r.left, r.ended = body, body, kind == wire.End
	}
	if r.ended {
		return 0, io.EOF
	}
	n := copy(p, r.left)
	r.left = r.left[n:]
	r.total += int64(n)
	return n, nil
}

// streamError explains why an archive could not be read.
func streamError(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, errCutShort) {
		return errCutShort
	}
	return refuse(guest.CodeInvalidRequest, "this is not an archive: %v", err)
}
