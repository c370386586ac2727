package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/e2e/internal/harness"
)

// noTimedEvents keeps automatic checkpoints from coming between the events that a test expects.
var noTimedEvents = []string{"--checkpoint-store", "off"}

type lifecycleEvent struct {
	ID, Type, Session, Detail string
	Execution                 int
}

// eventReader reads /v1/events, whose ids [harness.Stream] does not show.
type eventReader struct {
	t     *testing.T
	lines *bufio.Reader
}

func followEvents(t *testing.T, client harness.Client, lastEventID string) eventReader {
	t.Helper()
	request := client.NewRequest(http.MethodGet, "/v1/events", nil)
	request.Header.Set("Last-Event-ID", lastEventID)
	response, err := harness.HTTP.Do(request)
	require.NoError(t, err)
	t.Cleanup(func() { _ = response.Body.Close() })
	require.Equal(t, http.StatusOK, response.StatusCode)
	require.Equal(t, "text/event-stream", response.Header.Get("Content-Type"))
	return eventReader{t, bufio.NewReader(response.Body)}
}

// expect requires that the next events have these types.
func (r eventReader) expect(types ...string) []lifecycleEvent {
	r.t.Helper()
	events := make([]lifecycleEvent, len(types))
	for i, want := range types {
		fields := map[string]string{}
		for fields["data"] == "" {
			line, err := r.lines.ReadString('\n')
			require.NoError(r.t, err)
			name, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ": ")
			fields[name] = value
		}
		require.NoError(r.t, json.Unmarshal([]byte(fields["data"]), &events[i]))
		require.Equal(r.t, []string{want, want, events[i].ID}, []string{fields["event"], events[i].Type, fields["id"]})
	}
	return events
}

func TestEventsAreATenantsOwnAndResume(t *testing.T) {
	t.Parallel()
	acmeKey, globexKey := strings.Repeat("a", 32), strings.Repeat("b", 32)
	tenants := fmt.Sprintf("tenants: {acme: {keys: [%s]}, globex: {keys: [%s]}}", acmeKey, globexKey)
	d := harness.StartWith(t, harness.Options{Flags: noTimedEvents, Config: tenants})
	d.As(t, "").Get("/v1/events").Problem(http.StatusUnauthorized, "unauthorized")
	acme, globex := d.As(t, acmeKey), d.As(t, globexKey)
	acmeEvents, globexEvents := followEvents(t, acme, ""), followEvents(t, globex, "")

	s := acme.Thread("forged\n\nevent: session.deleted")
	s.Run("1 / 0")
	seen := acmeEvents.expect("session.started", "execution.started", "execution.ended")
	assert.Equal(t, lifecycleEvent{ID: seen[2].ID, Type: "execution.ended", Session: s.ID, Execution: 1, Detail: "error"}, seen[2])

	globex.Thread("theirs").Put(harness.JSON{}).Want(http.StatusOK)
	assert.Equal(t, "theirs", globexEvents.expect("session.started")[0].Session)
	borrowed := followEvents(t, globex, seen[2].ID).expect("events.missed", "session.started")
	assert.Equal(t, "theirs", borrowed[1].Session, "another tenant's id must not lead to its events")

	resumed, fresh := followEvents(t, acme, seen[0].ID), followEvents(t, acme, "")
	assert.Equal(t, seen[1:], resumed.expect("execution.started", "execution.ended"))
	s.Delete()
	for _, reader := range []eventReader{acmeEvents, resumed, fresh} {
		assert.Equal(t, s.ID, reader.expect("session.deleted")[0].Session)
	}
}

func TestEventsThatAreNotHeldAreAGap(t *testing.T) {
	t.Parallel()
	d := harness.Start(t, noTimedEvents...)
	events := followEvents(t, d.Client(t), "")
	s := d.Client(t).Thread("lasting")
	s.Put(harness.JSON{}).Want(http.StatusOK)
	before := events.expect("session.started")[0]
	assert.Equal(t, before, followEvents(t, d.Client(t), "nonsense").expect("events.missed", "session.started")[1])

	d.Stop(t) // which the open streams must not hold up
	d.Resume(t)
	gap := followEvents(t, d.Client(t), before.ID).expect("events.missed")[0]
	s.OK("1")
	followEvents(t, d.Client(t), gap.ID).expect("execution.started", "execution.ended")
}

func TestAWatcherSeesACellAsItRunsAndAfterwards(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t).Session(t)
	s.Get(s.Path("/output")).Problem(http.StatusNotFound, "session_not_found")
	s.Put(harness.JSON{}).Want(http.StatusOK)
	output := s.Stream(http.MethodGet, s.Path("/output"), nil)
	type execution struct {
		ID, Status string
		Reply      *harness.Reply
	}

	call, release := s.Hold("print('early', end='', flush=True)", "display({'text/html': '<b>late</b>'}, raw=True)")
	var printed, shown struct {
		ExecutionID string `json:"execution_id"`
		Text        string
		Data        map[string]string
	}
	output.Expect("stdout", &printed)
	assert.Equal(t, "early", printed.Text)
	assert.Equal(t, execution{ID: printed.ExecutionID, Status: "running"}, harness.Decode[execution](s.Get(s.Path("/executions/1"))))

	release()
	output.Expect("display", &shown)
	assert.Equal(t, "<b>late</b>", shown.Data["text/html"])
	reply := call.Wait().Reply()
	assert.Equal(t, execution{ID: reply.ExecutionID, Status: "ok", Reply: &reply}, harness.Decode[execution](s.Get(s.Path("/executions/1"))))
	s.Get(s.Path("/executions/2")).Problem(http.StatusNotFound, "execution_not_found")
	s.Get(s.Path("/executions/0")).Problem(http.StatusUnprocessableEntity, "invalid_request")
}
