package docker

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/container"
	"github.com/kernelboxd/kernelboxd/images"
	"github.com/kernelboxd/kernelboxd/internal/testbed"
)

// newRuntime returns a runtime with a deployment of its own, emptied afterwards.
func newRuntime(t *testing.T, opts Options) *Runtime {
	t.Helper()
	opts.Deployment = "test-" + rand.Text()
	r, err := New(opts)
	require.NoError(t, err)
	t.Cleanup(func() {
		ctx := context.Background()
		left, err := r.List(ctx)
		assert.NoError(t, err)
		for _, info := range left {
			assert.NoError(t, r.Remove(ctx, info.ID))
		}
		assert.NoError(t, r.Close())
	})
	return r
}

var shell struct {
	sync.Mutex
	tag string
}

// shellImage is the real image, with a guest whose relay is bash.
func shellImage(t *testing.T) string {
	t.Helper()
	shell.Lock()
	defer shell.Unlock()
	if shell.tag != "" {
		return shell.tag
	}
	engine, err := newRuntime(t, Options{}).Engine(t.Context())
	require.NoError(t, err)
	recipe, options := testbed.Recipe(t)
	recipe.Guest = filepath.Join(t.TempDir(), "guest")
	build := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-o", recipe.Guest, "./testdata/shellguest")
	build.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARCH="+engine.Architecture)
	out, err := build.CombinedOutput()
	require.NoError(t, err, "%s", out)
	shell.tag, err = images.Ensure(t.Context(), recipe, options)
	require.NoError(t, err)
	return shell.tag
}

func newSpec(t *testing.T, id string) container.Spec {
	t.Helper()
	return container.Spec{
		ID:     id,
		Origin: container.Origin{Store: "a store", Replica: "a,replica=1"},
		Image:  shellImage(t),
		Limits: container.Limits{Memory: 256 << 20, CPUs: 1, PIDs: 64, Disk: 8 << 20},
	}
}

func startSandbox(t *testing.T) (*Runtime, container.Spec) {
	t.Helper()
	r, spec := newRuntime(t, Options{}), newSpec(t, "abc123")
	require.NoError(t, r.Create(t.Context(), spec))
	return r, spec
}

// run returns what a script printed in the sandbox.
func run(t *testing.T, r *Runtime, id, script string) string {
	t.Helper()
	conn, err := r.Dial(t.Context(), id, "")
	require.NoError(t, err)
	defer conn.Close()
	_, err = fmt.Fprintf(conn, "exec 2>&1; cd /workspace\n{\n%s\n} </dev/null; exit\n", script)
	require.NoError(t, err)
	out, err := io.ReadAll(conn)
	require.NoError(t, err)
	return strings.TrimSpace(string(out))
}

// forward serves the engine on a loopback address until stop is called.
func forward(t *testing.T, engine *Runtime, address string) (stop func()) {
	t.Helper()
	listener, err := net.Listen("tcp", address)
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	pipe := func(to, from net.Conn) {
		defer context.AfterFunc(ctx, func() { _ = from.Close() })()
		defer to.Close()
		_, _ = io.Copy(to, from)
	}
	wg.Go(func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := engine.engine.Dialer()(context.Background())
			if !assert.NoError(t, err) {
				return
			}
			wg.Go(func() { pipe(near, far) })
			wg.Go(func() { pipe(far, near) })
		}
	})
	stop = func() { _ = listener.Close(); cancel(); wg.Wait() }
	t.Cleanup(stop)
	return stop
}

// runtimeAt returns a runtime for the engine at a TCP address.
func runtimeAt(t *testing.T, address, deployment string) *Runtime {
	t.Helper()
	t.Setenv("DOCKER_HOST", "tcp://"+address)
	r, err := New(Options{Deployment: deployment})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, r.Close()) })
	return r
}
