package images_test

import (
	"archive/zip"
	"crypto/rand"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/container"
	"github.com/kernelboxd/kernelboxd/images"
	"github.com/kernelboxd/kernelboxd/internal/testbed"
)

func docker(t *testing.T, args ...string) string {
	t.Helper()
	out, err := exec.Command("docker", args...).CombinedOutput()
	require.NoError(t, err, "%s", out)
	return strings.TrimSpace(string(out))
}

// shell returns what a script prints in a read-only container of the image.
func shell(t *testing.T, tag, network, script string) string {
	t.Helper()
	return docker(t, "run", "--rm", "--read-only", "--network", network, "--tmpfs", "/tmp:exec", "--volume", "/home/user",
		"--entrypoint", "bash", tag, "-ec", script)
}

// serveIndex serves one wheel over TLS, to those who know the password.
func serveIndex(t *testing.T, password string) *httptest.Server {
	t.Helper()
	index := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch _, given, _ := r.BasicAuth(); {
		case given != password:
			w.WriteHeader(http.StatusUnauthorized)
		case strings.HasSuffix(r.URL.Path, ".whl"):
			assert.NoError(t, writeWheel(w))
		case r.URL.Path == "/greet/":
			w.Header().Set("Content-Type", "text/html")
			_, _ = io.WriteString(w, `<!DOCTYPE html><a href="greet-1-py3-none-any.whl">greet</a>`)
		default:
			w.WriteHeader(http.StatusNotFound)
		}
	}))
	t.Cleanup(index.Close)
	return index
}

func writeWheel(w io.Writer) error {
	wheel := zip.NewWriter(w)
	for name, text := range map[string]string{
		"greet.py":                           "def main(): print(__file__)",
		"greet-1.dist-info/METADATA":         "Metadata-Version: 2.1\nName: greet\nVersion: 1\n",
		"greet-1.dist-info/WHEEL":            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
		"greet-1.dist-info/entry_points.txt": "[console_scripts]\ngreet = greet:main\n",
		"greet-1.dist-info/RECORD":           "",
	} {
		f, err := wheel.Create(name)
		if err != nil {
			return err
		}
		if _, err := io.WriteString(f, text); err != nil {
			return err
		}
	}
	return wheel.Close()
}

func TestDefaultImage(t *testing.T) {
	tag := testbed.Image(t)
	for _, c := range []struct{ name, script, want string }{
		{"user", "echo $(whoami) $(id -u) $HOME $PWD", "sandbox_user 1000 /home/user /workspace"},
		{"tools", "type -P python python3 pip curl ps awk find sort >/dev/null; echo ab | grep -oP 'a\\K.'", "b"},
		{"launcher", "ls /opt/kernelbox/launch.py; test -x /usr/local/bin/kernelbox-guest", "/opt/kernelbox/launch.py"},
		{"one thread", `python -c 'import numpy, os; print(len(os.listdir("/proc/self/task")))'`, "1"},
		{"login shell", "bash -lc 'echo ${PATH%%:*}'", "/home/user/.local/bin"},
		{"bytecode", `PYTHONPATH=/opt/kernelbox python -vc 'import ipykernel.kernelapp, pandas, kernelbox_launcher' 2>&1 | grep -c 'code object from .*\.py$' || true`, "0"},
		{"fonts", `touch /tmp/start; python -c 'import matplotlib.pyplot as p; p.title("é"); p.savefig("/tmp/p.png")'; find ~ -type f -newer /tmp/start`, ""},
	} {
		t.Run(c.name, func(t *testing.T) { assert.Equal(t, c.want, shell(t, tag, "none", c.script)) })
	}
}

func TestImageThatExistsIsOnlyTagged(t *testing.T) {
	want := testbed.Image(t)
	recipe, options := testbed.Recipe(t)
	var progress strings.Builder
	options.Progress, options.ExtraTag = &progress, "kernelboxd-test:"+rand.Text()

	tag, err := images.Ensure(t.Context(), recipe, options)
	require.NoError(t, err)
	defer docker(t, "rmi", options.ExtraTag)
	assert.Equal(t, want, tag)
	assert.Empty(t, progress.String())
	assert.Equal(t, docker(t, "inspect", "-f", "{{.Id}}", tag), docker(t, "inspect", "-f", "{{.Id}}", options.ExtraTag))
}

