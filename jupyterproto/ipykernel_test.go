package jupyterproto_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/internal/testbed"
	"github.com/kernelboxd/kernelboxd/jupyterproto"
)

func dial(t *testing.T, kernel *testbed.Kernel, ch jupyterproto.Channel) *jupyterproto.Conn {
	t.Helper()
	socket, err := kernel.Dial(t.Context(), string(ch))
	require.NoError(t, err)
	c, err := jupyterproto.Open(t.Context(), socket, ch, jupyterproto.Options{Key: kernel.Key, Identity: "test"})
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
	kernel := testbed.StockKernel(t)
	iopub := dial(t, kernel, jupyterproto.IOPub)
	shell := dial(t, kernel, jupyterproto.Shell)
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
print("L\udc9fR\n", end="", flush=True)  # one write, so one message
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
