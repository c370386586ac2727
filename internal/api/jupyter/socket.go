package jupyter

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/gorilla/websocket"

	"github.com/kernelboxd/kernelboxd/internal/api"
	"github.com/kernelboxd/kernelboxd/jupyterproto"
)

const (
	maxMessageBytes = 16 << 20
	maxReasonBytes  = 123 // what a close frame holds

	keepAliveInterval = 30 * time.Second
	silenceTimeout    = 3 * keepAliveInterval
	// confirmDelay is how soon messages that it is harmless to repeat are confirmed.
	confirmDelay = 100 * time.Millisecond
	// segmentBytes is how large a message can be and still arrive with the ping before it.
	segmentBytes = 2 << 10

	closeGrace = 5 * time.Second
	// takeoverGrace lets the last confirmations on a replaced socket be read.
	takeoverGrace = 250 * time.Millisecond
)

var revoked = farewell{websocket.ClosePolicyViolation, "The key is no longer valid."}

// socket is one websocket connection. Jupyter's protocol confirms nothing, so a
// ping carries the number of messages sent, and its pong confirms them.
type socket struct {
	conn       *websocket.Conn
	wire       *wire
	framing    framing
	authorized func() bool
	stopping   chan farewell
	done       chan struct{}
}

// upgrade returns neither a socket nor an error if the peer has gone.
func upgrade(w http.ResponseWriter, r *http.Request, authorized func() bool) (s *socket, refusal error) {
	s = &socket{wire: &wire{}, framing: jsonFraming{}, authorized: authorized, stopping: make(chan farewell, 1), done: make(chan struct{})}
	upgrader := websocket.Upgrader{
		CheckOrigin:     func(*http.Request) bool { return true }, // AdmitOrigin has
		WriteBufferSize: wireBufferBytes,
		Error: func(_ http.ResponseWriter, _ *http.Request, status int, reason error) {
			refusal = api.NewProblem(status, "websocket_required", "The handshake failed: %v.", reason)
		},
	}
	switch offered := websocket.Subprotocols(r); {
	case slices.Contains(offered, kernelProtocol):
		upgrader.Subprotocols, s.framing = []string{kernelProtocol}, v1Framing{}
	case slices.Contains(offered, tokenProtocol):
		upgrader.Subprotocols = []string{tokenProtocol}
	}
	var err error
	if s.conn, err = upgrader.Upgrade(hijacker{w, s.wire}, r, http.Header{api.RequestIDHeader: {api.RequestID(r)}}); err != nil {
		return nil, refusal
	}
	return s, nil
}

// run returns when the connection is closed.
func (s *socket) run(out *outbox, accept func(*request)) {
	defer close(s.done)
	readEnded := make(chan struct{})
	var writer sync.WaitGroup
	writer.Go(func() {
		if s.write(out, readEnded) != nil {
			s.closeWithin(takeoverGrace)
		}
	})
	s.read(out, accept)
	close(readEnded)
	_ = s.conn.Close()
	writer.Wait()
}

// stop sends a close frame, ahead of any messages that wait.
func (s *socket) stop(code int, reason string) {
	select {
	case s.stopping <- farewell{code, reason}:
		s.closeWithin(closeGrace)
	default:
	}
}

// closeWithin bounds the wait for a peer to take its last messages and hang up.
func (s *socket) closeWithin(grace time.Duration) {
	time.AfterFunc(grace, func() { _ = s.conn.Close() })
}

func (s *socket) read(out *outbox, accept func(*request)) {
	heard := func() { _ = s.conn.SetReadDeadline(time.Now().Add(silenceTimeout)) }
	s.conn.SetPongHandler(func(payload string) error {
		heard()
		if mark, err := strconv.ParseInt(payload, 10, 64); err == nil {
			out.confirm(mark)
		}
		return nil
	})
	// After a refusal the rest is still read. Closing on unread data would reset
	// the connection, and the peer would never see the reason.
	for refused := false; ; {
		heard()
		kind, reader, err := s.conn.NextReader()
		if err != nil {
			return
		}
		if refused {
			continue
		}
		data, err := io.ReadAll(io.LimitReader(reader, maxMessageBytes+1))
		if err != nil {
			return
		}
		r, refusal := s.check(kind, data)
		if refused = r == nil; refused {
			s.stop(refusal.code, refusal.reason)
		} else {
			accept(r)
		}
	}
}

func (s *socket) check(kind int, data []byte) (*request, farewell) {
	if len(data) > maxMessageBytes {
		return nil, farewell{websocket.CloseMessageTooBig, fmt.Sprintf("A message is over the limit of %d bytes.", maxMessageBytes)}
	}
	if !s.authorized() {
		return nil, revoked
	}
	r, err := s.framing.decode(kind, data)
	if err != nil {
		return nil, farewell{websocket.CloseInvalidFramePayloadData, "Malformed message: " + err.Error()}
	}
	return r, farewell{}
}

func (s *socket) write(out *outbox, readEnded <-chan struct{}) error {
	quiet := time.NewTimer(keepAliveInterval)
	defer quiet.Stop()
	var (
		batch []parcel
		mark  int64
		last  *farewell
	)
	for last == nil {
		if !s.authorized() {
			s.stop(revoked.code, revoked.reason)
			return s.sendClose(revoked)
		}
		var err error
		select {
		case <-out.ready:
			batch, mark, last = out.take(batch[:0])
			err = s.sendBatch(batch, mark)
			clear(batch)
			quiet.Reset(confirmDelay)
		case <-quiet.C:
			err = s.ping(mark)
			quiet.Reset(keepAliveInterval)
		case stop := <-s.stopping:
			last = &stop
		case <-readEnded:
			return nil
		}
		if err != nil {
			return err
		}
	}
	return s.sendClose(*last)
}

// sendBatch asks for confirmation at once if a repeat would show. The ping goes
// before a small last message, so that a client which hangs up on reading that
// has answered already.
func (s *socket) sendBatch(batch []parcel, mark int64) error {
	s.wire.hold()
	confirm := slices.ContainsFunc(batch, showsIfRepeated)
	for i, p := range batch {
		if confirm && i == len(batch)-1 && p.size <= segmentBytes {
			if err := s.ping(mark); err != nil {
				return err
			}
			confirm = false
		}
		if err := s.send(p); err != nil {
			return err
		}
	}
	if confirm {
		if err := s.ping(mark); err != nil {
			return err
		}
	}
	return s.wire.release()
}

func showsIfRepeated(p parcel) bool {
	switch {
	case p.channel == jupyterproto.Shell, p.msg.Type == "execute_input":
		return false
	case p.msg.Type == "status":
		return stateIn(p.msg) == stateRestarting
	default:
		return true
	}
}

func (s *socket) send(p parcel) error {
	kind, pieces := s.framing.encode(p.channel, p.msg)
	writer, err := s.conn.NextWriter(kind)
	if err != nil {
		return err
	}
	for _, piece := range pieces {
		if _, err := writer.Write(piece); err != nil {
			return err
		}
	}
	return writer.Close()
}

func (s *socket) ping(mark int64) error {
	return s.conn.WriteControl(websocket.PingMessage, strconv.AppendInt(nil, mark, 10), time.Time{})
}

func (s *socket) sendClose(last farewell) error {
	reason := strings.ToValidUTF8(last.reason[:min(len(last.reason), maxReasonBytes)], "")
	return s.conn.WriteControl(websocket.CloseMessage, websocket.FormatCloseMessage(last.code, reason), time.Time{})
}
