package jupyterproto

import "encoding/json"

// ExecuteRequest is the content of an execute_request.
type ExecuteRequest struct {
	Code            string            `json:"code"`
	Silent          bool              `json:"silent"`
	StoreHistory    bool              `json:"store_history"`
	AllowStdin      bool              `json:"allow_stdin"`
	StopOnError     bool              `json:"stop_on_error"`
	UserExpressions map[string]string `json:"user_expressions"`
}

// MarshalJSON encodes nil UserExpressions as {}: the protocol allows no null there.
func (r ExecuteRequest) MarshalJSON() ([]byte, error) {
	type fields ExecuteRequest
	if r.UserExpressions == nil {
		r.UserExpressions = map[string]string{}
	}
	return json.Marshal(fields(r))
}

// ExecuteReply is the content of an execute_reply. Name, Value and Traceback
// are set when Status is "error"; an error message has the same three.
type ExecuteReply struct {
	Status         string    `json:"status"`
	ExecutionCount int       `json:"execution_count"`
	Name           string    `json:"ename,omitempty"`
	Value          string    `json:"evalue,omitempty"`
	Traceback      []string  `json:"traceback,omitempty"`
	Payload        []Payload `json:"payload,omitempty"`
}

// Payload is an action that a reply asks of the front end. The source "page"
// carries help text, such as the answer to `len?`.
type Payload struct {
	Source string                     `json:"source"`
	Data   map[string]json.RawMessage `json:"data,omitempty"`
}

// Stream is the content of a stream message. Name is "stdout" or "stderr".
type Stream struct {
	Name string `json:"name"`
	Text string `json:"text"`
}

// DisplayData is the content of a display_data, update_display_data or
// execute_result message. Data is keyed by MIME type.
type DisplayData struct {
	Data      map[string]json.RawMessage `json:"data"`
	Metadata  json.RawMessage            `json:"metadata,omitempty"`
	Transient struct {
		DisplayID string `json:"display_id"`
	} `json:"transient,omitzero"`
}

// Status is the content of a status message. ExecutionState is "starting",
// "busy" or "idle".
type Status struct {
	ExecutionState string `json:"execution_state"`
}

// ClearOutput is the content of a clear_output message. With Wait, the
// clearing is put off until the next output arrives.
type ClearOutput struct {
	Wait bool `json:"wait"`
}
