package storetest

import (
	"bufio"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// Redis is a real redis-server on loopback, which belongs to one test.
type Redis struct {
	URL  string // redis://Addr
	Addr string

	t    testing.TB
	dir  string
	args []string
	cmd  *exec.Cmd // nil while stopped
}

// StartRedis starts a server that lasts until the test ends. The arguments are
// further options of redis-server.
func StartRedis(t testing.TB, args ...string) *Redis {
	t.Helper()
	r := &Redis{t: t, dir: t.TempDir(), args: args}
	t.Cleanup(func() { r.end(os.Kill) })
	var err error
	for range 5 { // another process may take the port first
		r.Addr = FreeAddr(t)
		if err = r.start(); err == nil {
			break
		}
	}
	require.NoError(t, err)
	r.URL = "redis://" + r.Addr
	return r
}

// FreeAddr returns a loopback address on which nothing listens. Its port is below
// those that the system hands out, so it stays free while a server is down.
func FreeAddr(t testing.TB) string {
	t.Helper()
	var listener net.Listener
	var err error
	for range 100 {
		port := 20_000 + rand.IntN(10_000) //nolint:gosec // no secret
		if listener, err = new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:"+strconv.Itoa(port)); err == nil {
			break
		}
	}
	require.NoError(t, err)
	require.NoError(t, listener.Close())
	return listener.Addr().String()
}

// Stop shuts the server down, and keeps its data.
func (r *Redis) Stop() { r.end(syscall.SIGTERM) }

// Kill ends the server as a crash would. It loses what was written since Start.
func (r *Redis) Kill() { r.end(os.Kill) }

// Start starts a stopped server again at the same address, with its data.
func (r *Redis) Start() {
	r.t.Helper()
	require.NoError(r.t, r.start())
}

func (r *Redis) start() error {
	host, port, _ := strings.Cut(r.Addr, ":")
	args := []string{"--bind", host, "--port", port, "--dir", r.dir, "--save", strconv.Itoa(1 << 20), "1"}
	cmd := exec.Command("redis-server", append(args, r.args...)...)
	output, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("%w (scripts/ensure-redis.sh installs it)", err)
	}
	var log strings.Builder
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if strings.Contains(lines.Text(), "Ready to accept connections") {
			r.cmd = cmd
			return output.Close() // Redis ignores SIGPIPE, and would block on a full pipe
		}
		log.WriteString(lines.Text() + "\n")
	}
	return fmt.Errorf("redis-server ended: %w\n%s", cmd.Wait(), log.String())
}

func (r *Redis) end(signal os.Signal) {
	if r.cmd == nil {
		return
	}
	require.NoError(r.t, r.cmd.Process.Signal(signal))
	if err := r.cmd.Wait(); signal != os.Kill {
		require.NoError(r.t, err)
	}
	r.cmd = nil
}
