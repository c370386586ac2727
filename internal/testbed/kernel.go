package testbed

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// kernelPatience is for an overloaded machine, and measures nothing.
const kernelPatience = 3 * time.Minute

var ports = map[string]int{"shell": 1, "iopub": 2, "stdin": 3, "control": 4, "hb": 5}

// Kernel is an unmodified ipykernel on this machine.
type Kernel struct {
	Key    []byte
	prefix string
}

// StockKernel runs a kernel until the test ends.
func StockKernel(t testing.TB) *Kernel {
	t.Helper()
	root, err := checkout()
	require.NoError(t, err)
	setup, err := exec.CommandContext(t.Context(), filepath.Join(root, "scripts/ensure-venv.sh")).CombinedOutput()
	require.NoError(t, err, "%s", setup)

	dir := t.TempDir()
	k := &Kernel{Key: []byte("a key for the test"), prefix: filepath.Join(dir, "k")}
	connection := map[string]any{"transport": "ipc", "ip": k.prefix, "key": string(k.Key), "signature_scheme": "hmac-sha256"}
	for channel, port := range ports {
		connection[channel+"_port"] = port
	}
	content, err := json.Marshal(connection)
	require.NoError(t, err)
	file := filepath.Join(dir, "connection.json")
	require.NoError(t, os.WriteFile(file, content, 0o600))

	process := exec.CommandContext(t.Context(), filepath.Join(root, ".cache/venv/bin/python"), "-m", "ipykernel_launcher", "-f", file)
	process.Env = append(os.Environ(), "IPYTHONDIR="+dir)
	process.Stderr = t.Output()
	require.NoError(t, process.Start())
	t.Cleanup(func() { _ = process.Wait() })
	return k
}

// Dial waits for a channel's socket. The connection has a deadline, so that no test hangs on it.
func (k *Kernel) Dial(ctx context.Context, channel string) (net.Conn, error) {
	deadline := time.Now().Add(kernelPatience)
	for {
		conn, err := new(net.Dialer).DialContext(ctx, "unix", fmt.Sprintf("%s-%d", k.prefix, ports[channel]))
		if err == nil {
			return conn, conn.SetDeadline(deadline)
		}
		if ctx.Err() != nil || time.Now().After(deadline) {
			return nil, err
		}
		time.Sleep(20 * time.Millisecond)
	}
}
