package rest

import (
	"cmp"
	"net/http"
	"strconv"
	"time"

	"github.com/kernelboxd/kernelboxd/internal/api"
	"github.com/kernelboxd/kernelboxd/internal/session"
)

func (h handlers) historyRoutes() []route {
	return []route{{
		id: "listExecutions", method: http.MethodGet, path: "/v1/sessions/{id}/executions", handler: h.inSession(executions),
		summary: "List the session's cells, oldest first",
		query:   pageParameters, reply: executionList{},
	}, {
		id: "getExecution", method: http.MethodGet, path: "/v1/sessions/{id}/executions/{number}", handler: h.inSession(getExecution),
		summary: "Get one cell of the history, with its whole reply",
		reply:   executionDetail{},
	}, {
		id: "watchOutput", method: http.MethodGet, path: "/v1/sessions/{id}/output", handler: h.UntilClosing(h.inSession(h.watchOutput)),
		summary: "Follow what cells print and show, whoever runs them, without renewing the session",
		reply:   media(eventStreamType),
	}}
}

type executionList struct {
	Executions []execution `json:"executions" nullable:"false"`
	NextCursor *string     `json:"next_cursor"`
}

type execution struct {
	ID         string    `json:"id"`
	Number     int64     `json:"number"`
	Source     string    `json:"source" doc:"api or notebook."`
	Language   string    `json:"language"`
	Code       string    `json:"code"`
	Status     string    `json:"status" doc:"The reply's, or running."`
	Text       string    `json:"text"`
	StartedAt  time.Time `json:"started_at"`
	DurationMS int64     `json:"duration_ms"`
}

func executions(w http.ResponseWriter, r *http.Request, handle *session.Handle) error {
	query, err := readQuery(r)
	if err != nil {
		return err
	}
	limit, position, err := readPage(query)
	if err != nil {
		return err
	}
	after, err := strconv.ParseInt(cmp.Or(position, "0"), 10, 53)
	if err != nil || after < 0 {
		return errBadCursor
	}
	page, more, err := handle.Executions(r.Context(), after, limit)
	if err != nil {
		return err
	}
	list := executionList{Executions: make([]execution, len(page))}
	for i := range page {
		list.Executions[i] = newExecution(&page[i])
	}
	if more {
		list.NextCursor = cursorAt(strconv.FormatInt(page[len(page)-1].Number, 10))
	}
	return api.WriteJSON(w, list)
}

// Execution is an alias because the OpenAPI generator skips embedded fields with unexported names.
type Execution = execution

type executionDetail struct {
	Execution
	Reply  *session.Reply `json:"reply,omitempty" doc:"Absent while the cell runs."`
	Undone bool           `json:"undone" doc:"A restore or a rewind has taken back what it did."`
}

func getExecution(w http.ResponseWriter, r *http.Request, handle *session.Handle) error {
	number, err := strconv.ParseInt(r.PathValue("number"), 10, 53)
	if err != nil || number < 1 {
		return api.Invalid("number must be a whole number from 1, as in the list of executions.")
	}
	page, _, err := handle.Executions(r.Context(), number-1, 1)
	if err != nil {
		return err
	}
	if len(page) == 0 || page[0].Number != number {
		return api.NewProblem(http.StatusNotFound, "execution_not_found", "Cell %d has not run, or is older than the history reaches.", number)
	}
	detail := executionDetail{Execution: newExecution(&page[0]), Undone: handle.Undone(number)}
	if page[0].Reply.Status != session.StatusRunning {
		detail.Reply = &page[0].Reply
	}
	return api.WriteJSON(w, detail)
}

func newExecution(e *session.Execution) execution {
	return execution{
		ID:         e.ID,
		Number:     e.Number,
		Source:     e.Source,
		Language:   string(e.Language),
		Code:       e.Code,
		Status:     string(e.Reply.Status),
		Text:       e.Reply.Text,
		StartedAt:  e.StartedAt.UTC(),
		DurationMS: e.Reply.DurationMS,
	}
}
