package guest_test

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/internal/guest"
)

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func (s *sandbox) read(t *testing.T, path string) ([]byte, error) {
	_, body, err := s.ReadFile(within(t), path)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	return io.ReadAll(body)
}

func TestFiles(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, smallLimits)
	write := func(path, content string) error {
		_, err := s.WriteFile(within(t), path, strings.NewReader(content))
		return err
	}

	t.Run("bytes and names come back unchanged", func(t *testing.T) {
		const path = "新しい/a b\n<é>.bin"
		for _, size := range []int{0, 1, 128 << 10, 128<<10 + 1, 5 << 20} {
			content := make([]byte, size)
			rand.Read(content)
			info, err := s.WriteFile(within(t), path, bytes.NewReader(content))
			require.NoError(t, err)
			assert.Equal(t, "/workspace/"+path, info.Path)
			got, err := s.read(t, path)
			require.NoError(t, err)
			assert.True(t, bytes.Equal(content, got), "size %d", size)
			listing, err := s.List(within(t), "新しい")
			require.NoError(t, err)
			assert.Equal(t, []guest.FileInfo{info}, listing.Entries)
		}
		require.NoError(t, s.Remove(within(t), "新しい", true))
	})

	t.Run("a write follows a symlink and keeps the mode", func(t *testing.T) {
		s.sh(t, "install -m 750 /dev/null real; ln -s real link; ln -s new/target dangling")
		require.NoError(t, write("link", "one"))
		require.NoError(t, write("dangling", "two"))
		assert.Equal(t, "750\nonetwo", s.sh(t, "stat -c %a real; cat real new/target"))
	})

	t.Run("a failed write leaves the old file and nothing else", func(t *testing.T) {
		require.NoError(t, write("keep/old", "old"))
		_, err := s.WriteFile(within(t), "keep/old", io.MultiReader(strings.NewReader("new"), iotest.ErrReader(io.ErrUnexpectedEOF)))
		require.ErrorIs(t, err, io.ErrUnexpectedEOF)
		_, err = s.WriteFile(within(t), "keep/old", endless{})
		requireCode(t, guest.CodeDiskFull, err)
		assert.Equal(t, "old\nold", s.sh(t, "ls -A keep; cat keep/old"))

		_, err = s.WriteFile(within(t), "keep/old", io.MultiReader(strings.NewReader("new"), onRead(func() { _ = s.Close() })))
		require.ErrorIs(t, err, guest.ErrDisconnected)
		s.attach(t)
		until(t, "the guest to clear up", func() bool { return s.sh(t, "ls -A keep") == "old" })
		assert.Equal(t, "old", s.sh(t, "cat keep/old"))
	})

	t.Run("each fault has its code", func(t *testing.T) {
		s.sh(t, "mkfifo fifo; ln -s loop loop; install -m 0 /dev/null locked")
		for path, code := range map[string]string{
			"fifo": guest.CodeNotRegularFile, "/dev/zero": guest.CodeNotRegularFile, "loop": guest.CodeSymlinkLoop,
			"locked": guest.CodePermissionDenied, "keep": guest.CodeIsDirectory, "real/x": guest.CodeNotDirectory,
			"": guest.CodeInvalidPath, "a\x00": guest.CodeInvalidPath, "\xff": guest.CodeInvalidPath,
			strings.Repeat("n", 300): guest.CodeInvalidPath,
		} {
			_, err := s.read(t, path)
			requireCode(t, code, err)
			_, err = s.WriteFile(within(t), path, iotest.ErrReader(errors.New("the body was read")))
			requireCode(t, code, err)
		}
		_, err := s.read(t, "missing")
		requireCode(t, guest.CodeFileNotFound, err)
		_, err = s.List(within(t), "fifo")
		requireCode(t, guest.CodeNotDirectory, err)
		requireCode(t, guest.CodePermissionDenied, write("/etc/new", ""))
		requireCode(t, guest.CodeFileNotFound, s.Remove(within(t), "missing", true))
		requireCode(t, guest.CodePermissionDenied, s.Remove(within(t), ".", true))
		requireCode(t, guest.CodeDirectoryNotEmpty, s.Remove(within(t), "keep", false))
	})

	t.Run("a file that shrinks is an error", func(t *testing.T) {
		s.sh(t, "truncate -s 32M shrinks")
		_, body, err := s.ReadFile(within(t), "shrinks")
		require.NoError(t, err)
		defer body.Close()
		s.sh(t, ": >shrinks")
		_, err = io.Copy(io.Discard, body)
		require.ErrorIs(t, err, io.ErrUnexpectedEOF)
	})

	t.Run("a long listing says that it is cut", func(t *testing.T) {
		s.sh(t, "mkdir /tmp/many; cd /tmp/many; touch {1..10001}")
		listing, err := s.List(within(t), "/tmp/many")
		require.NoError(t, err)
		assert.Len(t, listing.Entries, 10000)
		assert.True(t, listing.Truncated)
	})

	t.Run("the oldest outputs make room", func(t *testing.T) {
		for _, name := range []string{"a", "b", "c"} {
			path, err := s.SaveOutput(within(t), name, make([]byte, 3<<20))
			require.NoError(t, err)
			assert.Equal(t, "/home/user/.outputs/"+name, path)
		}
		assert.Equal(t, "b\nc", s.sh(t, "ls ~/.outputs"))
		_, err := s.SaveOutput(within(t), "../escape", nil)
		requireCode(t, guest.CodeInvalidPath, err)
	})
}

// onRead is an empty reader with a side effect.
type onRead func()

func (f onRead) Read([]byte) (int, error) {
	f()
	return 0, io.EOF
}
