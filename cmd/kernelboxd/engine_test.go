package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/container"
	"github.com/kernelboxd/kernelboxd/container/docker"
	"github.com/kernelboxd/kernelboxd/internal/config"
	"github.com/kernelboxd/kernelboxd/internal/store/storetest"
	"github.com/kernelboxd/kernelboxd/internal/testbed"
)

// installGuest puts the guest beside the test binary, as a release does, and
// returns the settings with which the test bed builds its image.
func installGuest(t *testing.T) []string {
	recipe, options := testbed.Recipe(t)
	self, err := os.Executable()
	require.NoError(t, err)
	guest := filepath.Join(filepath.Dir(self), "kernelbox-guest")
	require.NoError(t, os.Symlink(recipe.Guest, guest))
	t.Cleanup(func() { assert.NoError(t, os.Remove(guest)) })

	t.Setenv("KERNELBOX_BASE_IMAGE", recipe.Base)
	t.Setenv("KERNELBOX_PIP_INDEX_URL", recipe.PipIndexURL)
	settings := []string{"--build-network", options.Network}
	if len(recipe.CABundle) > 0 {
		bundle := filepath.Join(t.TempDir(), "ca.pem")
		require.NoError(t, os.WriteFile(bundle, recipe.CABundle, 0o600))
		settings = append(settings, "--ca-bundle", bundle)
	}
	return settings
}

func TestImageBuild(t *testing.T) {
	build := append([]string{"image", "build"}, installGuest(t)...)
	got := cli(t, build...)
	require.Equal(t, 0, got.code, got.stderr)
	assert.Equal(t, testbed.Image(t)+"\n", got.stdout)

	// The flag must beat the profile's own list, or the build fails.
	file := filepath.Join(t.TempDir(), "c.yaml")
	require.NoError(t, os.WriteFile(file, []byte("profiles: {extra: {pip: ['not a requirement']}, made: {image: made}}"), 0o600))
	build = append(build, "--config", file)
	tag := "kernelboxd-test:" + strings.ToLower(rand.Text())
	got = cli(t, append(build, "--profile=extra", "--pip=iniconfig>=2,<3", "--tag", tag)...)
	require.Equal(t, 0, got.code, got.stderr)
	t.Cleanup(func() { assert.NoError(t, exec.Command("docker", "rmi", tag).Run()) })
	assert.Equal(t, tag+"\n", got.stdout)
	out, err := exec.Command("docker", "run", "--rm", "--network=none", "--entrypoint=python3", tag, "-c", "import iniconfig").CombinedOutput()
	assert.NoError(t, err, string(out))

	cli(t, append(build, "--profile=made")...).failsWith(t, "uses the ready-made image made")
	cli(t, append(build, "--profile=made", "--base=UPPER/Case")...).failsWith(t, `base image "UPPER/Case"`)
}

func TestDoctorChecksImagesAndGuest(t *testing.T) {
	image := testbed.Image(t)
	doctor := []string{"doctor", "--data-dir", filepath.Join(t.TempDir(), "new"), "--deployment", "test-" + rand.Text()}
	assert.Regexp(t, `FAIL +guest .*must be beside`, cli(t, doctor...).stdout)

	doctor = append(doctor, installGuest(t)...)
	got := cli(t, doctor...)
	assert.Equal(t, 0, got.code, got.stdout)
	for _, want := range []string{`ok +engine +Docker`, `ok +memory limit`, `warn +disk limit +soft`, `ok +image .*` + image, `ok +store`, `ok +strays +none`} {
		assert.Regexp(t, want, got.stdout)
	}
	assert.NoDirExists(t, doctor[2])
	assert.Regexp(t, `warn +image .*not built yet\n +Run "kernelboxd image build`, cli(t, append(doctor, "--apt=never-built")...).stdout)

	got = cli(t, append(doctor, "--image=no-such-image", "--isolation=no-such-runtime", "--data-dir=/dev/null/x")...)
	assert.Equal(t, outcome{1, got.stdout, "kernelboxd: 4 checks failed\n"}, got)
}

