package e2b

import (
	"net/http"

	"github.com/kernelboxd/kernelboxd/format"
	"github.com/kernelboxd/kernelboxd/internal/api"
	"github.com/kernelboxd/kernelboxd/internal/session"
)

// maxJSONEscape is the most bytes that JSON can take for one byte of text.
const maxJSONEscape = int64(len(`\u0000`))

// readCell also returns the cell's context, which is empty for the default one.
func (s service) readCell(w http.ResponseWriter, r *http.Request) (cell session.Request, contextID string, err error) {
	var request struct {
		Code     *string           `json:"code"`
		Context  string            `json:"context_id"`
		Language string            `json:"language"`
		Env      map[string]string `json:"env_vars"`
	}
	if err := readOptions(w, r, maxJSONEscape*s.Limits.CodeBytes+maxBodyBytes, &request); err != nil {
		return cell, "", err
	}
	switch {
	case request.Code == nil:
		return cell, "", api.Invalid("code is required.")
	case request.Context != "" && request.Language != "":
		return cell, "", api.Invalid("Give a context or a language, not both.")
	case request.Context != defaultContext:
		contextID = request.Context
	}
	cell, err = s.Limits.Cell(*request.Code, request.Language, nil, nil)
	// The SDKs keep their timeout to themselves, and hang up when it is over.
	cell.Timeout, cell.Env = s.Limits.MaxTimeout, request.Env
	return cell, contextID, err
}

func (s service) execute(w http.ResponseWriter, r *http.Request, h *session.Handle) error {
	cell, contextID, err := s.readCell(w, r)
	if err != nil {
		return err
	}
	out := newStream(w)
	cell.Receiver = out
	var reply *session.Reply
	if contextID == "" {
		reply, err = h.Execute(r.Context(), cell)
	} else {
		reply, err = h.ExecuteInContext(r.Context(), contextID, cell)
	}
	begun := out.close()
	if err != nil && !begun {
		return err
	}
	if err != nil || reply.Status == session.StatusAborted {
		if _, why := h.Term(); isGone(why) {
			out.abort()
		}
	}
	if err != nil {
		out.end(&format.Error{Name: "SandboxError", Value: s.interpreterProblem(r, err).Detail})
	} else {
		out.end(reply.Error)
	}
	return nil
}
