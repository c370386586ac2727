package rest

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/kernelboxd/kernelboxd/internal/api"
)

// eventsKeepAlive is also how long a stream outlasts the key that opened it.
const eventsKeepAlive = 15 * time.Second

func (h handlers) eventRoutes() []route {
	return []route{{
		id: "watchEvents", method: http.MethodGet, path: "/v1/events", handler: h.events,
		summary: "Follow the caller's sessions; Last-Event-ID resumes",
		reply:   media(eventStreamType),
	}}
}

func (h handlers) events(w http.ResponseWriter, r *http.Request, caller api.Caller) error {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(h.Closing(), cancel)()
	after := cmp.Or(r.Header.Get("Last-Event-ID"), h.Sessions.LatestEventID(caller.Tenant))
	stream := api.NewEventWriter(w)
	for err := stream.KeepAlive(); err == nil; {
		if after, err = h.sendEvents(ctx, stream, caller, after); err == nil {
			_, err = h.Keys.Identify(api.HeaderKey(r))
		}
	}
	return nil // the response has begun, and the client will resume
}

func (h handlers) sendEvents(ctx context.Context, stream *api.EventWriter, caller api.Caller, after string) (last string, err error) {
	ctx, cancel := context.WithTimeout(ctx, eventsKeepAlive)
	defer cancel()
	events, err := h.Sessions.NextEvents(ctx, caller.Tenant, after)
	if errors.Is(err, context.DeadlineExceeded) {
		return after, stream.KeepAlive()
	}
	for i := 0; i < len(events) && err == nil; i++ {
		after = events[i].ID
		err = stream.Send(after, events[i].Type, events[i])
	}
	return after, err
}
