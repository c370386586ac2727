//go:build linux

package agent

import (
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kernelboxd/kernelboxd/internal/guest"
	"github.com/kernelboxd/kernelboxd/internal/guest/wire"
)

const (
	uploadPrefix = guest.UploadPrefix
	largeUpload  = 4 << 20
	maxSymlinks  = 40
	outputsDir   = home + "/.outputs"
	maxOutputs   = 64 << 20

	// replacingSuffix tells watchers that an upload makes no new file.
	replacingSuffix = ".replacing"
)

// upload is a temporary file beside the one that it will replace.
type upload struct {
	target string // with symlinks followed
	temp   *os.File
	stat   unix.Stat_t // of temp
	frees  int64       // the old file's usage
}

func (a *agent) writeFile(stream io.ReadWriter, path string) (guest.FileInfo, error) {
	switch {
	case path == "":
		return guest.FileInfo{}, errEmptyPath
	case strings.HasSuffix(path, "/"):
		return guest.FileInfo{}, fileError(path, unix.EISDIR)
	}
	return a.receive(stream, absolute(path), true)
}

// receive tells the daemon to send, and commits when the end mark comes.
func (a *agent) receive(stream io.ReadWriter, path string, limited bool) (guest.FileInfo, error) {
	leave := a.fileGate.enter()
	u, err := beginUpload(path)
	leave()
	if err != nil {
		return guest.FileInfo{}, fileError(path, err)
	}
	counted := a.disk.holds(&u.stat)
	reserve := func(size int64) error {
		if counted && !a.disk.reserve(inodeOf(&u.stat), size, u.frees) && limited {
			return a.disk.refusal(path)
		}
		return nil
	}
	if err = a.receiveBody(stream, u.temp, reserve); err == nil {
		a.disk.commit(inodeOf(&u.stat), func() int64 {
			if err = u.commit(); err != nil || !counted {
				return 0
			}
			return usageOf(&u.stat) - u.frees
		})
	}
	if err != nil {
		defer a.fileGate.enter()()
		_ = os.Remove(u.temp.Name())
		_ = u.temp.Close()
		a.disk.forget(inodeOf(&u.stat))
		return guest.FileInfo{}, fileError(path, err)
	}
	a.changes.account(u.target, &u.stat)
	if u.stat.Size > largeUpload {
		time.AfterFunc(time.Second, debug.FreeOSMemory) // an idle guest would keep the stream's buffers for minutes
	}
	return describe(path, &u.stat), nil
}

func (d *disk) refusal(path string) error {
	return refuse(guest.CodeDiskFull, "%s: the session's files would pass their limit of %d bytes", path, d.limit)
}

func (a *agent) receiveBody(stream io.ReadWriter, file io.Writer, reserve func(size int64) error) error {
	if err := reserve(0); err != nil {
		return err
	}
	if err := answer(stream, guest.Reply{}, nil); err != nil {
		return err
	}
	var buf []byte
	for size := int64(0); ; {
		kind, body, err := wire.Read(stream, buf, wire.ChunkSize)
		switch {
		case err == nil && kind == wire.End:
			return nil
		case err != nil || kind != wire.Data:
			return refuse(guest.CodeUploadIncomplete, "the upload was cut short")
		}
		buf = body
		size += int64(len(body))
		if err := reserve(size); err != nil {
			return err
		}
		leave := a.fileGate.enter()
		_, err = file.Write(body)
		leave()
		if err != nil {
			return err
		}
	}
}

func beginUpload(path string) (*upload, error) {
	u := &upload{}
	var old unix.Stat_t
	err := unix.Stat(path, &old)
	exists := err == nil
	if exists {
		if err = requireRegular(path, &old); err == nil {
			err = unix.Access(path, unix.W_OK) // a rename would not ask
		}
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if u.target, err = makeWay(path); err != nil {
		return nil, err
	}
	temp := filepath.Join(filepath.Dir(u.target), uploadPrefix+rand.Text())
	if exists {
		temp += replacingSuffix
	}
	if u.temp, err = os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644); err != nil { //nolint:gosec // as any program would make it
		return nil, err
	}
	fd := int(u.temp.Fd())
	if exists {
		_ = unix.Fchmod(fd, old.Mode&0o7777)
		if old.Nlink == 1 {
			u.frees = usageOf(&old)
		}
	}
	_ = unix.Fstat(fd, &u.stat)
	return u, nil
}

// makeWay follows symlinks, dangling ones too, and makes the missing parents of
// where they lead.
func makeWay(path string) (string, error) {
	for range maxSymlinks {
		if err := os.MkdirAll(filepath.Dir(path), 0o755); errors.Is(err, fs.ErrExist) { //nolint:gosec // as mkdir would
			return "", unix.ENOTDIR // a dangling symlink is in the way
		} else if err != nil {
			return "", err
		}
		dir, err := filepath.EvalSymlinks(filepath.Dir(path))
		if err != nil {
			return "", err
		}
		path = filepath.Join(dir, filepath.Base(path))
		next, err := os.Readlink(path)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.EINVAL) {
			return path, nil
		} else if err != nil {
			return "", err
		}
		if path = filepath.Clean(next); !filepath.IsAbs(next) {
			path = filepath.Join(dir, next)
		}
	}
	return "", unix.ELOOP
}

func (u *upload) commit() error {
	if err := u.temp.Close(); err != nil {
		return err
	}
	if err := unix.Rename(u.temp.Name(), u.target); err != nil {
		return err
	}
	_ = unix.Lstat(u.target, &u.stat) // the rename changed its ctime
	return nil
}

// saveOutput works on a full disk too: the folder has a bound of its own.
func (a *agent) saveOutput(stream io.ReadWriter, name string, size int64) (guest.FileInfo, error) {
	budget := min(maxOutputs, a.disk.limit/8)
	switch {
	case name != filepath.Base(name) || strings.Trim(name, "./") == "":
		return guest.FileInfo{}, refuse(guest.CodeInvalidPath, "%q is not a file name", name)
	case size > budget:
		return guest.FileInfo{}, refuse(guest.CodeTooLarge, "a saved output may have at most %d bytes", budget)
	}
	leave := a.fileGate.enter()
	prune(outputsDir, budget-size)
	leave()
	return a.receive(stream, filepath.Join(outputsDir, name), false)
}

// prune removes the oldest files in dir until the rest fit in keep bytes.
func prune(dir string, keep int64) {
	type file struct {
		name string
		stat unix.Stat_t
	}
	var files []file
	unlock(dir)
	eachName(unix.AT_FDCWD, dir, func(fd int, name string) bool {
		f := file{name: name}
		if unix.Fstatat(fd, name, &f.stat, unix.AT_SYMLINK_NOFOLLOW) == nil && isRegular(&f.stat) && !strings.HasPrefix(name, uploadPrefix) {
			files = append(files, f)
		}
		return len(files) < wire.MaxList
	})
	slices.SortFunc(files, func(a, b file) int { return int(b.stat.Mtim.Nano() - a.stat.Mtim.Nano()) })
	for i, f := range files {
		if keep -= f.stat.Size; keep < 0 || i >= wire.MaxList/2 {
			_ = os.Remove(filepath.Join(dir, f.name))
		}
	}
}
