package e2e

import (
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/e2e/internal/harness"
)

type kernelModel struct {
	ID, Name       string
	ExecutionState string `json:"execution_state"`
	Connections    int
}

type kernelHeader struct {
	ID   string `json:"msg_id"`
	Type string `json:"msg_type"`
}

type kernelMessage struct {
	Channel string
	Header  kernelHeader
	Parent  kernelHeader `json:"parent_header"`
	Content harness.JSON
}

func (m kernelMessage) isStatus(state string) bool {
	return m.Header.Type == "status" && m.Content["execution_state"] == state
}

// notebookClient speaks the JSON framing, as Jupyter Server's gateway client does.
type notebookClient struct {
	t         *testing.T
	conn      *websocket.Conn
	sessionID string
}

func startKernel(c harness.Client, spec string) (model kernelModel) {
	response := c.Do(http.MethodPost, "/api/kernels", harness.JSON{"name": spec, "path": nil}).Want(http.StatusCreated)
	require.NoError(c.T, json.Unmarshal(response.Body, &model))
	return model
}

func getKernel(c harness.Client, id string) kernelModel {
	return harness.Decode[kernelModel](c.Get("/api/kernels/" + id))
}

// kernelspecs maps display names to names.
func kernelspecs(c harness.Client) map[string]string {
	names := map[string]string{}
	list := harness.Decode[struct {
		Kernelspecs map[string]struct{ Spec harness.JSON }
	}](c.Get("/api/kernelspecs"))
	for name, model := range list.Kernelspecs {
		names[model.Spec["display_name"].(string)] = name
	}
	return names
}

func aliasOf(s *harness.Session) string { return startKernel(s.Client, kernelspecs(s.Client)[s.ID]).ID }

func channelsURL(base, kernelID, sessionID string) string {
	return "ws" + strings.TrimPrefix(base, "http") + "/api/kernels/" + kernelID + "/channels?session_id=" + sessionID
}

func dialNotebook(t *testing.T, base, key, kernelID, sessionID string, protocols ...string) *notebookClient {
	dialer := websocket.Dialer{Subprotocols: protocols, TLSClientConfig: harness.TLS}
	conn, _, err := dialer.Dial(channelsURL(base, kernelID, sessionID), http.Header{"Authorization": {"token " + key}})
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	conn.SetPingHandler(func(payload string) error {
		_ = conn.WriteControl(websocket.PongMessage, []byte(payload), time.Time{}) // what a stopped daemon sent can still be read
		return nil
	})
	return &notebookClient{t: t, conn: conn, sessionID: sessionID}
}

func openNotebook(t *testing.T, s *harness.Session) *notebookClient {
	return dialNotebook(t, s.Daemon.URL(), s.Key, s.Info().KernelID, rand.Text())
}

func (n *notebookClient) message(id, channel, msgType string, content harness.JSON) harness.JSON {
	header := harness.JSON{"msg_id": id, "msg_type": msgType, "session": n.sessionID, "username": "", "version": "5.3"}
	return harness.JSON{"channel": channel, "header": header, "parent_header": harness.JSON{}, "metadata": harness.JSON{}, "content": content}
}

func (n *notebookClient) send(channel, msgType string, content harness.JSON) (id string) {
	id = rand.Text()
	require.NoError(n.t, n.conn.WriteJSON(n.message(id, channel, msgType, content)))
	return id
}

func (n *notebookClient) begin(code string) (id string) {
	return n.send("shell", "execute_request", harness.JSON{"code": code, "allow_stdin": true})
}

func (n *notebookClient) read() ([]byte, error) {
	_ = n.conn.SetReadDeadline(time.Now().Add(harness.Patience))
	kind, data, err := n.conn.ReadMessage()
	if kind == websocket.BinaryMessage {
		data = data[binary.BigEndian.Uint32(data[4:]):binary.BigEndian.Uint32(data[8:])]
	}
	return data, err
}

func (n *notebookClient) next() (msg kernelMessage) {
	n.t.Helper()
	data, err := n.read()
	require.NoError(n.t, err)
	require.NoError(n.t, json.Unmarshal(data, &msg))
	return msg
}

func (n *notebookClient) awaitType(msgType string) kernelMessage {
	for {
		if msg := n.next(); msg.Header.Type == msgType {
			return msg
		}
	}
}

func (n *notebookClient) awaitStatuses(states ...string) {
	for len(states) > 0 {
		if n.next().isStatus(states[0]) {
			states = states[1:]
		}
	}
}

// awaitClose reads up to the close frame, which must have the code, and returns its reason.
func (n *notebookClient) awaitClose(code int) string {
	n.t.Helper()
	for {
		if _, err := n.read(); err != nil {
			var closed *websocket.CloseError
			require.ErrorAs(n.t, err, &closed)
			require.Equal(n.t, code, closed.Code, closed.Text)
			return closed.Text
		}
	}
}

// exchange is all that came of a request, and what else came meanwhile.
type exchange struct {
	reply, failure         harness.JSON
	stdout, stderr, result string
	others                 []kernelMessage
}

func (n *notebookClient) finish(id string) (x exchange) {
	n.t.Helper()
	streams := map[any]*strings.Builder{"stdout": {}, "stderr": {}}
	for idle := false; !idle || x.reply == nil; {
		switch msg := n.next(); {
		case msg.Parent.ID != id:
			x.others = append(x.others, msg)
		case msg.Channel != "iopub":
			x.reply = msg.Content
		case msg.Header.Type == "stream":
			streams[msg.Content["name"]].WriteString(msg.Content["text"].(string))
		case msg.Header.Type == "execute_result":
			x.result = msg.Content["data"].(harness.JSON)["text/plain"].(string)
		case msg.Header.Type == "error":
			x.failure = msg.Content
		default:
			idle = idle || msg.isStatus("idle")
		}
	}
	x.stdout, x.stderr = streams["stdout"].String(), streams["stderr"].String()
	return x
}

func (n *notebookClient) run(code string) exchange { return n.finish(n.begin(code)) }

func (n *notebookClient) ask(channel, msgType string, content harness.JSON) harness.JSON {
	return n.finish(n.send(channel, msgType, content)).reply
}

func (n *notebookClient) eval(code string) string {
	n.t.Helper()
	x := n.run(code)
	require.Equal(n.t, "ok", x.reply["status"], x.reply)
	return x.result
}

// waitForFile is Python that holds a cell until the test uploads the file.
func waitForFile(name string) string {
	return "import os, time\nwhile not os.path.exists('" + name + "'): time.sleep(0.01)\n"
}
