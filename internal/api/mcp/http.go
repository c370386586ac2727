package mcp

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/kernelboxd/kernelboxd/internal/api"
	"github.com/kernelboxd/kernelboxd/internal/client"
	"github.com/kernelboxd/kernelboxd/internal/session"
)

const (
	// minBodyLimit is room for a file. The limit is higher if the largest cell needs that.
	minBodyLimit  = 16 << 20
	maxJSONEscape = int64(len(`\u0000`))
	// maxCancelBytes is how much is read of a tenant at its limit, in case it is a cancellation.
	maxCancelBytes = 4 << 10
	// retryFor outlasts a session's move between replicas, and hardly delays a shutdown.
	retryFor = 3 * time.Second
)

type endpoint struct {
	*api.Server
	daemon           *client.Client
	asJSON, asEvents http.Handler
	cancellations    cancellations
}

// envelope is the little of a message that is read before the SDK has it.
type envelope struct {
	ID     json.RawMessage `json:"id"`
	Method string          `json:"method"`
	Params struct {
		RequestID json.RawMessage `json:"requestId"`
		Meta      struct {
			ProgressToken any `json:"progressToken"`
		} `json:"_meta"`
	} `json:"params"`
}

// exchange is what a tool needs to know of the HTTP request that called it.
type exchange struct {
	target Target
	alive  context.Context // the SDK's own context outlives a client that hangs up
}

type exchangeKey struct{}

func exchangeOf(ctx context.Context) exchange { return ctx.Value(exchangeKey{}).(exchange) }

// Register serves streamable HTTP at /mcp. It keeps no state between requests,
// so any replica can answer, as can a daemon that has restarted.
func Register(server *api.Server) {
	daemon, err := client.New(client.Options{URL: "http://kernelboxd", RetryFor: retryFor})
	if err != nil {
		panic(err) // the options are constant
	}
	threadInURL, threadInArguments := newServer(server.Version, reachOwnDaemon, false), newServer(server.Version, reachOwnDaemon, true)
	choose := func(r *http.Request) *sdk.Server {
		if exchangeOf(r.Context()).target.Thread != "" {
			return threadInURL
		}
		return threadInArguments
	}
	handler := func(jsonResponse bool) http.Handler {
		return sdk.NewStreamableHTTPHandler(choose, &sdk.StreamableHTTPOptions{
			Stateless:           true,
			JSONResponse:        jsonResponse,
			MaxRequestBodyBytes: -1, // serve has bounded it
			// It would refuse a reverse proxy on this host, and a rebound name has no key.
			DisableLocalhostProtection: true,
		})
	}
	e := &endpoint{Server: server, daemon: daemon.WithTransport(inProcess{server, server.Log}), asJSON: handler(true), asEvents: handler(false)}
	server.HandlePublic("POST /mcp", e.serve)
}

func reachOwnDaemon(ctx context.Context, use func(context.Context, Target) error) error {
	exchange := exchangeOf(ctx)
	return use(exchange.alive, exchange.target)
}

func (e *endpoint) serve(w http.ResponseWriter, r *http.Request) error {
	caller, err := e.Keys.Identify(api.HeaderKey(r))
	if err != nil {
		return err
	}
	if err := e.AdmitOrigin(w, r); err != nil {
		return err
	}
	thread, err := queryThread(r)
	if err != nil {
		return err
	}
	body, message, err := e.admit(w, r, caller)
	if err != nil {
		return err
	}
	if message.Method == cancelMethod && r.Header.Get(sessionHeader) != "" && !e.cancellations.cancel(r, caller.Name, &message) {
		if err := e.Broadcast(r, body); err != nil { // another replica may have the call
			return err
		}
	}
	alive, done := e.cancellations.track(w, r, caller.Name, &message)
	defer done()
	if bytes.HasPrefix(bytes.TrimSpace(body), []byte("[")) {
		alive = api.ChargedApart(alive) // or one request would pay for a whole batch
	}
	target := Target{Daemon: e.daemon.WithKey(api.HeaderKey(r)), Thread: string(thread)}
	r = r.WithContext(context.WithValue(r.Context(), exchangeKey{}, exchange{target, alive}))
	r.Body = io.NopCloser(bytes.NewReader(body))
	// Only progress needs events, and the Python client refuses one of over 1 MiB, as a plot can be.
	if message.Params.Meta.ProgressToken != nil {
		e.asEvents.ServeHTTP(api.UnstalledResponse{ResponseWriter: w}, r)
	} else {
		e.asJSON.ServeHTTP(api.UnstalledResponse{ResponseWriter: w}, r)
	}
	return nil
}

// admit reads the message of a caller who is within its limits, or is cancelling a call.
func (e *endpoint) admit(w http.ResponseWriter, r *http.Request, caller api.Caller) (body []byte, message envelope, err error) {
	limit := max(minBodyLimit, (maxJSONEscape+1)*e.Limits.CodeBytes)
	refusal := e.Admit(r, caller)
	if refusal != nil {
		if limit = maxCancelBytes; e.AdmitUrgent(r, caller) != nil {
			return nil, message, refusal
		}
	}
	reader, err := api.Body(w, r, "The message", limit)
	if err == nil {
		body, err = io.ReadAll(reader)
	}
	_ = json.Unmarshal(body, &message) // the SDK answers what is malformed
	if refusal != nil && (err != nil || message.Method != cancelMethod) {
		return nil, message, refusal
	}
	return body, message, err
}

// queryThread refuses a thread that is there but unusable, since ignoring it
// would let the model choose any of the tenant's.
func queryThread(r *http.Request) (session.ThreadID, error) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	switch threads := query["thread"]; {
	case err != nil:
		return "", api.Invalid("The query cannot be read (%.100s). Percent-encode its values.", err)
	case len(query) == 0:
		return "", nil
	case len(query) > 1 || len(threads) != 1:
		return "", api.Invalid("The query may hold one thread, as in ?thread=demo, and nothing else.")
	default:
		return session.ParseThreadID(threads[0])
	}
}
