package e2e

import (
	"bufio"
	"crypto/rand"
	"fmt"
	"io"
	"mime"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/e2e/internal/harness"
)

// rawUpload is a request whose body can fall short of its declared length.
type rawUpload struct {
	t testing.TB
	*net.TCPConn
}

func beginRawUpload(s *harness.Session, method, path string, length int) rawUpload {
	s.T.Helper()
	conn, err := net.Dial("tcp", strings.TrimPrefix(s.Daemon.URL(), "http://"))
	require.NoError(s.T, err)
	s.T.Cleanup(func() { _ = conn.Close() })
	require.NoError(s.T, conn.SetDeadline(time.Now().Add(harness.Patience)))
	_, err = fmt.Fprintf(conn, "%s %s HTTP/1.1\r\nHost: %s\r\nAuthorization: Bearer %s\r\nContent-Length: %d\r\n\r\n", method, path, conn.RemoteAddr(), s.Key, length)
	require.NoError(s.T, err)
	return rawUpload{s.T, conn.(*net.TCPConn)}
}

// response returns the body of the daemon's answer.
func (u rawUpload) response() string {
	u.t.Helper()
	response, err := http.ReadResponse(bufio.NewReader(u), nil)
	require.NoError(u.t, err)
	body, err := io.ReadAll(response.Body)
	require.NoError(u.t, err)
	return string(body)
}

func randomBytes(size int) string {
	data := make([]byte, size)
	_, _ = rand.Read(data)
	return string(data)
}

type directoryEntry struct {
	Name, Type string
	Size       int
}

func listDirectory(s *harness.Session, path string) []directoryEntry {
	s.T.Helper()
	return harness.Decode[struct{ Entries []directoryEntry }](s.Get(s.Path("/directory?path=" + url.QueryEscape(path)))).Entries
}

func TestFiles(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "--max-upload-bytes", "30m").Session(t)
	inOrder(t, s, "BelongToTheUser", func(t *testing.T, s *harness.Session) {
		uploaded := harness.Decode[harness.File](s.Do(http.MethodPut, s.FilePath("in/raw/t.txt"), "a"))
		assert.Equal(t, harness.File{Path: "/workspace/in/raw/t.txt", Size: 1}, uploaded)
		assert.Equal(t, "1000\n1000\n1000\n", s.Command("stat -c %u in in/raw in/raw/t.txt").Stdout)
		s.OK("with open('in/raw/t.txt', 'a') as f: f.write('b')")
		assert.Equal(t, "ab", s.Download("/workspace/in/raw/t.txt"))
		s.OK("import shutil; shutil.rmtree('in')")
		assert.Empty(t, listDirectory(s, ""))
	})
	inOrder(t, s, "KeepTheirBytesUpToTheLimit", func(t *testing.T, s *harness.Session) {
		var content string
		for _, size := range []int{0, 200 << 10, 30 << 20} {
			content = randomBytes(size)
			s.Upload("sizes/f", content)
			require.Zero(t, strings.Compare(content, s.Download("sizes/f")), "at %d bytes", size)
		}
		assert.Regexp(t, "413.*too_large.*31457280", beginRawUpload(s, http.MethodPut, s.FilePath("sizes/f"), 30<<20+1).response())
		undeclared := io.MultiReader(strings.NewReader("+"), strings.NewReader(content))
		s.Do(http.MethodPut, s.FilePath("sizes/f"), undeclared).Problem(http.StatusRequestEntityTooLarge, "too_large")
		harness.Eventually(t, "no partial file is left", func() bool { return len(listDirectory(s, "sizes")) == 1 })
		assert.Zero(t, strings.Compare(content, s.Download("sizes/f")))
	})
	inOrder(t, s, "KeepTheirNamesAndNeverRender", func(t *testing.T, s *harness.Session) {
		var want []directoryEntry
		for _, name := range []string{"売上 2024.csv", "تقرير.html", "e\u0301", "\u00e9", "🙂", "-rf $(x) 'a' \"b\" %41+&#;", "line\r\nX-Evil: 1", `back\slash`} {
			s.Upload("names/"+name, "<script>")
			want = append(want, directoryEntry{name, "file", 8})
			response := s.Get(s.FilePath("names/" + name)).Want(http.StatusOK)
			disposition, parameters, err := mime.ParseMediaType(response.Header.Get("Content-Disposition"))
			require.NoError(t, err)
			assert.Equal(t,
				[]string{"<script>", "attachment", name, "application/octet-stream", "nosniff"},
				[]string{string(response.Body), disposition, parameters["filename"], response.Header.Get("Content-Type"), response.Header.Get("X-Content-Type-Options")})
		}
		assert.ElementsMatch(t, want, listDirectory(s, "names"))
		assert.Equal(t, "'<script>'", s.Eval("open('names/売上 2024.csv').read()"))
		s.Do(http.MethodDelete, s.FilePath("names")+"&recursive=true", nil).Want(http.StatusNoContent)
		s.Get(s.Path("/directory?path=names")).Problem(http.StatusNotFound, "file_not_found")
	})
	inOrder(t, s, "ThatACellWroteAreInItsReply", func(t *testing.T, s *harness.Session) {
		s.Upload("changed", "1")
		s.Upload("read", "1")
		reply := s.OK("mkdir out; printf 123 >out/é.txt; printf 2 >>changed; cat read; touch /tmp/elsewhere", inBash)
		assert.ElementsMatch(t, []harness.File{{Path: "/workspace/out/é.txt", Size: 3}, {Path: "/workspace/changed", Size: 2}}, reply.Files)
		assert.Empty(t, s.OK("1").Files)
	})
	inOrder(t, s, "GoInEachOfTheSessionsFolders", func(t *testing.T, s *harness.Session) {
		for _, folder := range []string{"/home/user", "/tmp", "/large_tool_results", "/conversation_history"} {
			s.Upload(folder+"/new/f", folder)
			assert.Equal(t, folder, s.Command("cat "+folder+"/new/f").Stdout)
		}
	})
}

