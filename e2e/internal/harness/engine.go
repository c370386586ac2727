package harness

import (
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Docker runs the docker command and returns what it prints.
func Docker(t testing.TB, args ...string) string {
	t.Helper()
	out, err := output(exec.Command("docker", args...))
	require.NoError(t, err)
	return out
}

// Containers names the deployment's containers, running or not, in order.
func (d *Daemon) Containers(t testing.TB) []string {
	t.Helper()
	return owned(t, d.Deployment, "container")
}

// Volumes names the deployment's volumes, in order. Each begins with its container's name.
func (d *Daemon) Volumes(t testing.TB) []string {
	t.Helper()
	return owned(t, d.Deployment, "volume")
}

// AwaitSandboxes waits until the deployment has these containers, and no volume of any other.
func (d *Daemon) AwaitSandboxes(t testing.TB, containers ...string) {
	t.Helper()
	want := slices.Sorted(slices.Values(containers))
	stray := func(volume string) bool { return !slices.Contains(want, volume[:strings.LastIndex(volume, "-")]) }
	Eventually(t, "the sandboxes are ["+strings.Join(want, " ")+"]", func() bool {
		return slices.Equal(d.Containers(t), want) && !slices.ContainsFunc(d.Volumes(t), stray)
	})
}

// Container names the session's container. It runs a command there to find out.
func (s *Session) Container() string {
	s.T.Helper()
	mounts := s.Command("cat /proc/self/mountinfo").Stdout
	name := regexp.MustCompile("kernelboxd-" + s.Daemon.Deployment + "-[0-9a-f]+").FindString(mounts)
	require.NotEmpty(s.T, name, "no volume is named in\n%s", mounts)
	return name
}

func owned(t testing.TB, deployment, kind string) []string {
	t.Helper()
	names, err := list(deployment, kind)
	require.NoError(t, err)
	return names
}

func list(deployment, kind string) ([]string, error) {
	args := []string{kind, "ls", "--filter", "label=kernelboxd.deployment=" + deployment}
	if kind == "container" {
		args = append(args, "--all", "--format", "{{.Names}}")
	} else {
		args = append(args, "--quiet")
	}
	out, err := output(exec.Command("docker", args...))
	return slices.Sorted(strings.FieldsSeq(out)), err
}

// sweep tries again, since the engine may still be at work for a daemon that has ended.
func sweep(deployment string) (err error) {
	for range 20 {
		if err = removeAll(deployment, "container"); err == nil {
			if err = removeAll(deployment, "volume"); err == nil {
				break
			}
		}
		time.Sleep(time.Second)
	}
	return err
}

func removeAll(deployment, kind string) error {
	names, err := list(deployment, kind)
	if len(names) > 0 {
		_, err = output(exec.Command("docker", append([]string{kind, "rm", "--force"}, names...)...))
	}
	return err
}
