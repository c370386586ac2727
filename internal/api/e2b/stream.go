package e2b

import (
	"bytes"
	"encoding/json"
	"net/http"
	"sync"
	"time"

	"github.com/kernelboxd/kernelboxd/format"
	"github.com/kernelboxd/kernelboxd/internal/api"
)

const (
	// headerDelay is how long a refusal can still have its own status. The
	// JavaScript SDK starts a cell's timeout only once it has the headers.
	headerDelay = time.Second
	// maxUnsent is how many events may wait for a slow reader before text joins
	// the text that waits. The session bounds the bytes, and the results.
	maxUnsent = 1024
)

// event is one line of the answer to /execute.
type event map[string]any

// stream is a [session.Receiver] that writes to the caller, and never has the cell wait for that.
type stream struct {
	w      http.ResponseWriter
	begun  bool // only the pump touches this and w, until it is done
	ready  chan struct{}
	finish chan struct{}
	done   chan struct{}

	mu       sync.Mutex // guards the rest
	unsent   []event
	lastText map[string]*text // in unsent, by type
	counted  bool
	closed   bool
}

// text can grow while it waits.
type text struct{ bytes.Buffer }

func (t *text) MarshalText() ([]byte, error) { return t.Bytes(), nil }

func newStream(w http.ResponseWriter) *stream {
	s := &stream{w: w, ready: make(chan struct{}, 1), finish: make(chan struct{}), done: make(chan struct{}), lastText: map[string]*text{}}
	go s.pump()
	return s
}

func (s *stream) Began(count int) {
	s.change(func() {
		if !s.counted {
			s.unsent, s.counted = append(s.unsent, event{"type": "number_of_executions", "execution_count": count}), true
		}
	})
}

func (s *stream) Text(stderr bool, piece string) {
	kind := "stdout"
	if stderr {
		kind = "stderr"
	}
	s.change(func() {
		if s.lastText[kind] == nil || len(s.unsent) < maxUnsent {
			s.lastText[kind] = &text{}
			s.unsent = append(s.unsent, event{"type": kind, "text": s.lastText[kind], "timestamp": time.Now().UnixNano()})
		}
		s.lastText[kind].WriteString(piece)
	})
}

func (s *stream) Display(forms format.Bundle, isResult bool) {
	result := resultOf(forms, isResult)
	s.change(func() { s.unsent = append(s.unsent, result) })
}

// Notice goes to stderr, since the SDKs have no other place that a model will read.
func (s *stream) Notice(sentences string) { s.Text(true, "NOTICE: "+sentences+"\n") }

func (s *stream) change(add func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	add()
	select {
	case s.ready <- struct{}{}:
	default:
	}
}

func (s *stream) take() []event {
	s.mu.Lock()
	defer s.mu.Unlock()
	events := s.unsent
	s.unsent = nil
	clear(s.lastText)
	return events
}

func (s *stream) pump() {
	defer close(s.done)
	headersDue := time.After(headerDelay)
	for err := error(nil); err == nil; {
		select {
		case <-s.ready:
		case <-headersDue:
		case <-s.finish:
			return
		}
		err = s.write(s.take())
	}
}

// close stops taking output, and reports whether the caller has been or must be sent some.
func (s *stream) close() (begun bool) {
	s.mu.Lock()
	s.closed = true
	waiting := len(s.unsent) > 0
	s.mu.Unlock()
	close(s.finish)
	<-s.done
	return s.begun || waiting
}

// end follows close. The failure may be nil.
func (s *stream) end(failure *format.Error) {
	events := s.take()
	if failure != nil {
		events = append(events, event{"type": "error", "name": failure.Name, "value": failure.Value, "traceback": failure.Traceback})
	}
	_ = s.write(append(events, event{"type": "end_of_execution"})) // a failure means that the caller has gone
}

// abort follows close. It breaks the connection, which is how the SDKs learn that a sandbox was killed.
func (s *stream) abort() {
	_ = s.write(s.take())
	panic(http.ErrAbortHandler)
}

func (s *stream) write(events []event) error {
	if !s.begun {
		s.begun = true
		s.w.Header().Set("Content-Type", "application/x-ndjson")
		s.w.Header().Set("X-Accel-Buffering", "no")
	}
	for _, e := range events {
		line, err := json.Marshal(e)
		if err != nil {
			return err
		}
		// The Python SDK ends a line here too, and this is the one such character that Marshal leaves.
		line = bytes.ReplaceAll(line, []byte("\u0085"), []byte(`\u0085`))
		if _, err := api.Unstalled(s.w).Write(append(line, '\n')); err != nil {
			return err
		}
	}
	return http.NewResponseController(s.w).Flush()
}
