package guest_test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/container"
	"github.com/kernelboxd/kernelboxd/container/docker"
	"github.com/kernelboxd/kernelboxd/internal/guest"
	"github.com/kernelboxd/kernelboxd/internal/testbed"
	"github.com/kernelboxd/kernelboxd/jupyterproto"
)

const (
	secret   = "open sesame"
	kernelID = "main"
	patience = 90 * time.Second
	poll     = 50 * time.Millisecond
)

var smallLimits = container.Limits{Memory: 256 << 20, CPUs: 1, PIDs: 96, Disk: 64 << 20}

// sandbox is a real container, and the least of a daemon that can drive it.
type sandbox struct {
	*guest.Client
	runtime *docker.Runtime
	id      string
	epoch   int64
	events  chan guest.Event
	shell   *jupyterproto.Conn
}

func within(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func newSandbox(t testing.TB, limits container.Limits) *sandbox {
	image := testbed.Image(t)
	runtime, err := docker.New(docker.Options{Deployment: "guest-test-" + rand.Text()})
	require.NoError(t, err)
	s := &sandbox{runtime: runtime, id: guest.Digest(rand.Text())[:16]}
	require.NoError(t, runtime.Create(within(t), container.Spec{ID: s.id, Image: image, Limits: limits, GuestArgs: guest.Args(secret, limits)}))
	t.Cleanup(func() {
		if s.Client != nil {
			require.NoError(t, s.Close())
		}
		require.NoError(t, runtime.Remove(context.Background(), s.id))
		require.NoError(t, runtime.Close())
	})
	s.attach(t)
	return s
}

func (s *sandbox) dial(t testing.TB, opts guest.Options) (*guest.Client, error) {
	stream, err := s.runtime.Dial(within(t), s.id, secret)
	if err != nil {
		return nil, err
	}
	return guest.Attach(within(t), stream, opts)
}

// attach tries until a relay starts. Its proxy echoes.
func (s *sandbox) attach(t testing.TB) {
	if s.Client != nil {
		require.NoError(t, s.Close())
	}
	s.epoch++
	events := make(chan guest.Event, 1000)
	opts := guest.Options{
		Secret: secret, Epoch: s.epoch,
		OnEvent:  func(e guest.Event) { events <- e },
		OnEgress: func(conn net.Conn) { _, _ = io.Copy(conn, conn) },
	}
	for deadline := time.Now().Add(patience); ; time.Sleep(poll) {
		client, err := s.dial(t, opts)
		if err == nil || time.Now().After(deadline) {
			require.NoError(t, err)
			s.Client, s.events, s.shell = client, events, nil
			return
		}
	}
}

// send starts a cell, and the kernel if need be, and returns the cell's id.
func (s *sandbox) send(t testing.TB, code string, timeout float64) string {
	ctx := within(t)
	kernel, err := s.EnsureKernel(ctx, kernelID, nil)
	require.NoError(t, err)
	if kernel.Started || s.shell == nil {
		conn, err := s.DialKernel(ctx, kernelID, "shell")
		require.NoError(t, err)
		s.shell, err = jupyterproto.Open(ctx, conn, jupyterproto.Shell, jupyterproto.Options{Key: []byte(kernel.Key)})
		require.NoError(t, err)
	}
	metadata := map[string]any{"kernelbox": map[string]any{"timeout": timeout, "agent": true}}
	request, err := jupyterproto.NewMessage("test", "execute_request", rand.Text(), metadata, jupyterproto.ExecuteRequest{Code: code})
	require.NoError(t, err)
	require.NoError(t, s.shell.Send(ctx, request))
	return request.ID
}

func (s *sandbox) nextEvent(t testing.TB) guest.Event {
	select {
	case event := <-s.events:
		return event
	case <-s.Done():
		require.FailNow(t, "the connection was lost")
	case <-time.After(patience):
		require.FailNow(t, "no event came")
	}
	return guest.Event{}
}

// hasEnded takes the events that have come, up to the cell's end.
func (s *sandbox) hasEnded(cell string) bool {
	for len(s.events) > 0 {
		if (<-s.events).Cell == cell {
			return true
		}
	}
	return false
}

func (s *sandbox) finish(t testing.TB, cell string) guest.Outcome {
	for s.nextEvent(t).Cell != cell { //nolint:revive // skips earlier events
	}
	outcome, err := s.AwaitCell(within(t), kernelID, cell)
	require.NoError(t, err)
	return outcome
}

func (s *sandbox) run(t testing.TB, code string) guest.Outcome {
	return s.finish(t, s.send(t, code, 0))
}

// ok runs a cell that must succeed.
func (s *sandbox) ok(t testing.TB, code string) guest.Outcome {
	t.Helper()
	outcome := s.run(t, code)
	require.Empty(t, outcome.Stopped)
	require.Nil(t, outcome.Exit)
	var reply jupyterproto.ExecuteReply
	require.NoError(t, json.Unmarshal(outcome.Reply, &reply))
	require.Equal(t, "ok", reply.Status, "%s", outcome.Reply)
	return outcome
}

func (s *sandbox) command(t testing.TB, cmd guest.Command) (string, guest.CommandResult) {
	t.Helper()
	var output strings.Builder
	result, err := s.RunCommand(within(t), cmd, func(_ bool, data []byte) { output.Write(data) })
	require.NoError(t, err)
	return strings.TrimSpace(output.String()), result
}

// sh runs a script that must succeed.
func (s *sandbox) sh(t testing.TB, script string) string {
	t.Helper()
	output, result := s.command(t, guest.Command{Script: script})
	require.Equal(t, guest.CommandResult{}, result, output)
	return output
}

// sleepers lists the arguments of the live sleep processes, by which tests name them.
func (s *sandbox) sleepers(t testing.TB) string {
	return s.sh(t, `for p in /proc/[0-9]*; do mapfile -d '' a 2>/dev/null <$p/cmdline && [[ ${a[0]} = sleep ]] && echo ${a[1]}; done | sort | xargs`)
}

func until(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(poll) {
		require.True(t, time.Now().Before(deadline), "waited in vain for %s", what)
	}
}

func (s *sandbox) awaitSleepers(t testing.TB, want string) {
	t.Helper()
	until(t, "sleepers "+want, func() bool { return s.sleepers(t) == want })
}

func requireCode(t testing.TB, code string, err error) {
	t.Helper()
	var refusal *guest.Error
	require.ErrorAs(t, err, &refusal)
	require.Equal(t, code, refusal.Code, refusal.Message)
}