func TestFileErrorsLeaveTheOldFileWhole(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "--disk", "8m").Session(t)
	s.OK("printf whole >old; mkdir dir; touch dir/f; mkfifo fifo; ln -s loop loop; touch private; chmod 0 private", inBash)
	before := listDirectory(s, "")
	for _, c := range []struct {
		method, path string
		status       int
		code         string
	}{
		{"GET", "missing", 404, "file_not_found"},
		{"DELETE", "missing", 404, "file_not_found"},
		{"GET", "dir", 409, "is_directory"},
		{"PUT", "dir", 409, "is_directory"},
		{"DELETE", "dir", 409, "directory_not_empty"},
		{"PUT", "old/below", 409, "not_directory"},
		{"GET", "private", 403, "permission_denied"},
		{"PUT", "private", 403, "permission_denied"},
		{"PUT", "/etc/passwd", 403, "permission_denied"},
		{"DELETE", "/etc/passwd", 403, "permission_denied"},
		{"GET", "fifo", 409, "not_regular_file"},
		{"PUT", "fifo", 409, "not_regular_file"},
		{"GET", "/dev/zero", 409, "not_regular_file"},
		{"PUT", "/dev/null", 409, "not_regular_file"},
		{"GET", "loop", 409, "symlink_loop"},
		{"PUT", "loop", 409, "symlink_loop"},
		{"PUT", "", 422, "invalid_path"},
		{"PUT", "a\x00b", 422, "invalid_path"},
		{"PUT", strings.Repeat("n", 256), 422, "invalid_path"},
	} {
		inOrder(t, s, fmt.Sprintf("%s %.12q", c.method, c.path), func(_ *testing.T, s *harness.Session) {
			s.Do(c.method, s.FilePath(c.path), "").Problem(c.status, c.code)
		})
	}
	s.Get(s.Path("/directory?path=old")).Problem(http.StatusConflict, "not_directory")

	asForm := s.Client
	asForm.Header = http.Header{"Content-Type": {"multipart/form-data; boundary=x"}}
	asForm.Do(http.MethodPut, s.FilePath("old"), "--x--").Problem(http.StatusUnprocessableEntity, "invalid_request")

	cut := beginRawUpload(s, http.MethodPut, s.FilePath("old"), 1<<20)
	_, err := io.WriteString(cut, randomBytes(500<<10))
	require.NoError(t, err)
	assert.Equal(t, "whole", s.Download("old"))
	require.NoError(t, cut.CloseWrite())
	assert.Regexp(t, "400.*upload_incomplete", cut.response())

	s.Upload("/home/user/ballast", randomBytes(6<<20))
	// With much more left unread, the server would close the connection under the client's writes.
	s.Do(http.MethodPut, s.FilePath("old"), randomBytes(2<<20+128<<10)).Problem(http.StatusInsufficientStorage, "disk_full")

	assert.Equal(t, "whole", s.Download("old"))
	harness.Eventually(t, "no partial file is left", func() bool { return assert.ObjectsAreEqual(before, listDirectory(s, "")) })
}
