package guest_test

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/kernelboxd/kernelboxd/internal/guest"
)

const awkwardFiles = `set -e
cd /workspace
mkdir -p empty readonly/deep locked/in $'odd\xff' ~/.local/lib ~/.outputs ~/.cache/pip big
echo text >plain; echo run >tool; chmod 4751 tool; : >nothing
echo a >readonly/deep/a; echo b >locked/in/b; echo c >secret; echo d >$'odd\xff/new\nline'
echo e >$(printf 'n%.0s' {1..255})
ln plain readonly/twin; ln -s plain link; ln -s /etc/passwd outside; ln -s $'no\xfewhere' dangling; ln -P link link2
head -c 5M /dev/urandom >readonly/deep/large; ln readonly/deep/large large-twin
head -c 4M /dev/urandom >locked/in/large
for i in {1..40}; do truncate -s 60M big/sparse$i; done
echo island | dd of=big/sparse1 bs=1M seek=30 conv=notrunc status=none
echo pkg >~/.local/lib/pkg.py; echo out >~/.outputs/1.txt; echo junk >~/.cache/pip/wheel; echo rc >~/.bashrc
echo r >/large_tool_results/r; echo h >/conversation_history/h
touch -d @1234567890.123456789 plain empty readonly; touch -d @-5.5 nothing; touch -h -d @1000.000000001 link
chmod 000 secret locked/in/large locked/in locked; chmod 555 readonly/deep readonly`

// describeFiles lists all that an archive should keep. It unlocks what is locked.
const describeFiles = `python3 - <<'EOF'
import hashlib, os, stat
def show(path):
    s = os.lstat(path)
    line = [path, oct(s.st_mode), s.st_mtime_ns]
    if stat.S_ISLNK(s.st_mode):
        print(*line, s.st_nlink, os.readlink(path))
        return
    os.chmod(path, 0o700)
    if stat.S_ISDIR(s.st_mode):
        print(*line)
        for name in sorted(os.listdir(path)):
            if name != b"pip":
                show(path + b"/" + name)
    elif s.st_blocks == 0:
        print(*line, s.st_size, "all hole")
    else:
        print(*line, s.st_nlink, s.st_size, hashlib.sha1(open(path, "rb").read()).hexdigest())
for root in b"/workspace /home/user /large_tool_results /conversation_history".split():
    show(root)
EOF`

func (s *sandbox) plan(t *testing.T) (fingerprints map[string]string, skipped []guest.Skipped) {
	t.Helper()
	plan, err := s.PlanArchive(within(t))
	require.NoError(t, err)
	fingerprints = map[string]string{}
	for _, part := range plan.Parts {
		fingerprints[part.Name] = part.Fingerprint
	}
	return fingerprints, plan.Skipped
}

func (s *sandbox) readArchive(t *testing.T, part string) ([]byte, error) {
	r, err := s.ReadArchive(within(t), part)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return io.ReadAll(r)
}

func (s *sandbox) pack(t *testing.T) map[string][]byte {
	t.Helper()
	fingerprints, _ := s.plan(t)
	parts := map[string][]byte{}
	for name := range fingerprints {
		data, err := s.readArchive(t, name)
		require.NoError(t, err)
		parts[name] = data
	}
	return parts
}

func (s *sandbox) unpack(t *testing.T, parts map[string][]byte) {
	t.Helper()
	var group errgroup.Group
	ctx := within(t)
	for _, data := range parts {
		group.Go(func() error { return s.WriteArchive(ctx, bytes.NewReader(data)) })
	}
	require.NoError(t, group.Wait())
	require.NoError(t, s.FinishArchives(ctx))
}

func digests(parts map[string][]byte) map[string]string {
	sums := map[string]string{}
	for name, data := range parts {
		sums[name] = guest.Digest(string(data))
	}
	return sums
}

