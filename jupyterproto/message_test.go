package jupyterproto

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const goodHeader = `{"msg_id": "m", "msg_type": "comm_msg"}`

func parse(parts [4]string) (*Message, error) {
	return ParseMessage([]byte(parts[0]), []byte(parts[1]), []byte(parts[2]), []byte(parts[3]), nil)
}

func TestParseMessageKeepsTheBytes(t *testing.T) {
	parts := [4]string{goodHeader, `{ "msg_id":"p" }`, `{"z":1,"a":2}`, ` {"n": 1e400, "s": "<\ud800>"}`}
	m, err := parse(parts)
	require.NoError(t, err)
	got := [4]string{string(m.Header), string(m.Parent), string(m.Metadata), string(m.Content)}
	assert.Equal(t, parts, got)
	assert.Equal(t, []string{"m", "comm_msg", "p"}, []string{m.ID, m.Type, m.ParentID})
}

func TestParseMessageFillsInParentAndMetadata(t *testing.T) {
	m, err := parse([4]string{goodHeader, " null", "", "{}"})
	require.NoError(t, err)
	assert.Equal(t, []string{"{}", "{}", ""}, []string{string(m.Parent), string(m.Metadata), m.ParentID})
}

func TestParseMessageReadsTheTypeAsPythonWould(t *testing.T) {
	header := `{"msg_id":"m","msg_type":"x","msg_type":"execute_request","MSG_TYPE":"comm_msg"}`
	m, err := parse([4]string{header, "", "", "{}"})
	require.NoError(t, err)
	assert.Equal(t, "execute_request", m.Type)
}

func TestParseMessageNamesTheFault(t *testing.T) {
	long := strings.Repeat("x", maxNameBytes+1)
	for _, tc := range []struct {
		parts [4]string
		want  string
	}{
		{[4]string{"null", "", "", "{}"}, "header: not a JSON object"},
		{[4]string{`{"msg_type":"t"}`, "", "", "{}"}, "msg_id must have"},
		{[4]string{`{"msg_id":"m"}`, "", "", "{}"}, "msg_type must have"},
		{[4]string{`{"msg_id":7,"msg_type":"t"}`, "", "", "{}"}, "/msg_id"},
		{[4]string{`{"msg_id":"` + long + `","msg_type":"t"}`, "", "", "{}"}, "msg_id must have"},
		{[4]string{goodHeader + strings.Repeat(" ", maxHeaderBytes), "", "", "{}"}, "header: over"},
		{[4]string{goodHeader, "[]", "", "{}"}, "parent_header: not a JSON object"},
		{[4]string{goodHeader, `{"msg_id":"` + long + `"}`, "", "{}"}, "parent_header: msg_id"},
		{[4]string{goodHeader, "", "3", "{}"}, "metadata: not a JSON object"},
		{[4]string{goodHeader, "", "", ""}, "content: not a JSON object"},
		{[4]string{goodHeader, "", "", `{"a":NaN}`}, "content: not a JSON object"},
		{[4]string{goodHeader, "", "", strings.Repeat(`{"a":`, 1e6) + "1" + strings.Repeat("}", 1e6)}, "content: not a JSON object"},
		{[4]string{goodHeader, "", "", `{} {}`}, "content: not a JSON object"},
	} {
		_, err := parse(tc.parts)
		require.ErrorIs(t, err, ErrBadMessage)
		require.ErrorContains(t, err, tc.want)
	}
}

func TestDecode(t *testing.T) {
	m, err := parse([4]string{goodHeader, "", "", `{"name":"stdout","text":"a\ud800b","TEXT":"no","new":1}`})
	require.NoError(t, err)
	var stream Stream
	require.NoError(t, m.Decode(&stream))
	assert.Equal(t, Stream{Name: "stdout", Text: "a\uFFFDb"}, stream)

	m.Content = []byte(`{"data":{"text/plain":"\ud800"},"metadata":{"a": 1},"transient":null}`)
	var display DisplayData
	require.NoError(t, m.Decode(&display))
	assert.Equal(t, []string{`"\ud800"`, `{"a": 1}`}, []string{string(display.Data["text/plain"]), string(display.Metadata)})

	m.Content = []byte(`{"text":7}`)
	require.ErrorIs(t, m.Decode(&stream), ErrBadMessage)
}

func TestNewMessage(t *testing.T) {
	m, err := NewMessage("s", "execute_request", "id", map[string]int(nil), ExecuteRequest{Code: "1"})
	require.NoError(t, err)
	assert.JSONEq(t, `{}`, string(m.Metadata))
	assert.JSONEq(t, `{"code":"1","silent":false,"store_history":false,"allow_stdin":false,
		"stop_on_error":false,"user_expressions":{}}`, string(m.Content))
	var h header
	require.NoError(t, json.Unmarshal(m.Header, &h))
	assert.Equal(t, []string{"s", "execute_request", "id"}, []string{h.Session, h.Type, h.ID})
	assert.Regexp(t, `^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z$`, h.Date)

	_, err = NewMessage("s", "t", "", nil, nil)
	require.ErrorContains(t, err, "msg_id")
	_, err = NewMessage("s", "t", "id", nil, []int{1})
	require.ErrorContains(t, err, "content: not a JSON object")
}

func BenchmarkDecodeStream(b *testing.B) {
	content := `{"name":"stdout","text":"` + strings.Repeat(`a line of output\n`, 256<<10/18) + `"}`
	frames := signed(content)
	b.SetBytes(int64(len(content)))
	for b.Loop() {
		m, err := decode(testKey, frames)
		require.NoError(b, err)
		require.NoError(b, m.Decode(new(Stream)))
	}
}
