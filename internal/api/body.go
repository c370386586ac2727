package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"reflect"
	"strconv"
	"strings"
	"time"
)

// stallTimeout is how long a caller may leave one read or write of ours waiting.
const stallTimeout = time.Minute

// ReadJSON decodes a body of at most limit bytes. An empty body leaves into as it is.
func ReadJSON(w http.ResponseWriter, r *http.Request, limit int64, into any) error {
	body, err := Body(w, r, "The body", limit)
	if err != nil {
		return err
	}
	data, err := io.ReadAll(body)
	if err != nil {
		return err
	}
	decoder := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(data, []byte("\ufeff"))))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(into)
	if errors.Is(err, io.EOF) {
		return nil
	}
	if err != nil {
		return jsonProblem(err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return malformed("something follows its first value")
	}
	return nil
}

func jsonProblem(err error) *Problem {
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if wrong.Field == "" {
			return Invalid("The body must be a JSON object.")
		}
		return Invalid("%s must be %s, not %.32s.", wrong.Field, jsonKind(wrong.Type), wrong.Value)
	}
	if field, unknown := strings.CutPrefix(err.Error(), "json: unknown field "); unknown {
		return Invalid("%.64s is not a field of this request; /openapi.json lists them.", field)
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return malformed(syntax.Error() + ", at byte " + strconv.FormatInt(syntax.Offset, 10))
	}
	return malformed(err.Error())
}

func malformed(why string) *Problem {
	return NewProblem(http.StatusBadRequest, "malformed_json", "The body is not valid JSON: %s.", why)
}

func jsonKind(t reflect.Type) string {
	switch t.Kind() {
	case reflect.String:
		return "a string"
	case reflect.Bool:
		return "true or false"
	case reflect.Float64:
		return "a number"
	case reflect.Int, reflect.Int64:
		return "a whole number"
	case reflect.Slice:
		return "an array"
	default:
		return "an object"
	}
}

// Body returns the request's body, bounded in size and in how long it may
// stall. Its errors, and the reader's, are problems that call it what.
func Body(w http.ResponseWriter, r *http.Request, what string, limit int64) (io.Reader, error) {
	if r.ContentLength > limit {
		return nil, TooLarge(what, limit)
	}
	return &body{reader: http.MaxBytesReader(w, r.Body, limit), control: http.NewResponseController(w), what: what}, nil
}

type body struct {
	reader  io.Reader
	control *http.ResponseController
	what    string
}

func (b *body) Read(p []byte) (int, error) {
	_ = b.control.SetReadDeadline(time.Now().Add(stallTimeout))
	n, err := b.reader.Read(p)
	if err == nil {
		return n, nil
	}
	if errors.Is(err, io.EOF) {
		// The server goes on reading to notice a hang-up, and would take a deadline for one.
		_ = b.control.SetReadDeadline(time.Time{})
		return n, io.EOF
	}
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return n, TooLarge(b.what, tooLarge.Limit)
	}
	return n, NewProblem(http.StatusBadRequest, "upload_incomplete", "%s was cut short, and nothing was changed. Send it again.", b.what)
}

// WriteJSON sends a value as the whole of a 200 response.
func WriteJSON(w http.ResponseWriter, value any) error {
	writeJSON(w, http.StatusOK, "application/json", value)
	return nil
}

func writeJSON(w http.ResponseWriter, status int, contentType string, value any) {
	Write(w, status, contentType, append(marshal(value), '\n'))
}

// marshal leaves <, > and & as they are. No response of ours is read as HTML.
func marshal(value any) []byte {
	var buffer bytes.Buffer
	encoder := json.NewEncoder(&buffer)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		panic(err) // only our own types come here
	}
	return bytes.TrimSuffix(buffer.Bytes(), []byte("\n"))
}

// Write sends a whole response. A failure means that the caller has gone.
func Write(w http.ResponseWriter, status int, contentType string, content []byte) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Content-Length", strconv.Itoa(len(content)))
	w.WriteHeader(status)
	_, _ = Unstalled(w).Write(content)
}

// Unstalled returns a writer that fails when the caller stops reading.
func Unstalled(w http.ResponseWriter) io.Writer {
	return unstalled{writer: w, control: http.NewResponseController(w)}
}

type unstalled struct {
	writer  io.Writer
	control *http.ResponseController
}

func (u unstalled) Write(p []byte) (written int, err error) {
	const piece = 1 << 20 // so that a slow reader of much is not taken for a stalled one
	for written < len(p) && err == nil {
		_ = u.control.SetWriteDeadline(time.Now().Add(stallTimeout))
		var n int
		n, err = u.writer.Write(p[written:min(written+piece, len(p))])
		written += n
	}
	return written, err
}