func TestPrivateIndexBehindAPrivateCA(t *testing.T) {
	password := rand.Text()
	index := serveIndex(t, password)
	indexURL := strings.Replace(index.URL, "://", "://user:"+password+"@", 1)

	// This index has one package, so the pinned ones must be in the base already.
	recipe, _ := testbed.Recipe(t)
	recipe.CABundle = slices.Concat(recipe.CABundle,
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: index.Certificate().Raw}))
	recipe.Base, recipe.PipIndexURL = testbed.Image(t), indexURL
	recipe.Pip, recipe.Apt = []string{"greet >=1; python_version > '3'"}, []string{"tree"}
	var progress strings.Builder
	tag, err := images.Ensure(t.Context(), recipe, images.BuildOptions{Network: "host", Progress: &progress})
	require.NoError(t, err)
	defer docker(t, "rmi", tag)

	assert.Regexp(t, `^/usr/.*/greet.py\ntree v`, shell(t, tag, "none", "greet; tree --version"))
	assert.Contains(t, progress.String(), "Successfully installed greet-1")
	assert.NotContains(t, progress.String(), password)

	t.Run("the password is in no layer", func(t *testing.T) {
		layers := strings.Fields(strings.ReplaceAll(docker(t, "history", "--quiet", tag), "<missing>", ""))
		assert.NotContains(t, docker(t, append([]string{"inspect"}, layers...)...), password)
		assert.NotContains(t, docker(t, "history", "--no-trunc", tag), password)
		assert.Empty(t, docker(t, "run", "--rm", "--network", "none", "--user", "0", "--entrypoint", "sh", tag, "-c",
			"find / -xdev -type f -newer /opt/kernelbox/launch.py -size -1000k -exec grep -lF "+password+" {} + || true"))
	})
	t.Run("the CA is trusted", func(t *testing.T) {
		script := fmt.Sprintf(`curl -sSw '%%{http_code} ' %[1]s
			python -c 'import http.client as h; c = h.HTTPSConnection("%[2]s"); c.request("GET", "/"); print(c.getresponse().status)'`,
			index.URL, index.Listener.Addr())
		assert.Equal(t, "401 401", shell(t, tag, "host", script))
	})
	t.Run("pip installs quietly for the user", func(t *testing.T) {
		out := shell(t, tag, "host", "pip install --ignore-installed -i "+indexURL+" greet; greet")
		assert.Regexp(t, `Successfully installed greet-1\n/home/user/.local/.*/greet.py$`, out)
		assert.NotRegexp(t, `(?i)warning|notice|defaulting`, out)
	})
	t.Run("pip works in a virtual environment", func(t *testing.T) {
		out := shell(t, tag, "host", "python -m venv ~/v; ~/v/bin/pip install -q -i "+indexURL+" greet; ~/v/bin/greet")
		assert.Regexp(t, `^/home/user/v/.*/greet.py$`, out)
	})
}

func TestFailedBuildShowsItsOutputAndPackagesAreNotShell(t *testing.T) {
	recipe, options := testbed.Recipe(t)
	recipe.Pip = []string{"$(echo six)"}
	_, err := images.Ensure(t.Context(), recipe, options)
	require.ErrorContains(t, err, "Invalid requirement: '$(echo six)")
	assert.NotErrorIs(t, err, container.ErrUnavailable)
}

func TestUnpullableBaseSaysWhatToDo(t *testing.T) {
	registry := httptest.NewServer(http.NotFoundHandler())
	defer registry.Close()
	recipe, options := testbed.Recipe(t)
	recipe.Base = registry.Listener.Addr().String() + "/missing"
	_, err := images.Ensure(t.Context(), recipe, options)
	require.ErrorContains(t, err, "KERNELBOX_BASE_IMAGE")
	assert.NotErrorIs(t, err, container.ErrUnavailable)
}

func TestGuestThatTheEngineCannotRunIsRefused(t *testing.T) {
	recipe, options := testbed.Recipe(t)
	foreign, err := os.ReadFile(recipe.Guest)
	require.NoError(t, err)
	foreign[18] = 243 // The ELF header's machine, now RISC-V.

	recipe.Guest = filepath.Join(t.TempDir(), "guest")
	for want, content := range map[string][]byte{"not built for the engine": foreign, "not a Linux program": []byte("text")} {
		require.NoError(t, os.WriteFile(recipe.Guest, content, 0o600))
		_, err := images.Ensure(t.Context(), recipe, options)
		assert.ErrorContains(t, err, want)
	}
}

func TestEngineThatIsDownIsUnavailable(t *testing.T) {
	recipe, options := testbed.Recipe(t)
	t.Setenv("DOCKER_HOST", "unix://"+filepath.Join(os.TempDir(), rand.Text()))
	_, err := images.Ensure(t.Context(), recipe, options)
	assert.ErrorIs(t, err, container.ErrUnavailable)
}
