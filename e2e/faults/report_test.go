package faults

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/e2e/internal/harness"
)

var publish = flag.Bool("publish", false, "write a benchmark's figures into docs/operations.md")

// report prints figures. With -publish, those of a run that passed replace the docs' block of that name.
func report(t testing.TB, name, figures string) {
	t.Helper()
	figures += fmt.Sprintf("\nMeasured on %s, on %d cores (%s/%s), with Docker %s.\n", time.Now().Format(time.DateOnly),
		runtime.NumCPU(), runtime.GOOS, runtime.GOARCH, harness.Docker(t, "version", "--format", "{{.Server.Version}}"))
	_, err := fmt.Fprint(os.Stdout, "\n", figures)
	require.NoError(t, err)
	if !*publish || t.Failed() {
		return
	}
	path := filepath.Join(harness.Root(t), "docs", "operations.md")
	page, err := os.ReadFile(path)
	require.NoError(t, err)
	begin, end := "<!-- "+name+": begin -->\n", "<!-- "+name+": end -->\n"
	before, rest, _ := strings.Cut(string(page), begin)
	_, after, found := strings.Cut(rest, end)
	require.True(t, found, "%s has no block for %s", path, name)
	require.NoError(t, os.WriteFile(path, []byte(before+begin+"\n"+figures+"\n"+end+after), 0o600))
}