func TestArchivesBringFilesBackExactly(t *testing.T) {
	old, fresh := newSandbox(t, smallLimits), newSandbox(t, smallLimits)
	old.ok(t, "pass") // a kernel makes folders as it starts
	old.sh(t, awkwardFiles)
	_, skipped := old.plan(t)
	require.Empty(t, skipped)
	parts := old.pack(t)
	require.Less(t, len(bytes.Join(slices.Collect(maps.Values(parts)), nil)), 10<<20, "holes or links were spelled out")
	require.Empty(t, old.ok(t, "pass").Files, "reading a locked file passed for a change")

	fresh.ok(t, "pass")
	fresh.unpack(t, parts)
	require.Empty(t, fresh.ok(t, "pass").Files)
	require.Equal(t, digests(parts), digests(fresh.pack(t)), "restored files must deduplicate")
	usage, err := fresh.Usage(within(t))
	require.NoError(t, err)
	require.InDelta(t, 9<<20, usage.Disk, 1<<20)

	want := old.sh(t, describeFiles)
	require.Contains(t, want, "/workspace/locked' 0o40000 ", "saving must leave locks as they were")
	require.Equal(t, want, fresh.sh(t, describeFiles))
	fresh.sh(t, "test ! -e ~/.cache/pip")
	require.Equal(t, []guest.ChangedFile{{Path: "/workspace/new", Size: 1}}, fresh.ok(t, `open("new", "w").write("x")`).Files)
}

func TestArchivePlan(t *testing.T) {
	s := newSandbox(t, smallLimits)
	_, err := s.readArchive(t, "/workspace")
	requireCode(t, guest.CodeInvalidRequest, err)
	first, _ := s.plan(t)
	require.Equal(t, []string{"/home/user"}, slices.Collect(maps.Keys(first)), "empty parts are left out")

	t.Run("a change moves the fingerprint of its part alone", func(t *testing.T) {
		s.sh(t, "mkdir -p ~/.local/lib ~/.outputs d; echo 1 | tee a ~/.local/lib/a ~/.outputs/a; head -c 4M /dev/zero >large")
		for script, want := range map[string]string{
			"cat a large >/dev/null":                       "",
			"cp -p a /tmp/a; echo 2 >a; touch -r /tmp/a a": "/workspace",

			"chmod 700 d":            "/workspace",
			"mkdir ~/.local/lib/new": "/home/user/.local",
			"rm ~/.outputs/a":        "/home/user/.outputs",
			"echo more >>large":      "/large/" + guest.Digest("/workspace/large")[:32],
		} {
			before, _ := s.plan(t)
			s.sh(t, script)
			after, _ := s.plan(t)
			maps.DeleteFunc(after, func(name, fingerprint string) bool { return before[name] == fingerprint })
			require.Equal(t, want, strings.Join(slices.Collect(maps.Keys(after)), " "), script)
		}
	})

	t.Run("a part that cannot be read whole fails", func(t *testing.T) {
		s.sh(t, "head -c 30M /dev/zero >large")
		s.plan(t)
		part := "/large/" + guest.Digest("/workspace/large")[:32]
		r, err := s.ReadArchive(within(t), part)
		require.NoError(t, err)
		defer r.Close()
		_, err = io.ReadFull(r, make([]byte, 4096))
		require.NoError(t, err)
		s.sh(t, ": >large")
		_, err = io.Copy(io.Discard, r)
		require.ErrorContains(t, err, "shrank")

		s.sh(t, "rm large")
		_, err = s.readArchive(t, part)
		requireCode(t, guest.CodeFileNotFound, err)
		_, err = s.readArchive(t, "/etc")
		requireCode(t, guest.CodeInvalidRequest, err)
	})

	t.Run("what is not kept is named", func(t *testing.T) {
		s.sh(t, `mkfifo $'pipe\xff'; python3 -c 'import socket; socket.socket(socket.AF_UNIX).bind("sock")'; ln ~/.local/lib/a ~/twin`)
		_, skipped := s.plan(t)
		require.Equal(t, []guest.Skipped{
			{Name: `"/workspace/pipe\xff"`, Reason: "it is a named pipe"},
			{Name: "/workspace/sock", Reason: "it is a socket"},
			{Name: "/home/user/.local/lib/a", Reason: "its content is kept, but as a copy and no longer a hard link"},
		}, skipped)

		s.sh(t, `mkdir -p $(printf 'd/%.0s' {1..600}); mkfifo p{1..200}`)
		_, skipped = s.plan(t)
		require.Len(t, skipped, guest.MaxSkipped)
		require.Equal(t, "it is nested too deeply", skipped[0].Reason)
		require.Equal(t, "105 more files", skipped[guest.MaxSkipped-1].Name)
	})

	t.Run("large files beyond the bound stay with their folder", func(t *testing.T) {
		s.sh(t, "mkdir many; truncate -s 4M many/{1..300}")
		parts := s.pack(t)
		require.LessOrEqual(t, len(parts), guest.MaxArchiveParts)
		s.sh(t, "rm -r many d")
		s.unpack(t, parts)
		require.Equal(t, "300", s.sh(t, "find many -size 4096k | wc -l"))
	})

	t.Run("a lost connection is not the end of a part", func(t *testing.T) {
		s.sh(t, "rm -r many; head -c 30M /dev/zero >large")
		s.plan(t)
		r, err := s.ReadArchive(within(t), "/large/"+guest.Digest("/workspace/large")[:32])
		require.NoError(t, err)
		defer r.Close()
		s.attach(t)
		_, err = io.Copy(io.Discard, r)
		require.ErrorIs(t, err, guest.ErrDisconnected)
	})
}

