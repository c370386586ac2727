package rest

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/kernelboxd/kernelboxd/internal/api"
	"github.com/kernelboxd/kernelboxd/internal/session"
	"github.com/kernelboxd/kernelboxd/internal/store"
)

const (
	defaultPageSize   = 100
	maxPageSize       = 1000
	deleteParallelism = 4
)

var (
	labelParameter = parameter{name: "label", value: []string{}, description: "name=value. If repeated, all must match."}
	pageParameters = []parameter{
		{name: "limit", value: 0, description: fmt.Sprintf("From 1 to %d; the default is %d.", maxPageSize, defaultPageSize)},
		{name: "cursor", value: "", description: "The next_cursor of the page before."},
	}
	phases = []session.Phase{session.PhaseIdle, session.PhaseBusy, session.PhaseStarting, session.PhaseHibernated, session.PhaseExpired}
)

func (h handlers) listRoutes() []route {
	required := labelParameter
	required.required = true
	return []route{{
		id: "listSessions", method: http.MethodGet, path: "/v1/sessions", handler: h.list,
		summary: "List sessions in the order of their ids",
		query:   append([]parameter{labelParameter, {name: "status", value: ""}}, pageParameters...), reply: sessionList{},
	}, {
		id: "deleteSessions", method: http.MethodDelete, path: "/v1/sessions", handler: h.removeByLabel,
		summary: "Remove every session that has the labels",
		query:   []parameter{required}, reply: deleteReply{},
	}}
}

type sessionList struct {
	Sessions   []sessionInfo `json:"sessions" nullable:"false"`
	NextCursor *string       `json:"next_cursor"`
}

type deleteReply struct {
	Deleted int `json:"deleted"`
}

// readQuery refuses what [url.URL.Query] would drop in silence. A dropped filter widens a delete.
func readQuery(r *http.Request) (url.Values, error) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, api.Invalid("The query cannot be read (%.100s). Percent-encode its values.", err)
	}
	return query, nil
}

func readPage(query url.Values) (limit int, after string, err error) {
	limit = defaultPageSize
	if text := query.Get("limit"); text != "" {
		if limit, err = strconv.Atoi(text); err != nil || limit < 1 || limit > maxPageSize {
			return 0, "", api.Invalid("limit must be a whole number from 1 to %d.", maxPageSize)
		}
	}
	position, err := base64.RawURLEncoding.DecodeString(query.Get("cursor"))
	if err != nil {
		return 0, "", errBadCursor
	}
	return limit, string(position), nil
}

var errBadCursor = api.Invalid("cursor must be the next_cursor of an earlier page.")

func cursorAt(position string) *string {
	return new(base64.RawURLEncoding.EncodeToString([]byte(position)))
}

func readFilter(r *http.Request) (session.Filter, error) {
	filter := session.Filter{Labels: map[string]string{}}
	query, err := readQuery(r)
	if err != nil {
		return filter, err
	}
	for _, label := range query["label"] {
		name, value, paired := strings.Cut(label, "=")
		if earlier, repeated := filter.Labels[name]; !paired || name == "" || repeated && earlier != value {
			return filter, api.Invalid("label must be name=value, with one value a name, not %.80q.", label)
		}
		filter.Labels[name] = value
	}
	if filter.Phase = session.Phase(query.Get("status")); filter.Phase != "" && !slices.Contains(phases, filter.Phase) {
		return filter, api.Invalid("status must be one of %v, not %.32q.", phases, filter.Phase)
	}
	limit, after, err := readPage(query)
	filter.Limit, filter.After = limit, session.ThreadID(after)
	return filter, err
}

func (h handlers) list(w http.ResponseWriter, r *http.Request, caller api.Caller) error {
	filter, err := readFilter(r)
	if err != nil {
		return err
	}
	page, more, err := h.Sessions.List(r.Context(), caller.Tenant, filter)
	if err != nil {
		return err
	}
	list := sessionList{Sessions: make([]sessionInfo, len(page))}
	for i := range page {
		list.Sessions[i] = newSessionInfo(&page[i])
	}
	if more {
		list.NextCursor = cursorAt(string(page[len(page)-1].ID))
	}
	return api.WriteJSON(w, list)
}

func (h handlers) removeByLabel(w http.ResponseWriter, r *http.Request, caller api.Caller) error {
	filter, err := readFilter(r)
	if err != nil {
		return err
	}
	if len(filter.Labels) == 0 {
		return api.Invalid("label is required, so that no slip deletes every session.")
	}
	var reply deleteReply
	for {
		page, more, err := h.Sessions.List(r.Context(), caller.Tenant, filter)
		if err != nil {
			return err
		}
		var group errgroup.Group
		group.SetLimit(deleteParallelism)
		for i := range page {
			group.Go(func() error { return h.removeAnywhere(r, caller, page[i].ID) })
		}
		if err := group.Wait(); err != nil {
			return err
		}
		reply.Deleted += len(page)
		if !more {
			return api.WriteJSON(w, reply)
		}
		filter.After = page[len(page)-1].ID
	}
}

func (h handlers) removeAnywhere(r *http.Request, caller api.Caller, thread session.ThreadID) error {
	return h.AtOwner(r, caller, thread, func(handle *session.Handle) error {
		_, err := handle.Delete(r.Context())
		return err
	}, func(owner store.Replica) error {
		status, err := h.AskOwner(r, owner, http.MethodDelete, "/v1/sessions/"+url.PathEscape(string(thread)))
		if err == nil && status != http.StatusNoContent {
			err = api.NewProblem(http.StatusServiceUnavailable, "owner_unavailable", "Another replica could not delete a session (status %d). Try again.", status)
		}
		return err
	})
}
