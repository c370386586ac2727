package jupyterproto

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"time"
	"unicode/utf8"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

const (
	protocolVersion = "5.3"
	dateLayout      = "2006-01-02T15:04:05.000000Z"
	maxHeaderBytes  = 16 << 10
	maxNameBytes    = 256 // of a msg_id or a msg_type
)

// ErrBadMessage reports a message that is malformed or wrongly signed. The
// connection that it came on is still usable.
var ErrBadMessage = errors.New("bad Jupyter message")

// What is received is read with version 2 of the JSON package. It is three
// times as fast on a flood, and it matches keys exactly: version 1 would take
// "MSG_TYPE" for "msg_type", and so see another message than the kernel does.
// These options accept what Python does, a lone surrogate or a repeated key.
var likePython = jsonv2.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))

// Message is one Jupyter message. Its parts stay encoded, so that it can be
// passed on untouched and only what is needed is decoded.
type Message struct {
	// ID, Type and ParentID repeat what Header and Parent say. Changing them
	// does not change what is sent.
	ID, Type, ParentID string

	Header, Parent, Metadata, Content json.RawMessage
	Buffers                           [][]byte
}

type header struct {
	ID       string `json:"msg_id"`
	Type     string `json:"msg_type"`
	Session  string `json:"session"`
	Username string `json:"username"`
	Date     string `json:"date"`
	Version  string `json:"version"`
}

// NewMessage returns a message that has no parent. Metadata and content must
// encode as JSON objects; nil stands for an empty one.
func NewMessage(session, msgType, id string, metadata, content any) (*Message, error) {
	if err := errors.Join(checkName("msg_id", id), checkName("msg_type", msgType)); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrBadMessage, err)
	}
	h := header{
		ID: id, Type: msgType, Session: session, Username: "kernelboxd",
		Date: time.Now().UTC().Format(dateLayout), Version: protocolVersion,
	}
	m := &Message{ID: id, Type: msgType, Parent: emptyObject()}
	var err error
	if m.Header, err = encodeObject(h); err != nil {
		return nil, badPart("header", err)
	}
	if m.Metadata, err = encodeObject(metadata); err != nil {
		return nil, badPart("metadata", err)
	}
	if m.Content, err = encodeObject(content); err != nil {
		return nil, badPart("content", err)
	}
	return m, nil
}

// ParseMessage checks the parts of a message from an untrusted source. Each
// must be a JSON object, but an empty or null parent or metadata becomes {}.
// Invalid UTF-8 is replaced; otherwise the message holds the very slices that
// it was given. Every error wraps [ErrBadMessage].
func ParseMessage(header, parent, metadata, content json.RawMessage, buffers [][]byte) (*Message, error) {
	m := &Message{
		Header:   repair(header),
		Parent:   repair(orEmpty(parent)),
		Metadata: repair(orEmpty(metadata)),
		Content:  repair(content),
		Buffers:  buffers,
	}
	var err error
	if m.ID, m.Type, err = parseHeader(m.Header); err != nil {
		return nil, badPart("header", err)
	}
	if err := errors.Join(checkName("msg_id", m.ID), checkName("msg_type", m.Type)); err != nil {
		return nil, badPart("header", err)
	}
	if m.ParentID, _, err = parseHeader(m.Parent); err != nil {
		return nil, badPart("parent_header", err)
	}
	if m.ParentID != "" {
		if err := checkName("msg_id", m.ParentID); err != nil {
			return nil, badPart("parent_header", err)
		}
	}
	if !isObject(m.Metadata) {
		return nil, badPart("metadata", errNotObject)
	}
	if !isObject(m.Content) {
		return nil, badPart("content", errNotObject)
	}
	return m, nil
}

// Decode reads the content into v, such as a *[Stream], in a single pass. Keys
// must match in case. Its error wraps [ErrBadMessage].
func (m *Message) Decode(v any) error {
	if err := jsonv2.Unmarshal(m.Content, v, likePython); err != nil {
		return badPart("content", err)
	}
	return nil
}

var errNotObject = errors.New("not a JSON object")

func badPart(part string, err error) error {
	return fmt.Errorf("%w: %s: %w", ErrBadMessage, part, err)
}

func parseHeader(raw json.RawMessage) (id, msgType string, err error) {
	if len(raw) > maxHeaderBytes {
		return "", "", fmt.Errorf("over %d bytes", maxHeaderBytes)
	}
	if !opensObject(raw) {
		return "", "", errNotObject
	}
	var h struct {
		ID   string `json:"msg_id"`
		Type string `json:"msg_type"`
	}
	err = jsonv2.Unmarshal(raw, &h, likePython)
	return h.ID, h.Type, err
}

func checkName(key, value string) error {
	if value == "" || len(value) > maxNameBytes {
		return fmt.Errorf("%s must have 1 to %d bytes", key, maxNameBytes)
	}
	return nil
}

func encodeObject(v any) (json.RawMessage, error) {
	raw, err := json.Marshal(v)
	if err != nil {
		return nil, err
	}
	if raw = orEmpty(raw); raw[0] != '{' {
		return nil, errNotObject
	}
	return raw, nil
}

func isObject(raw json.RawMessage) bool {
	return opensObject(raw) && jsontext.Value(raw).IsValid(likePython)
}

func opensObject(raw json.RawMessage) bool { return jsontext.Value(raw).Kind() == '{' }

func emptyObject() json.RawMessage { return json.RawMessage("{}") }

func orEmpty(raw json.RawMessage) json.RawMessage {
	if trimmed := bytes.TrimSpace(raw); len(trimmed) == 0 || string(trimmed) == "null" {
		return emptyObject()
	}
	return raw
}

// repair replaces invalid UTF-8, which ipykernel sends for a lone surrogate.
func repair(raw json.RawMessage) json.RawMessage {
	if utf8.Valid(raw) {
		return raw
	}
	return bytes.ToValidUTF8(raw, []byte("\uFFFD"))
}
