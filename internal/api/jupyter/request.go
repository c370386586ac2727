package jupyter

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/kernelboxd/kernelboxd/internal/session"
	"github.com/kernelboxd/kernelboxd/jupyterproto"
)

// maxHeaderValueBytes also keeps out numbers that Python refuses to read.
const maxHeaderValueBytes = 1 << 10

// request is a message from a client.
type request struct {
	*jupyterproto.Message
	channel jupyterproto.Channel
	sender  string // the session in its header

	// Of an execute_request only.
	cell    *session.NotebookCell
	aborted bool // an earlier cell failed; guarded by the client's mu
}

func newRequest(channel jupyterproto.Channel, msg *jupyterproto.Message) (r *request, err error) {
	switch channel {
	case "":
		channel = jupyterproto.Shell // as Jupyter Server assumes
	case jupyterproto.Shell, jupyterproto.Control, jupyterproto.Stdin:
	default:
		return nil, errors.New("the channel must be shell, control or stdin")
	}
	if err := checkHeader(msg.Header); err != nil {
		return nil, err
	}
	r = &request{Message: msg, channel: channel, sender: sessionIn(msg.Header)}
	if channel == jupyterproto.Shell && msg.Type == "execute_request" {
		r.cell, err = readCell(msg)
	}
	return r, err
}

// checkHeader admits only what a kernel is sure to read, and to send back.
func checkHeader(header json.RawMessage) error {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(header, &fields); err != nil {
		return err
	}
	for name, value := range fields {
		if len(value) > maxHeaderValueBytes || value[0] == '{' || value[0] == '[' {
			return fmt.Errorf("the header's %.32q must be a short, plain value", name)
		}
	}
	return nil
}

func readCell(msg *jupyterproto.Message) (*session.NotebookCell, error) {
	var content struct {
		Code            *string           `json:"code"`
		Silent          bool              `json:"silent"`
		StoreHistory    *bool             `json:"store_history"`
		AllowStdin      bool              `json:"allow_stdin"`
		StopOnError     *bool             `json:"stop_on_error"`
		UserExpressions map[string]string `json:"user_expressions"`
	}
	if msg.Decode(&content) != nil || content.Code == nil {
		return nil, errors.New("an execute_request must have code, and fields of the protocol's types")
	}
	var metadata struct {
		CellID string `json:"cellId"`
	}
	_ = json.Unmarshal(msg.Metadata, &metadata) // the rest is the front end's own
	return &session.NotebookCell{Request: msg, CellID: metadata.CellID, Content: jupyterproto.ExecuteRequest{
		Code:            *content.Code,
		Silent:          content.Silent,
		StoreHistory:    content.StoreHistory == nil || *content.StoreHistory,
		AllowStdin:      content.AllowStdin,
		StopOnError:     content.StopOnError == nil || *content.StopOnError,
		UserExpressions: content.UserExpressions,
	}}, nil
}

// isParentOf looks at the session too, since simple clients all number their messages from 1.
func (r *request) isParentOf(msg *jupyterproto.Message) bool {
	return msg.ParentID == r.ID && sessionIn(msg.Parent) == r.sender
}

// replyType is empty for a message that gets no reply.
func (r *request) replyType() string {
	if kind, found := strings.CutSuffix(r.Type, "_request"); found {
		return kind + "_reply"
	}
	return ""
}

func sessionIn(header json.RawMessage) string {
	var fields struct {
		Session string `json:"session"`
	}
	_ = (&jupyterproto.Message{Content: header}).Decode(&fields) // a header need not name one
	return fields.Session
}

// sizeOf is about the memory that a message holds.
func sizeOf(msg *jupyterproto.Message) int {
	size := 512 + len(msg.Header) + len(msg.Parent) + len(msg.Metadata) + len(msg.Content)
	for _, buffer := range msg.Buffers {
		size += 32 + len(buffer)
	}
	return size
}
