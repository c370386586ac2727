package rest

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/kernelboxd/kernelboxd/internal/api"
	"github.com/kernelboxd/kernelboxd/internal/session"
)

// eventsKeepAlive is also how long a stream outlasts the key that opened it.
const eventsKeepAlive = 15 * time.Second

func (h handlers) eventRoutes() []route {
	return []route{{
		id: "watchEvents", method: http.MethodGet, path: "/v1/events", handler: h.UntilClosing(h.events),
		summary: "Follow the caller's sessions; Last-Event-ID resumes",
		reply:   media(eventStreamType),
	}}
}

func (h handlers) events(w http.ResponseWriter, r *http.Request, caller api.Caller) error {
	reader, err := h.Sessions.FollowEvents(r.Context(), caller.Tenant, r.Header.Get("Last-Event-ID"))
	if err != nil {
		return err
	}
	defer reader.Close()
	stream := api.NewEventWriter(w)
	for err := stream.KeepAlive(); err == nil; {
		if err = sendEvents(r.Context(), stream, reader); err == nil {
			_, err = h.Keys.Identify(api.HeaderKey(r))
		}
	}
	return nil // the response has begun, and the client will resume
}

func sendEvents(ctx context.Context, stream *api.EventWriter, reader *session.EventReader) error {
	ctx, cancel := context.WithTimeout(ctx, eventsKeepAlive)
	defer cancel()
	events, err := reader.Next(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		return stream.KeepAlive()
	}
	for i := 0; i < len(events) && err == nil; i++ {
		err = stream.Send(events[i].ID, events[i].Type, events[i])
	}
	return err
}
