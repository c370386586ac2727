package checkpoint

import (
	"crypto/rand"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/internal/testbed"
)

const smallDiskEnv = "CHECKPOINT_TEST_SMALL_DISK"

// TestAFullDiskLosesNothing runs itself in a container, where anyone can have a
// small filesystem.
func TestAFullDiskLosesNothing(t *testing.T) {
	if os.Getenv(smallDiskEnv) != "" {
		fillDisk(t, "/small")
		return
	}
	arch := run(t, exec.Command("docker", "version", "--format", "{{.Server.Arch}}"))
	program := filepath.Join(t.TempDir(), "test")
	build := exec.Command("go", "test", "-c", "-trimpath", "-o", program)
	build.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARCH="+arch)
	run(t, build)

	name := "checkpoint-test-" + rand.Text()
	run(t, exec.Command("docker", "create", "--name", name, "--network", "none", "--memory", "256m", "--tmpfs", "/small:size=4m,mode=1777",
		"--env", smallDiskEnv+"=1", "--entrypoint", "/test", testbed.Image(t), "-test.v", "-test.run=^"+t.Name()+"$"))
	t.Cleanup(func() { run(t, exec.Command("docker", "rm", "--force", "--volumes", name)) })
	run(t, exec.Command("docker", "cp", program, name+":/test"))
	require.Contains(t, run(t, exec.Command("docker", "start", "--attach", name)), "--- PASS: "+t.Name())
}

func run(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return strings.TrimSpace(string(output))
}

func fillDisk(t *testing.T, disk string) {
	store := open(t, disk)
	shelf := shelfAt(t, disk)
	want := parts{"a": noise(1, 1<<20)}
	m := save(t, shelf, want)

	draft := shelf.Begin(noLimit)
	require.ErrorIs(t, draft.Put(t.Context(), "a", "", noiseStream(2)), ErrFull)
	draft.Discard()
	require.ElementsMatch(t, namesOf(m), objects(t, shelf))
	unwanted := save(t, shelf, parts{"a": noise(3, 2<<20)})

	draft = shelf.Begin(noLimit)
	require.NoError(t, draft.Reuse(unwanted.Parts[0]))
	require.Error(t, os.WriteFile(filepath.Join(disk, "filler"), make([]byte, 4<<20), 0o600))
	_, err := draft.Commit(t.Context(), nil)
	require.ErrorIs(t, err, ErrFull)
	require.ErrorIs(t, store.Ping(t.Context()), ErrFull)
	requireWhole(t, shelf, m.ID, want)

	require.NoError(t, shelf.Collect(t.Context(), []string{m.ID}))
	requireWhole(t, shelf, save(t, shelf, parts{"a": noise(4, 1<<20)}).ID, parts{"a": noise(4, 1<<20)})
}
