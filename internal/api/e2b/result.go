package e2b

import (
	"encoding/json"
	"strings"

	"github.com/kernelboxd/kernelboxd/format"
)

// The fields of a result, by MIME type: those that hold a string, and those that hold any JSON.
var (
	textFields = map[string]string{
		"text/plain": "text", "text/html": "html", "text/markdown": "markdown", "text/latex": "latex",
		"image/svg+xml": "svg", "image/png": "png", "image/jpeg": "jpeg",
		"application/pdf": "pdf", "application/javascript": "javascript",
	}
	jsonFields = map[string]string{"application/json": "json", "application/vnd.kernelboxd.columns+json": "data"}
)

func resultOf(forms format.Bundle, isResult bool) event {
	result, extra := event{"type": "result", "is_main_result": isResult}, format.Bundle{}
	for mime, form := range forms {
		var value string
		switch {
		case jsonFields[mime] != "":
			result[jsonFields[mime]] = form
		case textFields[mime] != "" && json.Unmarshal(form, &value) == nil:
			result[textFields[mime]] = value
		default:
			extra[mime] = form
			if strings.Contains(mime, "/") { // so it is none of the fields
				result[mime] = form // where the JavaScript SDK looks
			}
		}
	}
	if plain, has := result["text"].(string); has {
		result["text"] = unquoted(plain)
	}
	if len(extra) > 0 {
		result["extra"] = extra
	}
	return result
}

// unquoted takes the quotes off the repr of a string, as programs written for E2B expect.
func unquoted(repr string) string {
	if last := len(repr) - 1; last > 0 && repr[0] == repr[last] && (repr[0] == '\'' || repr[0] == '"') {
		return repr[1:last]
	}
	return repr
}
