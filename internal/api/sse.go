package api

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"
)

const (
	keepAliveInterval = 15 * time.Second
	// maxBacklog is how far, in bytes, a reader may fall behind a cell.
	maxBacklog = 20 << 20
)

// Accepts reports whether the caller's first choice is the given media type.
func Accepts(r *http.Request, mediaType string) bool {
	first, _, _ := strings.Cut(r.Header.Get("Accept"), ",")
	first, _, _ = strings.Cut(first, ";")
	return strings.EqualFold(strings.TrimSpace(first), mediaType)
}

// EventWriter writes server-sent events. The response begins with the first.
type EventWriter struct {
	w     http.ResponseWriter
	begun bool
}

// NewEventWriter writes nothing yet.
func NewEventWriter(w http.ResponseWriter) *EventWriter { return &EventWriter{w: w} }

// Send writes one event, whose data is JSON. The id may be empty.
func (e *EventWriter) Send(id, name string, data any) error {
	return e.write(encodeEvent(id, name, data))
}

// KeepAlive writes a comment, so that proxies and clients see that the stream is alive.
func (e *EventWriter) KeepAlive() error { return e.write([]byte(":\n\n")) }

func encodeEvent(id, name string, data any) []byte {
	var event []byte
	if id != "" {
		event = fmt.Appendf(event, "id: %s\n", id)
	}
	return fmt.Appendf(event, "event: %s\ndata: %s\n\n", name, marshal(data))
}

func (e *EventWriter) write(events []byte) error {
	if !e.begun {
		e.begun = true
		e.w.Header().Set("Content-Type", "text/event-stream")
		e.w.Header().Set("Cache-Control", "no-store")
		e.w.Header().Set("X-Accel-Buffering", "no")
	}
	if _, err := Unstalled(e.w).Write(events); err != nil {
		return err
	}
	return http.NewResponseController(e.w).Flush()
}

// Progress streams the output of work that must never wait for its reader. What
// a reader falls too far behind on is left out, and an "omitted" event says so.
type Progress struct {
	writer *EventWriter
	ready  chan struct{}
	finish chan struct{}
	done   chan struct{}

	mu      sync.Mutex
	backlog []byte
	omitted int // bytes, since the backlog was last taken
	closed  bool
}

// NewProgress starts a stream, which must be ended with [Server.EndProgress].
func NewProgress(w http.ResponseWriter) *Progress {
	p := &Progress{writer: NewEventWriter(w), ready: make(chan struct{}, 1), finish: make(chan struct{}), done: make(chan struct{})}
	go p.pump()
	return p
}

// Offer adds an event without blocking. After the stream's end it does nothing.
func (p *Progress) Offer(name string, data any) {
	event := encodeEvent("", name, data)
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.closed:
		return
	case p.omitted > 0 || len(p.backlog)+len(event) > maxBacklog:
		p.omitted += len(event)
	default:
		p.backlog = append(p.backlog, event...)
	}
	select {
	case p.ready <- struct{}{}:
	default:
	}
}

func (p *Progress) pump() {
	defer close(p.done)
	keepAlive := time.NewTicker(keepAliveInterval)
	defer keepAlive.Stop()
	for err := error(nil); err == nil; {
		select {
		case <-p.ready:
			err = p.writeBacklog()
		case <-keepAlive.C:
			err = p.writer.KeepAlive()
		case <-p.finish:
			_ = p.writeBacklog() // the last event fails likewise
			return
		}
	}
}

func (p *Progress) writeBacklog() error {
	p.mu.Lock()
	events, omitted := p.backlog, p.omitted
	p.backlog, p.omitted = nil, 0
	p.mu.Unlock()
	if omitted > 0 {
		events = append(events, encodeEvent("", "omitted", map[string]int{"bytes": omitted})...)
	}
	if len(events) == 0 {
		return nil
	}
	return p.writer.write(events)
}

// EndProgress sends the reply, or err if there is one. It returns err instead
// if the response has not begun, so that it can still have its own status.
func (s *Server) EndProgress(r *http.Request, p *Progress, reply any, err error) error {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	close(p.finish)
	<-p.done
	switch {
	case err == nil:
		_ = p.writer.Send("", "reply", reply)
	case p.writer.begun && r.Context().Err() == nil:
		_ = p.writer.Send("", "error", s.ProblemOf(r, err))
	default:
		return err
	}
	return nil
}
