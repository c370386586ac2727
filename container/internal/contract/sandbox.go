package contract

import (
	"crypto/rand"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/container"
	"github.com/kernelboxd/kernelboxd/internal/guest"
	"github.com/kernelboxd/kernelboxd/internal/session"
)

// NewSpec describes a small sandbox with a new secret. The id is always the same.
func NewSpec(image string) container.Spec {
	secret, limits := rand.Text(), container.Limits{Memory: 256 << 20, CPUs: 1, PIDs: 64, Disk: 8 << 20}
	return container.Spec{
		ID:        "abc123",
		Origin:    container.Origin{Store: "a store", Replica: "a,replica=1"},
		Image:     image,
		Limits:    limits,
		Secret:    secret,
		GuestArgs: guest.Args(secret, limits),
	}
}

// Attach connects to the sandbox's guest until the test ends.
func Attach(t *testing.T, r session.Runtime, spec container.Spec) *guest.Client {
	t.Helper()
	stream, err := r.Dial(t.Context(), spec.ID, spec.Secret)
	require.NoError(t, err)
	client, err := guest.Attach(t.Context(), stream, guest.Options{Secret: spec.Secret})
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// Run returns what a script printed in the sandbox, on a stream of its own.
func Run(t *testing.T, r session.Runtime, spec container.Spec, script string) string {
	t.Helper()
	client := Attach(t, r, spec)
	defer client.Close()
	var output strings.Builder
	_, err := client.RunCommand(t.Context(), guest.Command{Script: script, Dir: "/tmp"}, func(_ bool, data []byte) { output.Write(data) })
	require.NoError(t, err)
	return strings.TrimSpace(output.String())
}

// List returns the runtime's sandboxes.
func List(t *testing.T, r session.Runtime) []container.Info {
	t.Helper()
	infos, err := r.List(t.Context())
	require.NoError(t, err)
	return infos
}

// Refusal returns why a sandbox cannot be made. That must not pass for an outage
// or for a lost sandbox, and must leave nothing behind.
func Refusal(t *testing.T, r session.Runtime, spec container.Spec) string {
	t.Helper()
	before := List(t, r)
	err := r.Create(t.Context(), spec)
	require.Error(t, err)
	assert.NotErrorIs(t, err, container.ErrUnavailable)
	assert.NotErrorIs(t, err, container.ErrGone)
	assert.Len(t, List(t, r), len(before))
	return err.Error()
}
