package rest

import (
	"encoding/json"
	"net/http"

	"github.com/kernelboxd/kernelboxd/internal/api"
	"github.com/kernelboxd/kernelboxd/internal/session"
)

var stepParameter = parameter{name: "step", value: "", description: "The JSON of a step, as execute takes it."}

// withStep adapts a handler whose body, if it has one, has no room for a step.
func (h handlers) withStep(serve func(http.ResponseWriter, *http.Request, *session.Handle, *session.Step) error) api.Handler {
	return h.inSession(func(w http.ResponseWriter, r *http.Request, handle *session.Handle) error {
		query, err := readQuery(r)
		if err != nil {
			return err
		}
		var step *session.Step
		if text := query.Get("step"); text != "" && json.Unmarshal([]byte(text), &step) != nil {
			return api.Invalid("step must be the JSON of a step, as execute takes it.")
		}
		return serve(w, r, handle, step)
	})
}
