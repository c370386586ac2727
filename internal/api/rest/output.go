package rest

import (
	"context"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/kernelboxd/kernelboxd/format"
	"github.com/kernelboxd/kernelboxd/internal/api"
	"github.com/kernelboxd/kernelboxd/internal/session"
	"github.com/kernelboxd/kernelboxd/jupyterproto"
)

// How far a watcher may fall behind before output is left out.
const (
	maxUnsentMessages = 4096
	maxUnsentBytes    = 8 << 20
)

// outputEvent is a piece of what a cell is printing or showing.
type outputEvent struct {
	ExecutionID string        `json:"execution_id"`
	Text        string        `json:"text,omitempty"`
	Data        format.Bundle `json:"data,omitempty"`
	DisplayID   string        `json:"display_id,omitempty"`
}

// outputFeed carries messages out from under the session's lock, where nothing may wait.
type outputFeed struct {
	messages chan *jupyterproto.Message
	unsent   atomic.Int64 // bytes in messages
	omitted  atomic.Int64 // bytes
}

func (f *outputFeed) offer(_ jupyterproto.Channel, msg *jupyterproto.Message) {
	size := int64(len(msg.Content))
	if f.unsent.Add(size) <= maxUnsentBytes {
		select {
		case f.messages <- msg:
			return
		default:
		}
	}
	f.unsent.Add(-size)
	f.omitted.Add(size)
}

func (f *outputFeed) send(stream *api.EventWriter, msg *jupyterproto.Message) error {
	f.unsent.Add(-int64(len(msg.Content)))
	if name, event := outputOf(msg); name != "" {
		if err := stream.Send("", name, event); err != nil {
			return err
		}
	}
	if omitted := f.omitted.Swap(0); omitted > 0 {
		return stream.Send("", "omitted", map[string]int64{"bytes": omitted})
	}
	return nil
}

// outputOf returns no name for a message that is not output, or is malformed.
func outputOf(msg *jupyterproto.Message) (name string, event outputEvent) {
	event.ExecutionID = msg.ParentID
	switch msg.Type {
	case "stream":
		var stream jupyterproto.Stream
		if msg.Decode(&stream) == nil && (stream.Name == session.OutputStdout || stream.Name == session.OutputStderr) {
			name, event.Text = stream.Name, stream.Text
		}
	case "display_data", "update_display_data":
		var display jupyterproto.DisplayData
		if msg.Decode(&display) == nil {
			name, event.Data, event.DisplayID = session.OutputDisplay, display.Data, display.Transient.DisplayID
		}
	case "clear_output":
		name = "clear"
	}
	return name, event
}

func (h handlers) watchOutput(w http.ResponseWriter, r *http.Request, handle *session.Handle) error {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	feed := &outputFeed{messages: make(chan *jupyterproto.Message, maxUnsentMessages)}
	watch, err := handle.Watch(session.Viewer{OnMessage: feed.offer, OnKernelLost: func() {}, OnKernelReady: func() {}, OnDeleted: cancel})
	if err != nil {
		return err
	}
	defer watch.Close()
	keepAlive := time.NewTicker(eventsKeepAlive)
	defer keepAlive.Stop()
	stream := api.NewEventWriter(w)
	for err := stream.KeepAlive(); err == nil; {
		select {
		case msg := <-feed.messages:
			err = feed.send(stream, msg)
		case <-keepAlive.C:
			if _, err = h.Keys.Identify(api.HeaderKey(r)); err == nil {
				err = stream.KeepAlive()
			}
		case <-watch.Done():
			return nil
		case <-ctx.Done():
			return nil
		}
	}
	return nil // the response has begun, and the client will connect again
}
