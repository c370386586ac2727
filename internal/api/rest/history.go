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
