package jupyterproto_test

import (
	"context"
	"encoding/json"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/jupyterproto"
)

const (
	kernelKey = "a key for the test"
	shellPort = 1
	iopubPort = 2
	patience  = 3 * time.Minute
)

// startKernel runs a stock ipykernel, and returns the prefix of its sockets' paths.
func startKernel(t *testing.T) string {
	t.Helper()
	setup, err := exec.CommandContext(t.Context(), "../scripts/ensure-venv.sh").CombinedOutput()
	require.NoError(t, err, "%s", setup)

	dir := t.TempDir()
	prefix, file := filepath.Join(dir, "k"), filepath.Join(dir, "connection.json")
	connection, err := json.Marshal(map[string]any{
		"transport": "ipc", "ip": prefix, "key": kernelKey, "signature_scheme": "hmac-sha256",
		"shell_port": shellPort, "iopub_port": iopubPort, "stdin_port": 3, "control_port": 4, "hb_port": 5,
	})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(file, connection, 0o600))

	kernel := exec.CommandContext(t.Context(), "../.cache/venv/bin/python", "-m", "ipykernel_launcher", "-f", file)
	kernel.Env = append(os.Environ(), "IPYTHONDIR="+dir)
	kernel.Stderr = t.Output()
	require.NoError(t, kernel.Start())
	t.Cleanup(func() { _ = kernel.Wait() })
	return prefix
}

func dial(t *testing.T, prefix string, port int, ch jupyterproto.Channel) *jupyterproto.Conn {
	t.Helper()
	var socket net.Conn
	require.Eventually(t, func() bool {
		var err error
		socket, err = net.Dial("unix", prefix+"-"+strconv.Itoa(port))
		return err == nil
	}, patience, 20*time.Millisecond)
	require.NoError(t, socket.SetDeadline(time.Now().Add(patience)))
	c, err := jupyterproto.Open(t.Context(), socket, ch, jupyterproto.Options{Key: []byte(kernelKey), Identity: "test"})
	require.NoError(t, err)
	context.AfterFunc(t.Context(), func() { _ = c.Close() })
	return c
}

// await returns the content of the next message of a type.
func await[Content any](t *testing.T, c *jupyterproto.Conn, msgType, parentID string) (content Content) {
	t.Helper()
	for {
		m, err := c.Receive()
		require.NoError(t, err)
		if m.Type == msgType && m.ParentID == parentID {
			require.NoError(t, m.Decode(&content))
			return content
		}
	}
}

func TestIPykernel(t *testing.T) {
	prefix := startKernel(t)
	iopub := dial(t, prefix, iopubPort, jupyterproto.IOPub)
	shell := dial(t, prefix, shellPort, jupyterproto.Shell)
	run := func(id, code string) jupyterproto.ExecuteReply {
		m, err := jupyterproto.NewMessage("s", "execute_request", id, nil, jupyterproto.ExecuteRequest{Code: code})
		require.NoError(t, err)
		require.NoError(t, shell.Send(t.Context(), m))
		return await[jupyterproto.ExecuteReply](t, shell, "execute_reply", id)
	}

	// The subscription takes effect while the kernel answers this first request.
	help := run("help", "len?")
	require.Len(t, help.Payload, 1)
	assert.Contains(t, string(help.Payload[0].Data["text/plain"]), "number of items")

	failed := run("cell", `from IPython.display import clear_output
print("L\udc9fR", flush=True)
display(7, display_id="d")
clear_output(wait=True)
{}["col"]`)
	assert.Equal(t, []string{"error", "KeyError", "'col'"}, []string{failed.Status, failed.Name, failed.Value})
	assert.NotEmpty(t, failed.Traceback)
	assert.Equal(t, jupyterproto.Stream{Name: "stdout", Text: "L\uFFFDR\n"}, await[jupyterproto.Stream](t, iopub, "stream", "cell"))
	shown := await[jupyterproto.DisplayData](t, iopub, "display_data", "cell")
	assert.Equal(t, []string{"d", `"7"`}, []string{shown.Transient.DisplayID, string(shown.Data["text/plain"])})
	assert.True(t, await[jupyterproto.ClearOutput](t, iopub, "clear_output", "cell").Wait)
	assert.Equal(t, "idle", await[jupyterproto.Status](t, iopub, "status", "cell").ExecutionState)
}
