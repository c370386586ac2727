// Package mcp offers sessions as Model Context Protocol tools. The tools are
// clients of the REST API, over the network for stdio and in-process for /mcp,
// so they have its limits, its errors and its forwarding between replicas.
package mcp

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/kernelboxd/kernelboxd/internal/client"
)

const (
	// progressInterval keeps clients and proxies from giving up on a long cell.
	progressInterval = 5 * time.Second
	// maxLineBytes is well over the daemon's limits, since a longer line ends the connection.
	maxLineBytes = 64 << 20
)

// Target is the session that a tool acts on.
type Target struct {
	Daemon *client.Client
	Thread string // empty if the model names it
}

// Reach calls use with the target of one tool call. The model reads the error.
type Reach func(ctx context.Context, use func(context.Context, Target) error) error

// NewThread returns an id that nobody could guess.
func NewThread() string { return "mcp-" + strings.ToLower(rand.Text()[:16]) }

// ServeStream serves one client until its input or ctx ends. reach must name the thread.
func ServeStream(ctx context.Context, version string, reach Reach, in io.Reader, out io.Writer) error {
	// The SDK's Close waits for calls in flight, and does not cancel them.
	untilStopped := func(call context.Context, use func(context.Context, Target) error) error {
		call, cancel := context.WithCancel(call)
		defer cancel()
		defer context.AfterFunc(ctx, cancel)()
		return reach(call, use)
	}
	transport := &sdk.IOTransport{Reader: io.NopCloser(in), Writer: unclosed{out}, MaxLineLength: maxLineBytes}
	if err := newServer(version, untilStopped, false).Run(ctx, transport); err != nil && ctx.Err() == nil {
		return fmt.Errorf("serve MCP: %w", err)
	}
	return nil
}

type unclosed struct{ io.Writer }

func (unclosed) Close() error { return nil }

type server struct {
	*sdk.Server
	reach          Reach
	threadArgument bool
}

func newServer(version string, reach Reach, threadArgument bool) *sdk.Server {
	s := server{reach: reach, threadArgument: threadArgument}
	s.Server = sdk.NewServer(&sdk.Implementation{Name: "kernelboxd", Version: version}, &sdk.ServerOptions{
		Capabilities: &sdk.ServerCapabilities{Tools: &sdk.ToolCapabilities{}},
	})
	add(s, runCodeTool)
	add(s, writeFileTool)
	add(s, readFileTool)
	add(s, listFilesTool)
	add(s, listVariablesTool)
	add(s, resetTool)
	return s.Server
}

// inThread is the part of its arguments that every tool has.
type inThread struct {
	Thread string `json:"thread,omitempty"`
}

func (t inThread) thread() string { return t.Thread }

type arguments interface{ thread() string }

type tool[A arguments] struct {
	name, description string
	readOnly          bool
	createsSession    bool
	choices           map[string][]any // the values that an argument may take
	call              func(context.Context, Target, A) (*sdk.CallToolResult, error)
}

func add[A arguments](s server, t tool[A]) {
	definition := &sdk.Tool{Name: t.name, Description: t.description, InputSchema: t.schema(s.threadArgument)}
	if t.readOnly {
		definition.Annotations = &sdk.ToolAnnotations{ReadOnlyHint: true, IdempotentHint: true}
	}
	sdk.AddTool(s.Server, definition, func(ctx context.Context, request *sdk.CallToolRequest, args A) (result *sdk.CallToolResult, _ any, err error) {
		defer reportProgress(ctx, request)()
		err = s.reach(ctx, func(ctx context.Context, target Target) error {
			result, err = t.callIn(ctx, target, args)
			return err
		})
		return result, nil, err
	})
}

func (t *tool[A]) schema(threadArgument bool) *jsonschema.Schema {
	schema, err := jsonschema.For[A](nil)
	if err != nil {
		panic(err) // only our own types come here
	}
	for name, values := range t.choices {
		schema.Properties[name].Enum = values
	}
	switch {
	case !threadArgument:
		delete(schema.Properties, "thread")
		schema.PropertyOrder = slices.DeleteFunc(schema.PropertyOrder, func(name string) bool { return name == "thread" })
	case t.createsSession:
		schema.Properties["thread"].Description = "From an earlier reply. Omit it only to start a new, empty session."
	default:
		schema.Required = append(schema.Required, "thread")
	}
	return schema
}

// callIn starts a thread if nobody has named one, and hands out its id.
func (t *tool[A]) callIn(ctx context.Context, target Target, args A) (*sdk.CallToolResult, error) {
	if target.Thread = cmp.Or(target.Thread, args.thread()); target.Thread != "" {
		return t.call(ctx, target, args)
	}
	if !t.createsSession {
		return nil, errors.New("thread is empty; give the one from an earlier reply")
	}
	target.Thread = NewThread()
	result, err := t.call(ctx, target, args)
	if err == nil {
		result.Content = append(result.Content, text("THREAD: %s\nPass this as `thread` in every later call.", target.Thread))
	}
	return result, err
}

// reportProgress tells a client that asked for it that the call goes on, until stop is called.
func reportProgress(ctx context.Context, request *sdk.CallToolRequest) (stop func()) {
	token := request.Params.GetProgressToken()
	if token == nil {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	var reporter sync.WaitGroup
	reporter.Go(func() {
		for elapsed := progressInterval; ; elapsed += progressInterval {
			select {
			case <-ctx.Done():
				return
			case <-time.After(progressInterval):
				_ = request.Session.NotifyProgress(ctx, &sdk.ProgressNotificationParams{ProgressToken: token, Progress: elapsed.Seconds()})
			}
		}
	})
	return func() {
		cancel()
		reporter.Wait()
	}
}
