package jupyter

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"slices"
	"unicode/utf8"

	"github.com/gorilla/websocket"

	"github.com/kernelboxd/kernelboxd/jupyterproto"
)

const (
	kernelProtocol = "v1.kernel.websocket.jupyter.org"
	maxBuffers     = 4000
)

var errBadOffsets = errors.New("its table of offsets does not fit it")

// framing is a way to put a Jupyter message in a websocket message. Encoding
// returns pieces, so that large outputs are not copied for each client.
type framing interface {
	encode(channel jupyterproto.Channel, msg *jupyterproto.Message) (kind int, pieces [][]byte)
	decode(kind int, data []byte) (*request, error)
}

// jsonFraming sends a message as one JSON object. With buffers, that is the first
// part of a binary message, after the number of parts and the offset of each,
// as big-endian uint32s.
type jsonFraming struct{}

func (jsonFraming) encode(channel jupyterproto.Channel, msg *jupyterproto.Message) (int, [][]byte) {
	opening := slices.Concat([]byte(`{"channel":"`), []byte(channel), []byte(`","msg_id":`), mustMarshal(msg.ID), []byte(`,"msg_type":`), mustMarshal(msg.Type),
		[]byte(`,"header":`), msg.Header, []byte(`,"parent_header":`), msg.Parent, []byte(`,"metadata":`), msg.Metadata, []byte(`,"content":`))
	if len(msg.Buffers) == 0 {
		return websocket.TextMessage, [][]byte{opening, msg.Content, []byte(`,"buffers":[]}`)}
	}
	count := 1 + len(msg.Buffers)
	offset := 4 * (1 + count)
	table := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, uint32(count)), uint32(offset))
	offset += len(opening) + len(msg.Content) + len("}")
	for _, buffer := range msg.Buffers {
		table = binary.BigEndian.AppendUint32(table, uint32(offset))
		offset += len(buffer)
	}
	return websocket.BinaryMessage, append([][]byte{table, opening, msg.Content, []byte("}")}, msg.Buffers...)
}

func (jsonFraming) decode(kind int, data []byte) (*request, error) {
	var buffers [][]byte
	if kind == websocket.BinaryMessage {
		offsets, err := readOffsets(data, 4, func(b []byte) uint64 { return uint64(binary.BigEndian.Uint32(b)) })
		if err != nil {
			return nil, err
		}
		parts := split(data, append(offsets, len(data)))
		data, buffers = parts[0], parts[1:]
	}
	var fields struct {
		Channel  jupyterproto.Channel `json:"channel"`
		Header   json.RawMessage      `json:"header"`
		Parent   json.RawMessage      `json:"parent_header"`
		Metadata json.RawMessage      `json:"metadata"`
		Content  json.RawMessage      `json:"content"`
	}
	if !utf8.Valid(data) || json.Unmarshal(data, &fields) != nil {
		return nil, errors.New("it is not a JSON object with a header and content")
	}
	msg, err := jupyterproto.ParseMessage(fields.Header, fields.Parent, fields.Metadata, fields.Content, buffers)
	if err != nil {
		return nil, err
	}
	return newRequest(fields.Channel, msg)
}

// v1Framing sends the number of offsets and the offsets, as little-endian
// uint64s, and between those offsets the channel, the four JSON parts and the buffers.
type v1Framing struct{}

const v1FixedParts = 5

func (v1Framing) encode(channel jupyterproto.Channel, msg *jupyterproto.Message) (int, [][]byte) {
	pieces := append([][]byte{nil, []byte(channel), msg.Header, msg.Parent, msg.Metadata, msg.Content}, msg.Buffers...)
	offset := 8 * (1 + len(pieces))
	table := binary.LittleEndian.AppendUint64(make([]byte, 0, offset), uint64(len(pieces)))
	for _, piece := range pieces {
		offset += len(piece)
		table = binary.LittleEndian.AppendUint64(table, uint64(offset))
	}
	pieces[0] = table
	return websocket.BinaryMessage, pieces
}

func (v1Framing) decode(kind int, data []byte) (*request, error) {
	if kind != websocket.BinaryMessage {
		return nil, errors.New(kernelProtocol + " has only binary messages")
	}
	offsets, err := readOffsets(data, 8, binary.LittleEndian.Uint64)
	if err != nil {
		return nil, err
	}
	if len(offsets) <= v1FixedParts || offsets[len(offsets)-1] != len(data) {
		return nil, errBadOffsets
	}
	parts := split(data, offsets)
	msg, err := jupyterproto.ParseMessage(parts[1], parts[2], parts[3], parts[4], parts[v1FixedParts:])
	if err != nil {
		return nil, err
	}
	return newRequest(jupyterproto.Channel(parts[0]), msg)
}

// readOffsets returns at least one offset. They are in order, and lie between the table and the end.
func readOffsets(data []byte, width int, read func([]byte) uint64) ([]int, error) {
	if len(data) < width {
		return nil, errBadOffsets
	}
	count := read(data)
	if count == 0 || count > maxBuffers || int(count+1)*width > len(data) {
		return nil, errBadOffsets
	}
	offsets := make([]int, 0, count+1)
	least := (count + 1) * uint64(width)
	for i := range int(count) {
		offset := read(data[(i+1)*width:])
		if offset < least || offset > uint64(len(data)) {
			return nil, errBadOffsets
		}
		offsets, least = append(offsets, int(offset)), offset
	}
	return offsets, nil
}

func split(data []byte, bounds []int) [][]byte {
	parts := make([][]byte, len(bounds)-1)
	for i := range parts {
		parts[i] = data[bounds[i]:bounds[i+1]]
	}
	return parts
}
