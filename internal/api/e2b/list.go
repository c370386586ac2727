package e2b

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kernelboxd/kernelboxd/internal/api"
	"github.com/kernelboxd/kernelboxd/internal/session"
)

const maxPage = 100

// listing selects a page of sandboxes, in the order of their start.
type listing struct {
	metadata     map[string]string
	states       []string
	template     string
	startedAfter time.Time
	oldestFirst  bool
	after        *summary // the end of the page before
	limit        int
}

func (s service) list(w http.ResponseWriter, r *http.Request, caller api.Caller) error {
	l := listing{limit: maxPage}
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return api.Invalid("The query is not valid: %v.", err)
	}
	for name, values := range query {
		if err := l.set(name, strings.Join(values, ",")); err != nil {
			return err
		}
	}
	page := []summary{} // and one more, which shows that another page follows
	err = s.Sessions.EachTerm(r.Context(), caller.Tenant, func(info session.TermInfo) {
		if sandbox := summaryOf(&info); l.matches(&sandbox) {
			at, _ := slices.BinarySearchFunc(page, sandbox, l.compare)
			page = slices.Insert(page, at, sandbox)
			page = page[:min(len(page), l.limit+1)]
		}
	})
	if err != nil {
		return err
	}
	if len(page) > l.limit {
		page = page[:l.limit]
		last := page[l.limit-1]
		w.Header().Set("X-Next-Token", fmt.Sprintf("%d-%s", last.StartedAt.UnixNano(), last.ID))
	}
	return api.WriteJSON(w, page)
}

func (l *listing) set(name, value string) error {
	var err error
	valid, wanted := true, ""
	switch name {
	case "metadata":
		l.metadata, err = parseMetadata(value)
		wanted = "name=value pairs, as in a query"
	case "state":
		l.states = strings.FieldsFunc(value, func(r rune) bool { return r == ',' })
		valid = !slices.ContainsFunc(l.states, func(state string) bool { return state != stateRunning && state != statePaused })
		wanted = "running, paused or both"
	case "template":
		l.template = value
	case "startedAfter":
		l.startedAfter, err = time.Parse(time.RFC3339, value)
		wanted = "an RFC 3339 time"
	case "order":
		l.oldestFirst = value == "asc"
		valid, wanted = l.oldestFirst || value == "desc", "asc or desc"
	case "limit":
		l.limit, err = strconv.Atoi(value)
		valid, wanted = l.limit >= 1 && l.limit <= maxPage, fmt.Sprintf("from 1 to %d", maxPage)
	case "nextToken":
		var started int64
		l.after = &summary{}
		_, err = fmt.Sscanf(value, "%d-%s", &started, &l.after.ID)
		l.after.StartedAt, wanted = time.Unix(0, started), "one that a list gave"
	default:
		return refuse("kernelboxd does not know the filter %.64q.", name)
	}
	if err != nil || !valid {
		return api.Invalid("%s must be %s, not %.64q.", name, wanted, value)
	}
	return nil
}

// parseMetadata reads a query of its own, whose names and values the SDKs have escaped once more.
func parseMetadata(text string) (map[string]string, error) {
	pairs, err := url.ParseQuery(text)
	metadata := map[string]string{}
	for escaped := range pairs {
		name, badName := url.PathUnescape(escaped)
		value, badValue := url.PathUnescape(pairs.Get(escaped))
		metadata[name], err = value, cmp.Or(err, badName, badValue)
	}
	return metadata, err
}

func (l *listing) matches(sandbox *summary) bool {
	for name, wanted := range l.metadata {
		if value, has := sandbox.Metadata[name]; !has || value != wanted {
			return false
		}
	}
	return (len(l.states) == 0 || slices.Contains(l.states, sandbox.State)) &&
		(l.template == "" || l.template == sandbox.Template) &&
		!sandbox.StartedAt.Before(l.startedAfter) &&
		(l.after == nil || l.compare(*l.after, *sandbox) < 0)
}

func (l *listing) compare(a, b summary) int {
	order := cmp.Or(a.StartedAt.Compare(b.StartedAt), cmp.Compare(a.ID, b.ID))
	if l.oldestFirst {
		return order
	}
	return -order
}
