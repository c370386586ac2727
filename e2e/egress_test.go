package e2e

import (
	"archive/zip"
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/e2e/internal/harness"
)

// nativeModule declares the little that it needs of Python's stable ABI, and so needs no headers.
const nativeModule = `
struct definition { long references; void *type, *init; long index; void *copy; const char *name, *doc; long size; void *rest[5]; };
void *PyModule_Create2(struct definition *, int);
int PyModule_AddIntConstant(void *, const char *, long);
static struct definition native = {.references = 1, .name = "native", .size = -1};
void *PyInit_native(void) {
	void *module = PyModule_Create2(&native, 3);
	if (module) PyModule_AddIntConstant(module, "answer", 42);
	return module;
}`

func compileNativeModule(t *testing.T) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "native.so")
	cc := exec.Command("cc", "-shared", "-fPIC", "-nostdlib", "-o", path, "-x", "c", "-")
	cc.Stdin = strings.NewReader(nativeModule)
	out, err := cc.CombinedOutput()
	require.NoError(t, err, "%s", out)
	library, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(library)
}

// addWheel puts a package of one file in the index. A file server's listing is a valid index page.
func addWheel(t *testing.T, index fstest.MapFS, name, tag, file, content string) {
	t.Helper()
	info := name + "-1.0.dist-info/"
	var wheel bytes.Buffer
	archive := zip.NewWriter(&wheel)
	for path, text := range map[string]string{
		file:              content,
		info + "METADATA": "Metadata-Version: 2.1\nName: " + name + "\nVersion: 1.0\n",
		info + "WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: " + tag + "\n",
		info + "RECORD":   file + ",,\n",
	} {
		w, err := archive.Create(path)
		require.NoError(t, err)
		_, err = io.WriteString(w, text)
		require.NoError(t, err)
	}
	require.NoError(t, archive.Close())
	index[fmt.Sprintf("simple/%s/%[1]s-1.0-%s.whl", name, tag)] = &fstest.MapFile{Data: wheel.Bytes()}
}

func TestInstallingAndFetching(t *testing.T) {
	t.Parallel()
	site := fstest.MapFS{"sales.csv": {Data: []byte("item,amount\nnut,3\nbolt,4\n")}}
	addWheel(t, site, "viabash", "py3-none-any", "viabash.py", "import pandas\nread = pandas.read_csv\n")
	addWheel(t, site, "viaescape", "py3-none-any", "viaescape.py", "answer = 42\n")
	machine := map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[runtime.GOARCH]
	addWheel(t, site, "native", "cp311-abi3-linux_"+machine, "native.abi3.so", compileNativeModule(t))
	allowed := harness.ServeBeyondTheSandbox(t, http.FileServerFS(site))
	d := harness.Start(t, "--image", harness.Image(t), "--allow-private-host", allowed, "--pip-index-url", "http://"+allowed+"/simple")

	s := plantState(d.Session(t))
	assert.Equal(t, "ModuleNotFoundError", s.Run("import viabash").Error.Name)
	assert.Contains(t, s.OK("pip install viabash", inBash, noTimeout).Text, "Successfully installed viabash-1.0")
	s.OK("import viabash; sales = viabash.read('http://"+allowed+"/sales.csv')", noTimeout)
	assert.Equal(t, "7", s.Eval("int(sales.amount.sum())"))
	d.AwaitLog(t, `egress allowed.*host=127\.0\.0\.2`)

	for name, code := range map[string]string{"viaescape": "!pip install viaescape", "native": "%pip install native"} {
		text := s.OK(code, noTimeout).Text
		assert.Contains(t, text, "Successfully installed "+name+"-1.0")
		assert.NotContains(t, text, "restart", "the model would lose its variables for nothing")
		assert.Equal(t, "RETURN VALUE:\n42", s.Run(fmt.Sprintf("import %s; %[1]s.answer", name)).Text)
	}
	assertUntouched(s)
	assert.Equal(t, 1, s.Info().Generation)
}

func TestEgressIsClosedByDefault(t *testing.T) {
	t.Parallel()
	var requests atomic.Int32
	unlisted := harness.ServeBeyondTheSandbox(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { requests.Add(1) }))
	d := harness.Shared(t)
	s := d.Session(t)
	for _, c := range []struct{ host, code string }{
		{"data.invalid", "import urllib.request; urllib.request.urlopen('https://data.invalid/a.csv')"},
		{"index.invalid", "%%bash\npip install --index-url https://index.invalid/simple anything"},
		{"127.0.0.2", "import urllib.request; urllib.request.urlopen('http://" + unlisted + "')"},
	} {
		reply := s.Run(c.code, noTimeout)
		assert.Equal(t, "error", reply.Status)
		assert.Regexp(t, `^NOTICE: Network access was refused: the operator has not allowed access to `+c.host+`\S*\.\n\n`, reply.Text)
		assert.LessOrEqual(t, strings.Count(reply.Text, "Retrying"), 1, reply.Text)
		d.AwaitLog(t, `egress refused.*host=`+c.host)
	}
	assert.Equal(t, "RETURN VALUE:\n1", s.Run("1").Text)

	host, port, _ := strings.Cut(unlisted, ":")
	direct := s.Run(fmt.Sprintf("import socket; socket.create_connection((%q, %s))", host, port))
	assert.Equal(t, "ConnectionRefusedError", direct.Error.Name)
	assert.Zero(t, requests.Load())
}
