// Package wire moves bytes between the daemon and a sandbox's guest: bounded
// frames, on streams that yamux multiplexes. It knows nothing of their meaning.
package wire

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// ErrProtocol means that the peer sent what no honest peer sends.
var ErrProtocol = errors.New("guest protocol violation")

// Kind says what a frame holds. A frame is its kind (1 byte), the length of its
// body (3 bytes, big-endian) and the body.
type Kind byte

// The kinds of frame.
const (
	JSON   Kind = 'J'
	Data   Kind = 'D' // part of an upload, a script, or a command's stdout
	Stderr Kind = 'E'
	End    Kind = 'Z' // the upload is whole
)

const (
	// HeaderSize is the length of a frame without its body.
	HeaderSize = 4
	// MaxBody bounds every frame.
	MaxBody = 2 << 20
	// ChunkSize bounds a frame of an upload or of a command's output.
	ChunkSize = 128 << 10
)

// Seal fills in the header of a frame, whose body starts at HeaderSize.
func Seal(kind Kind, frame []byte) []byte {
	binary.BigEndian.PutUint32(frame, uint32(kind)<<24|uint32(len(frame)-HeaderSize))
	return frame
}

// Frame copies body into a new frame.
func Frame(kind Kind, body []byte) []byte {
	return Seal(kind, append(make([]byte, HeaderSize, HeaderSize+len(body)), body...))
}

// Encode makes a JSON frame.
func Encode(v any) ([]byte, error) {
	buf := bytes.NewBuffer(make([]byte, HeaderSize, 256))
	enc := json.NewEncoder(buf)
	enc.SetEscapeHTML(false) // escaping could make a bounded record six times as long
	if err := enc.Encode(v); err != nil {
		return nil, err
	}
	if size := buf.Len() - HeaderSize; size > MaxBody {
		return nil, fmt.Errorf("a message of %d bytes is over the limit of %d", size, MaxBody)
	}
	return Seal(JSON, buf.Bytes()), nil
}

// WriteJSON sends v in one write.
func WriteJSON(w io.Writer, v any) error {
	frame, err := Encode(v)
	if err != nil {
		return err
	}
	_, err = w.Write(frame)
	return err
}

// Read reads one frame and nothing beyond it. The body is in buf if it fits.
func Read(r io.Reader, buf []byte, limit int) (Kind, []byte, error) {
	var header [HeaderSize]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return 0, nil, err
	}
	size := int(binary.BigEndian.Uint32(header[:]) & 0xffffff)
	if size > limit {
		return 0, nil, fmt.Errorf("%w: a frame of %d bytes, starting %q", ErrProtocol, size, header)
	}
	if size > cap(buf) {
		buf = make([]byte, size)
	}
	_, err := io.ReadFull(r, buf[:size])
	return Kind(header[0]), buf[:size], err
}

// ReadJSON reads one frame into v.
func ReadJSON(r io.Reader, limit int, v any) error {
	kind, body, err := Read(r, nil, limit)
	if err != nil {
		return err
	}
	return Decode(kind, body, v)
}

// Decode parses the body of what should be a JSON frame.
func Decode(kind Kind, body []byte, v any) error {
	if kind != JSON {
		return fmt.Errorf("%w: a frame of kind %q", ErrProtocol, byte(kind))
	}
	if err := json.Unmarshal(body, v); err != nil {
		return fmt.Errorf("%w: %.200s", ErrProtocol, err.Error())
	}
	return nil
}

// MaxList bounds the elements of a List.
const MaxList = 10_000

// List is a slice that refuses to decode too many elements. Bounding the bytes
// is not enough, as "{}," decodes to thirty times its size.
type List[T any] []T

// UnmarshalJSON implements json.Unmarshaler.
func (l *List[T]) UnmarshalJSON(data []byte) error {
	*l = nil
	dec := json.NewDecoder(bytes.NewReader(data))
	if open, err := dec.Token(); err != nil || open == nil {
		return err
	} else if open != json.Delim('[') {
		return errors.New("not a list")
	}
	for dec.More() {
		if len(*l) == MaxList {
			return fmt.Errorf("a list of over %d elements", MaxList)
		}
		var element T
		if err := dec.Decode(&element); err != nil {
			return err
		}
		*l = append(*l, element)
	}
	return nil
}
