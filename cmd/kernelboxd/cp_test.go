package main

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestParseLocation(t *testing.T) {
	for arg, want := range map[string]location{
		"a.csv": {"", "a.csv"}, "-": {"", "-"}, "./a:b": {"", "./a:b"}, "/a:b": {"", "/a:b"},
		"t:": {"t", ""}, "t:-": {"t", "-"}, "org/t 1:a.csv": {"org/t 1", "a.csv"},
		"user:42:./a": {"user:42", "./a"}, "user:42:/tmp/12:30": {"user:42", "/tmp/12:30"},
	} {
		got, err := parseLocation(arg, "")
		require.NoError(t, err, arg)
		assert.Equal(t, want, got)
	}
	for _, arg := range []string{"", ":a", "user:42:a", "https://x:/a"} {
		_, err := parseLocation(arg, "")
		assert.Error(t, err, arg)
	}
	for arg, want := range map[string]location{":a:b": {"/x:/y", "a:b"}, "a:b": {"", "a:b"}} {
		got, err := parseLocation(arg, "/x:/y")
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
}

// fakeFiles serves files by "thread path", in a new working directory. "dir" is
// a directory, and a download of "cut" breaks off.
func fakeFiles(t *testing.T) *sync.Map {
	t.Chdir(t.TempDir())
	var files sync.Map
	fakeDaemon(t, map[string]http.HandlerFunc{"/v1/sessions/{id}/files": func(w http.ResponseWriter, r *http.Request) {
		path := r.URL.Query().Get("path")
		name := r.PathValue("id") + " " + path
		switch content, found := files.Load(name); {
		case path == "dir":
			writeProblem(w, 409, "is_directory", "dir is a directory")
		case path == "cut":
			w.Header().Set("Content-Length", "100")
			fmt.Fprint(w, "part")
		case r.Method == http.MethodPut:
			if body, err := io.ReadAll(r.Body); err == nil {
				files.Store(name, string(body))
			}
		case found:
			fmt.Fprint(w, content)
		default:
			writeProblem(w, 404, "file_not_found", "no such file")
		}
	}})
	return &files
}

func assertFile(t *testing.T, path, want string) {
	t.Helper()
	got, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, want, string(got))
}

func TestUploadDestinations(t *testing.T) {
	files := fakeFiles(t)
	const name, content = "é &+.bin", "\x00\xff\r\n"
	require.NoError(t, os.WriteFile(name, []byte(content), 0o600))
	for to, want := range map[string]string{"t:b": "t b", "t:": "t " + name, "t:new/": "t new/" + name, "t:.": "t ./" + name, "t:dir": "t dir/" + name} {
		assert.Equal(t, outcome{}, cli(t, "cp", "-q", name, to))
		got, _ := files.Load(want)
		assert.Equal(t, content, got, to)
	}

	assert.Equal(t, outcome{}, cliWith(t.Context(), strings.NewReader("piped"), "cp", "-q", "-", "t:in"))
	assert.Equal(t, outcome{}, cli(t, "cp", "-q", "t:in", "u:dir"))
	assert.Equal(t, outcome{stdout: "piped"}, cli(t, "cp", "-q", "--thread=u", ":dir/in", "-"))

	require.NoError(t, os.WriteFile("empty", nil, 0o600))
	assert.Equal(t, outcome{}, cli(t, "cp", "-q", "empty", "t:"))
	assert.Equal(t, outcome{}, cli(t, "cp", "-q", "t:empty", "-"))
}

func TestDownloadDestinations(t *testing.T) {
	fakeFiles(t).Store("t out/a", "new")
	require.NoError(t, os.WriteFile("old", []byte("old and longer"), 0o700))
	require.NoError(t, os.Symlink("old", "link"))
	for to, want := range map[string]string{"b": "b", ".": "a", "link": "old"} {
		assert.Equal(t, outcome{}, cli(t, "cp", "-q", "t:out/a", to))
		assertFile(t, want, "new")
	}
	info, err := os.Stat("old")
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o700), info.Mode())

	cli(t, "cp", "-q", "t:out/a", "none/").failsWith(t, "none/ is not a directory")
	cli(t, "cp", "-q", "t:out/a", "none/a").failsWith(t, "write none/a: no such file")
}

func TestDownloadIntoAPipeKeepsThePipe(t *testing.T) {
	fakeFiles(t).Store("t a", "new")
	require.NoError(t, syscall.Mkfifo("pipe", 0o600))
	reader, err := os.OpenFile("pipe", os.O_RDONLY|syscall.O_NONBLOCK, 0)
	require.NoError(t, err)
	defer reader.Close()
	assert.Equal(t, outcome{}, cli(t, "cp", "-q", "t:a", "pipe"))
	got, err := io.ReadAll(reader)
	require.NoError(t, err)
	assert.Equal(t, "new", string(got))
}

func TestFailedCopyLeavesTheOldFile(t *testing.T) {
	files := fakeFiles(t)
	require.NoError(t, os.WriteFile("old", []byte("whole"), 0o600))
	for from, want := range map[string]string{"t:cut": "cut short", "t:none": "no such file", "t:dir": "is a directory"} {
		cli(t, "cp", "-q", from, "old").failsWith(t, want)
	}
	assertFile(t, "old", "whole")
	entries, err := os.ReadDir(".")
	require.NoError(t, err)
	assert.Len(t, entries, 1)

	cli(t, "cp", "-q", "t:cut", "u:copy").failsWith(t, "cut short")
	_, stored := files.Load("u copy")
	assert.False(t, stored)
}

type lineChannel chan string

func (c lineChannel) Write(p []byte) (int, error) {
	c <- string(p)
	return len(p), nil
}

func TestLongTransferReportsToALog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lines := make(lineChannel, 10)
		startProgress(lines, "quick", 1).finish(true)
		assert.Empty(t, lines)

		p := startProgress(lines, "a\x1b", 4096)
		_, _ = p.Write(make([]byte, 2048))
		assert.Equal(t, `"a\x1b": 2KiB of 4KiB (50%), 1KiB/s`+"\n", <-lines)
		_, _ = p.Write(make([]byte, 2048))
		p.finish(true)
		assert.Contains(t, <-lines, "(100%)")
	})
}
