package e2e

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/e2e/internal/harness"
)

// newVersion changes a variable and a file together, and all of their bytes.
func newVersion(number int) string {
	return fmt.Sprintf(`
import hashlib, os
version, data = %d, os.urandom(6 << 20)
digest = hashlib.sha256(data).hexdigest()
with open('data', 'wb') as f: f.write(data)
del f`, number)
}

// wholeVersion gives the version, if the variables and the file are all of one.
const wholeVersion = "assert hashlib.sha256(data).hexdigest() == digest and open('data', 'rb').read() == data\nversion"

func TestADaemonKilledDuringACheckpointLeavesAWholeOne(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(6, 1))
	d := harness.Start(t, onlyWhenAsked)
	s := d.Session(t)
	s.OK(newVersion(0))
	saveState(s)
	chunksEach, saved := len(storedObjects(t, d, ".chunk")), 0

	for version := 1; version <= 5; version++ {
		s.OK(newVersion(version))
		killAt := len(storedObjects(t, d, ".chunk")) + random.IntN(chunksEach+2)
		call := s.Begin(http.MethodPost, s.Path("/checkpoints"), nil)
		for !call.Done() && len(storedObjects(t, d, ".chunk")) < killAt { //nolint:revive // any pause would miss the moment
		}
		d.Kill(t)
		acknowledged := call.Err() == nil
		// With the sandbox gone too, the checkpoint is all there is.
		harness.Docker(t, append([]string{"rm", "--force"}, d.Containers(t)...)...)
		harness.Docker(t, append([]string{"volume", "rm"}, d.Volumes(t)...)...)
		d.Resume(t)

		reply := s.OK(wholeVersion)
		assert.Equal(t, "restored", reply.State)
		if reply.Result == fmt.Sprint(version) || acknowledged {
			saved = version
		}
		require.Equal(t, fmt.Sprint(saved), reply.Result, reply.Text)
	}
}

func TestADamagedCheckpointIsNeverLoaded(t *testing.T) {
	t.Parallel()
	d := harness.Start(t, onlyWhenAsked)
	s := d.Session(t)
	damage := func(paths []string) {
		for _, path := range paths {
			content, err := os.ReadFile(path)
			require.NoError(t, err)
			content[len(content)/2] ^= 1
			require.NoError(t, os.WriteFile(path, content, 0o600))
		}
	}
	s.OK(newVersion(1))
	saveState(s)
	ofFirst := storedObjects(t, d, ".chunk")
	s.OK(newVersion(2))
	s.Post("/hibernate", nil).Want(http.StatusOK)
	second := savedStates(s)[1]
	ofSecond := slices.DeleteFunc(storedObjects(t, d, ".chunk"), func(path string) bool { return slices.Contains(ofFirst, path) })
	damage(ofSecond[:1])

	reply := s.OK(wholeVersion)
	assert.Equal(t, []string{"restored", "1"}, []string{reply.State, reply.Result})
	assert.Contains(t, reply.Text, "A newer checkpoint was damaged. The effects of these later cells are lost: #2 `import hashlib, os`.")

	s.OK(newVersion(3))
	s.Post("/restore", harness.JSON{"checkpoint": second.ID}).Problem(http.StatusConflict, "checkpoint_corrupt")
	assert.Equal(t, "RETURN VALUE:\n3", s.OK(wholeVersion).Text, "a failed restore changes nothing")

	s.Post("/hibernate", nil).Want(http.StatusOK)
	damage(storedObjects(t, d, ".manifest"))
	reply = s.OK("import os; os.listdir(), 'version' in dir()")
	assert.Equal(t, []string{"lost", "([], False)"}, []string{reply.State, reply.Result})
	assert.Contains(t, reply.Text, "NOTICE: The session could not be woken, because its checkpoints are damaged.")
	d.AwaitSandboxes(t, s.Container())
}

// smallDisk borrows a container's tmpfs, which needs no privilege to mount.
func smallDisk(t *testing.T, size string) string {
	t.Helper()
	container := harness.Docker(t, "run", "--detach", "--network", "none", "--user", fmt.Sprintf("%d:%d", os.Getuid(), os.Getgid()),
		"--tmpfs", "/small:mode=1777,size="+size, "--entrypoint", "sleep", harness.Image(t), "3600")
	t.Cleanup(func() { harness.Docker(t, "rm", "--force", "--volumes", container) })
	return "/proc/" + harness.Docker(t, "inspect", "--format", "{{.State.Pid}}", container) + "/root/small"
}

func TestAFullCheckpointStoreLosesNothing(t *testing.T) {
	t.Parallel()
	d := harness.Start(t, onlyWhenAsked, "--checkpoint-store", smallDisk(t, "10m"))
	s := d.Session(t)
	s.OK("version = 1")
	first := saveState(s)
	s.OK("import os; version, data = 2, os.urandom(20 << 20)")
	s.Post("/checkpoints", nil).Problem(http.StatusInsufficientStorage, "disk_full")
	s.Post("/hibernate", nil).Problem(http.StatusInsufficientStorage, "disk_full")
	assert.Equal(t, "RETURN VALUE:\n2", s.OK("version").Text)
	assert.Equal(t, []savedState{first}, savedStates(s))

	assert.Equal(t, "restored", s.Run("os._exit(1)").State)
	assert.Equal(t, "1", s.Eval("version"))
	s.OK("import os; data = os.urandom(5 << 20)")
	harness.Eventually(t, "the failed ones' chunks to be collected", func() bool { return s.Post("/checkpoints", nil).Status == http.StatusOK })
}
