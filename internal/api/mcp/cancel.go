package mcp

import (
	"context"
	"crypto/rand"
	"net/http"
	"sync"
)

const (
	sessionHeader = "Mcp-Session-Id"
	cancelMethod  = "notifications/cancelled"
)

// cancellations serves clients from before protocol 2026-07-28, which cancel a
// call by another request. A stateless SDK server cannot match the two, so each
// client gets a session id that means nothing but "the same client".
type cancellations struct {
	calls sync.Map // callID to *context.CancelFunc
}

type callID struct{ tenant, client, request string }

// track returns a context that ends when the client hangs up or cancels the message's call.
func (c *cancellations) track(w http.ResponseWriter, r *http.Request, tenant string, message *envelope) (_ context.Context, done func()) {
	ctx, cancel := context.WithCancel(r.Context())
	switch client := r.Header.Get(sessionHeader); {
	case message.Method == "initialize":
		w.Header().Set(sessionHeader, rand.Text())
	case client == "":
	case message.Method == "tools/call":
		id := callID{tenant, client, string(message.ID)}
		c.calls.Store(id, &cancel)
		return ctx, func() {
			c.calls.CompareAndDelete(id, &cancel)
			cancel()
		}
	}
	return ctx, cancel
}

// cancel ends the call that a cancellation names, and reports whether this replica has it.
func (c *cancellations) cancel(r *http.Request, tenant string, message *envelope) bool {
	other, running := c.calls.Load(callID{tenant, r.Header.Get(sessionHeader), string(message.Params.RequestID)})
	if running {
		(*other.(*context.CancelFunc))()
	}
	return running
}
