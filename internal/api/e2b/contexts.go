package e2b

import (
	"errors"
	"net/http"
	"path"

	"github.com/kernelboxd/kernelboxd/internal/api"
	"github.com/kernelboxd/kernelboxd/internal/session"
	"github.com/kernelboxd/kernelboxd/internal/store"
)

// defaultContext is the session's own kernel.
const defaultContext = "default"

// interpreter adds a route of the code interpreter, whose errors the SDKs show as they come.
func (s service) interpreter(pattern string, serve func(http.ResponseWriter, *http.Request, *session.Handle) error) {
	s.HandlePublic(pattern, func(w http.ResponseWriter, r *http.Request) error {
		if err := s.enter(w, r, func(h *session.Handle) error { return serve(w, r, h) }); err != nil {
			problem := s.interpreterProblem(r, err)
			api.Write(w, problem.Status, "text/plain; charset=utf-8", []byte(problem.Detail))
		}
		return nil
	})
}

func (s service) interpreterProblem(r *http.Request, err error) *api.Problem {
	switch {
	case errors.Is(err, session.ErrNoContext):
		err = api.NewProblem(http.StatusNotFound, "context_not_found", "The context was not found.")
	case errors.Is(err, session.ErrTooManyContexts):
		err = api.NewProblem(http.StatusConflict, "too_many_contexts",
			"A sandbox has at most %d contexts besides the default one. Remove one first.", session.MaxContexts)
	}
	return s.ProblemOf(r, inSDKWords(sandboxProblem(err)))
}

type codeContext struct {
	ID        string `json:"id"`
	Language  string `json:"language"`
	Directory string `json:"cwd"`
}

func contextOf(entry store.Context) codeContext {
	return codeContext{ID: entry.ID, Language: entry.Language, Directory: entry.Directory}
}

func listContexts(w http.ResponseWriter, _ *http.Request, h *session.Handle) error {
	info, err := h.Term()
	if err != nil {
		return err
	}
	contexts := []codeContext{{ID: defaultContext, Language: string(session.Python), Directory: home}}
	for _, entry := range info.Contexts {
		contexts = append(contexts, contextOf(entry))
	}
	return api.WriteJSON(w, contexts)
}

func createContext(w http.ResponseWriter, r *http.Request, h *session.Handle) error {
	var request struct {
		Language  string `json:"language"`
		Directory string `json:"cwd"`
	}
	if err := readOptions(w, r, maxBodyBytes, &request); err != nil {
		return err
	}
	language, err := session.ParseLanguage(request.Language)
	if err != nil {
		return err
	}
	if !path.IsAbs(request.Directory) {
		request.Directory = path.Join(home, request.Directory)
	}
	entry, err := h.CreateContext(r.Context(), language, request.Directory)
	if err != nil {
		return err
	}
	return api.WriteJSON(w, contextOf(entry))
}

func restartContext(w http.ResponseWriter, r *http.Request, h *session.Handle) error {
	if id := r.PathValue("id"); id != defaultContext {
		return writeDone(w, h.RestartContext(r.Context(), id))
	}
	_, err := h.Restart(r.Context())
	return writeDone(w, err)
}

func removeContext(w http.ResponseWriter, r *http.Request, h *session.Handle) error {
	if id := r.PathValue("id"); id != defaultContext {
		return writeDone(w, h.RemoveContext(r.Context(), id))
	}
	return refuse("The default context cannot be removed. Restart it to empty it.")
}
