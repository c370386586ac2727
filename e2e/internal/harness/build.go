package harness

import (
	"bytes"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// Root returns the directory of the checkout.
func Root(t testing.TB) string {
	t.Helper()
	return must(t, root)
}

// Binary returns the path of kernelboxd, which has the race detector if the tests do.
func Binary(t testing.TB) string {
	t.Helper()
	return must(t, binary)
}

// Image returns the tag of the default sandbox image.
func Image(t testing.TB) string {
	t.Helper()
	return must(t, image)
}

func must(t testing.TB, get func() (string, error)) string {
	t.Helper()
	value, err := get()
	require.NoError(t, err)
	return value
}

var root = sync.OnceValues(func() (string, error) {
	gomod, err := output(exec.Command("go", "env", "GOMOD"))
	return filepath.Dir(gomod), err
})

// plainBinary is the daemon as it is released.
var plainBinary = sync.OnceValues(func() (string, error) {
	dir := filepath.Join(scratch, "plain")
	return filepath.Join(dir, "kernelboxd"), inRoot("make", "build", "BIN="+dir)
})

var binary = sync.OnceValues(func() (string, error) {
	if !raceEnabled {
		return plainBinary()
	}
	// The guest is never built with the detector: its bytes are part of the image's tag.
	dir := filepath.Join(scratch, "race")
	if err := inRoot("make", "guest", "BIN="+dir); err != nil {
		return "", err
	}
	path := filepath.Join(dir, "kernelboxd")
	return path, inRoot("go", "build", "-race", "-buildvcs=false", "-o", path, "./cmd/kernelboxd")
})

// image is built before any daemon starts, or each would build it.
var image = sync.OnceValues(func() (string, error) {
	cmd, err := kernelboxd(binary, "image", "build")
	if err != nil {
		return "", err
	}
	return output(cmd)
})

// kernelboxd runs with the settings that `make setup` recorded.
func kernelboxd(build func() (string, error), args ...string) (*exec.Cmd, error) {
	dir, err := root()
	if err != nil {
		return nil, err
	}
	path, err := build()
	return exec.Command(filepath.Join(dir, "scripts", "with-env.sh"), append([]string{path}, args...)...), err
}

func inRoot(name string, args ...string) (err error) {
	cmd := exec.Command(name, args...)
	if cmd.Dir, err = root(); err == nil {
		_, err = output(cmd)
	}
	return err
}

func output(cmd *exec.Cmd) (string, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s%s", cmd, err, stdout, &stderr)
	}
	return strings.TrimSpace(string(stdout)), nil
}