func TestEngineDown(t *testing.T) {
	settings := installGuest(t)
	t.Setenv("DOCKER_HOST", "unix://"+filepath.Join(t.TempDir(), "none"))
	got := cli(t, "doctor", "--data-dir", t.TempDir())
	assert.Equal(t, 1, got.code)
	assert.Regexp(t, `(?s)FAIL +engine .*Start Docker.*ok +store`, got.stdout)
	cli(t, append([]string{"image", "build"}, settings...)...).failsWith(t, "start Docker")
}

// sandboxes are real ones, in a deployment of their own.
type sandboxes struct {
	*docker.Runtime
	cfg    *config.Config
	doctor []string
}

func newSandboxes(t *testing.T, redisURL string) sandboxes {
	cfg := &config.Config{Deployment: "test-" + rand.Text(), DataDir: t.TempDir(), RedisURL: redisURL}
	runtime, err := docker.New(docker.Options{Deployment: cfg.Deployment})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, runtime.Close()) })
	return sandboxes{runtime, cfg, []string{
		"doctor", "--image", testbed.Image(t), "--deployment", cfg.Deployment, "--data-dir", cfg.DataDir, "--redis-url", redisURL,
	}}
}

func (s sandboxes) create(t *testing.T, id, storeID string) {
	t.Cleanup(func() { assert.NoError(t, s.Remove(context.Background(), id)) })
	require.NoError(t, s.Create(t.Context(), container.Spec{
		ID: id, Origin: container.Origin{Store: storeID}, Image: testbed.Image(t),
		Limits: container.Limits{Memory: 256 << 20, CPUs: 1, PIDs: 128, Disk: 64 << 20},
	}))
}

func (s sandboxes) assertLeft(t *testing.T, want ...string) {
	t.Helper()
	all, err := s.List(t.Context())
	require.NoError(t, err)
	var ids []string
	for _, info := range all {
		ids = append(ids, info.ID)
	}
	assert.Equal(t, want, ids)
}

func (s sandboxes) assertRefusesToRemove(t *testing.T, why string) {
	t.Helper()
	got := cli(t, append(s.doctor, "--remove-strays")...)
	assert.Equal(t, 1, got.code)
	assert.Regexp(t, fmt.Sprintf(`FAIL +strays +nothing was removed.*%s`, why), got.stdout)
}

const ourSandbox, straySandbox = "aaaaaaaaaaaaaaaa", "bbbbbbbbbbbbbbbb"

func TestStraysWithTheEmbeddedStore(t *testing.T) {
	s, other := newSandboxes(t, ""), newSandboxes(t, "")
	s.create(t, straySandbox, "lost")
	other.create(t, straySandbox, "lost")
	s.assertRefusesToRemove(t, "there is no store")

	require.NoError(t, os.WriteFile(s.cfg.StorePath(), []byte("damaged"), 0o600))
	s.assertRefusesToRemove(t, "could not be read")
	require.NoError(t, os.Remove(s.cfg.StorePath()))

	held, err := openStore(s.cfg)
	require.NoError(t, err)
	id, err := held.ID(t.Context())
	require.NoError(t, err)
	s.create(t, ourSandbox, id)
	got := cli(t, s.doctor...)
	assert.Equal(t, 0, got.code, got.stdout)
	assert.Contains(t, got.stdout, "in use by a running daemon")
	s.assertRefusesToRemove(t, "only the running daemon")
	require.NoError(t, held.Close())

	got = cli(t, s.doctor...)
	assert.Contains(t, got.stdout, straySandbox)
	assert.NotContains(t, got.stdout, ourSandbox)
	s.assertLeft(t, ourSandbox, straySandbox)

	assert.Equal(t, 0, cli(t, append(s.doctor, "--remove-strays")...).code)
	s.assertLeft(t, ourSandbox)
	other.assertLeft(t, straySandbox)
}

func TestStraysWithRedis(t *testing.T) {
	redis := storetest.StartRedis(t)
	s := newSandboxes(t, redis.URL)
	s.create(t, straySandbox, "lost")
	redis.Stop()
	s.assertRefusesToRemove(t, "could not be read")
	s.assertLeft(t, straySandbox)

	redis.Start()
	assert.Equal(t, 0, cli(t, append(s.doctor, "--remove-strays")...).code)
	s.assertLeft(t)
}
