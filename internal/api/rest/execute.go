package rest

import (
	"net/http"

	"github.com/kernelboxd/kernelboxd/internal/api"
	"github.com/kernelboxd/kernelboxd/internal/session"
)

// maxJSONEscape is the most bytes that JSON can take for one byte of text.
const maxJSONEscape = len(`\u0000`)

func (h handlers) executeRoutes() []route {
	return []route{{
		id: "execute", method: http.MethodPost, path: "/v1/sessions/{id}/execute", handler: h.inSession(h.execute),
		summary: "Run a cell, and create the session if need be",
		body:    executeRequest{}, reply: session.Reply{}, alsoProduces: []string{"text/plain", eventStreamType},
	}, {
		id: "interrupt", method: http.MethodPost, path: "/v1/sessions/{id}/interrupt", handler: h.inSession(interrupt), urgent: true,
		summary: "Stop the running cell, or cancel one call by its key",
		body:    interruptRequest{}, reply: interruptReply{},
	}, {
		id: "listVariables", method: http.MethodGet, path: "/v1/sessions/{id}/variables", handler: h.withStep(variables),
		summary: "List the variables",
		query:   []parameter{stepParameter}, reply: session.Variables{},
	}}
}

type executeRequest struct {
	Code           *string        `json:"code" nullable:"false"`
	Language       string         `json:"language,omitempty" doc:"python (the default) or bash."`
	Timeout        *float64       `json:"timeout,omitempty" doc:"Counted from the cell's start."`
	IdempotencyKey string         `json:"idempotency_key,omitempty" doc:"The code runs at most once for a key, and goes on if the caller hangs up."`
	MaxOutputChars *int           `json:"max_output_chars,omitempty" doc:"The budget of the reply's text."`
	Observe        bool           `json:"observe,omitempty" doc:"The caller is not the model, so a pending notice stays pending."`
	Checkpoint     bool           `json:"checkpoint,omitempty" doc:"Take a checkpoint before replying."`
	Step           *session.Step  `json:"step,omitempty" doc:"Moves the session to this point of a graph's history first."`
	Session        sessionRequest `json:"session,omitzero" required:"false"`
}

type textEvent struct {
	Text string `json:"text"`
}

func (h handlers) codeBodyLimit() int64 {
	return int64(maxJSONEscape)*h.Limits.CodeBytes + smallBody
}

func (h handlers) readCell(w http.ResponseWriter, r *http.Request) (session.Request, error) {
	var body executeRequest
	if err := api.ReadJSON(w, r, h.codeBodyLimit(), &body); err != nil {
		return session.Request{}, err
	}
	if body.Code == nil {
		return session.Request{}, api.Invalid(`code is required, as in {"code": "6 * 7"}.`)
	}
	request, err := h.Limits.Cell(*body.Code, body.Language, body.Timeout, body.MaxOutputChars)
	if err != nil {
		return request, err
	}
	request.IdempotencyKey, request.Observe = body.IdempotencyKey, body.Observe
	request.Checkpoint, request.Step = body.Checkpoint, body.Step
	request.Session, err = body.Session.options()
	return request, err
}

func (h handlers) execute(w http.ResponseWriter, r *http.Request, handle *session.Handle) error {
	request, err := h.readCell(w, r)
	if err != nil {
		return err
	}
	if api.Accepts(r, eventStreamType) {
		progress := api.NewProgress(w)
		request.OnOutput = func(output session.Output) {
			if output.Kind == session.OutputDisplay {
				progress.Offer(output.Kind, session.Display{Data: output.Data})
			} else {
				progress.Offer(output.Kind, textEvent{output.Text})
			}
		}
		reply, err := handle.Execute(r.Context(), request)
		return h.EndProgress(r, progress, reply, err)
	}
	reply, err := handle.Execute(r.Context(), request)
	if err != nil {
		return err
	}
	if api.Accepts(r, "text/plain") {
		api.Write(w, http.StatusOK, "text/plain; charset=utf-8", []byte(reply.Text))
		return nil
	}
	return api.WriteJSON(w, reply)
}

type interruptRequest struct {
	IdempotencyKey string `json:"idempotency_key,omitempty" doc:"Cancels just that call, queued or running."`
}

type interruptReply struct {
	Interrupted bool `json:"interrupted" doc:"False if there was nothing to stop."`
}

func interrupt(w http.ResponseWriter, r *http.Request, handle *session.Handle) error {
	var body interruptRequest
	if err := api.ReadJSON(w, r, smallBody, &body); err != nil {
		return err
	}
	interrupted, err := handle.Interrupt(r.Context(), body.IdempotencyKey)
	if err != nil {
		return err
	}
	return api.WriteJSON(w, interruptReply{interrupted})
}

func variables(w http.ResponseWriter, r *http.Request, handle *session.Handle, step *session.Step) error {
	list, err := handle.Variables(r.Context(), step)
	if err != nil {
		return err
	}
	return api.WriteJSON(w, list)
}