func archiveOf(t *testing.T, headers ...tar.Header) []byte {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, header := range headers {
		header.Mode = 0o755
		require.NoError(t, w.WriteHeader(&header))
		_, err := w.Write(bytes.Repeat([]byte("x"), int(header.Size)))
		require.NoError(t, err)
	}
	require.NoError(t, w.Close())
	return archive.Bytes()
}

func TestWriteArchiveRefusesBadInput(t *testing.T) {
	s := newSandbox(t, smallLimits)
	s.sh(t, "echo kept >/tmp/target")
	file := func(name string) tar.Header { return tar.Header{Name: name, Typeflag: tar.TypeReg, Size: 3} }
	link := func(kind byte, name, to string) tar.Header {
		return tar.Header{Name: name, Typeflag: kind, Linkname: to}
	}
	sparse := file("workspace/sparse")
	sparse.PAXRecords = map[string]string{"KERNELBOX.sparse": `{"size":2,"extents":[{"at":1,"length":3}]}`}
	whole := archiveOf(t, file("workspace/a"))
	for name, c := range map[string]struct {
		archive []byte
		code    string
	}{
		"outside":           {archiveOf(t, file("tmp/x")), guest.CodeInvalidPath},
		"dot-dot":           {archiveOf(t, file("workspace/../tmp/x")), guest.CodeInvalidPath},
		"a volume itself":   {archiveOf(t, file("workspace")), guest.CodeInvalidPath},
		"through a symlink": {archiveOf(t, link(tar.TypeSymlink, "workspace/s", "/tmp"), file("workspace/s/x")), guest.CodeNotDirectory},
		"hard link outside": {archiveOf(t, link(tar.TypeLink, "workspace/h", "tmp/target")), guest.CodeInvalidPath},
		"a pipe":            {archiveOf(t, link(tar.TypeFifo, "workspace/p", "")), guest.CodeInvalidRequest},
		"bad extents":       {archiveOf(t, sparse), guest.CodeInvalidRequest},
		"not a tar":         {bytes.Repeat([]byte("junk"), 1<<18), guest.CodeInvalidRequest},
		"cut in a file":     {whole[:513], guest.CodeUploadIncomplete},
		"cut after a file":  {whole[:1024], guest.CodeUploadIncomplete},
		"empty":             {nil, guest.CodeUploadIncomplete},
	} {
		t.Run(name, func(t *testing.T) { requireCode(t, c.code, s.WriteArchive(within(t), bytes.NewReader(c.archive))) })
	}
	broken := io.MultiReader(bytes.NewReader(whole), iotest.ErrReader(io.ErrClosedPipe))
	require.ErrorIs(t, s.WriteArchive(within(t), broken), io.ErrClosedPipe)

	s.unpack(t, map[string][]byte{"": archiveOf(t, link(tar.TypeSymlink, "workspace/t", "/tmp/target"), file("workspace/t"))})
	require.Equal(t, "kept\nxxx", s.sh(t, "test ! -e /tmp/x && cat /tmp/target t"), "a symlink is replaced, not followed")
}

func TestASessionOverItsDiskLimitWakesAndCannotGrow(t *testing.T) {
	s := newSandbox(t, smallLimits)
	s.ok(t, `log = open("log", "w")`) // which would make the kernel a suspect
	parts := map[string][]byte{}
	for i := range 2 {
		name := fmt.Sprint("workspace/half", i)
		parts[name] = archiveOf(t, tar.Header{Name: name, Typeflag: tar.TypeReg, Size: 35 << 20})
	}
	s.unpack(t, parts)
	require.False(t, s.ok(t, "log.close()").DiskFull)
	_, err := s.WriteFile(within(t), "more", strings.NewReader("x"))
	requireCode(t, guest.CodeDiskFull, err)
}

func TestTheStateChannelReachesTheLauncher(t *testing.T) {
	s := newSandbox(t, smallLimits)
	s.ok(t, "pass")
	conn, err := s.DialKernel(within(t), kernelID, "state")
	require.NoError(t, err)
	require.NoError(t, conn.Close())
}
