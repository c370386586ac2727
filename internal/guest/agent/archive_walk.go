//go:build linux

package agent

import (
	"errors"
	"io/fs"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/kernelboxd/kernelboxd/internal/guest"
)

// maxFolderNames bounds the memory that sorting one folder takes.
const maxFolderNames = 500_000

var (
	// ownParts are folders that change at another pace than their volume.
	ownParts = []string{home + "/.local", outputsDir}
	// caches hold only what can be fetched again.
	caches = []string{home + "/.cache/pip", home + "/.cache/uv"}
)

// entry is something in the folder that dir has open.
type entry struct {
	dir  int
	name string
	path string
	stat unix.Stat_t
}

func (e *entry) kind() uint32 { return e.stat.Mode & unix.S_IFMT }

// unkept says why an archive cannot hold the entry, if it cannot.
func (e *entry) unkept() string {
	switch {
	case len(e.path) >= guest.MaxPath:
		return "its path is too long"
	case strings.Count(e.path, "/") > maxDepth:
		return "it is nested too deeply"
	}
	switch e.kind() {
	case unix.S_IFREG, unix.S_IFDIR, unix.S_IFLNK:
		return ""
	case unix.S_IFIFO:
		return "it is a named pipe"
	case unix.S_IFSOCK:
		return "it is a socket"
	}
	return "it is a device"
}

// explorer reads the session's files, even those that the user locked. It
// follows no symlink.
type explorer struct {
	// turn is held for each call. It keeps out the disk's own walk, which also
	// unlocks folders for a moment, and it bounds the threads in use.
	turn sync.Locker
}

// inside makes a call that needs to search the folder.
func (x explorer) inside(dir int, call func() error) error {
	x.turn.Lock()
	defer x.turn.Unlock()
	err := call()
	var stat unix.Stat_t
	if errors.Is(err, unix.EACCES) && unix.Fstat(dir, &stat) == nil && unix.Fchmod(dir, stat.Mode&0o7777|0o100) == nil {
		defer unix.Fchmod(dir, stat.Mode&0o7777) //nolint:errcheck // it worked just now
		err = call()
	}
	return err
}

func (x explorer) look(dir int, name, path string) (*entry, error) {
	e := &entry{dir: dir, name: name, path: path}
	return e, x.inside(dir, func() error { return unix.Fstatat(dir, name, &e.stat, unix.AT_SYMLINK_NOFOLLOW) })
}

// open opens a file or folder to read, and brings e.stat up to date.
func (x explorer) open(e *entry) (fd int, err error) {
	kind := e.kind()
	err = x.inside(e.dir, func() error {
		if err := unix.Fstatat(e.dir, e.name, &e.stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
			return err
		} else if e.kind() != kind {
			return unix.ENOENT // what was there has gone
		}
		if mode := e.stat.Mode & 0o7777; mode&0o400 == 0 && unix.Fchmodat(e.dir, e.name, mode|0o400, 0) == nil {
			defer unix.Fchmodat(e.dir, e.name, mode, 0) //nolint:errcheck // it may be gone
		}
		fd, err = unix.Openat(e.dir, e.name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		return err
	})
	return fd, err
}

func (x explorer) readLink(e *entry) (target string, err error) {
	err = x.inside(e.dir, func() error {
		var buf [guest.MaxPath]byte
		n, err := unix.Readlinkat(e.dir, e.name, buf[:])
		target = string(buf[:max(n, 0)])
		return err
	})
	return target, err
}

// at visits the entry at a path in a volume.
func (x explorer) at(path string, visit func(*entry) error) error {
	volume, names, _ := splitVolume(path)
	e, err := x.look(unix.AT_FDCWD, volume, volume)
	for _, name := range names {
		if err != nil {
			break
		} else if !isDir(&e.stat) {
			return unix.ENOTDIR
		}
		var dir int
		if dir, err = x.open(e); err == nil {
			defer unix.Close(dir)
			e, err = x.look(dir, name, e.path+"/"+name)
		}
	}
	if err != nil {
		return err
	}
	return visit(e)
}

// splitVolume gives the volume that a clean path is in, and the names below it.
func splitVolume(path string) (volume string, names []string, ok bool) {
	for _, volume := range volumes {
		if path == volume {
			return volume, nil, true
		} else if rest, ok := strings.CutPrefix(path, volume+"/"); ok {
			return volume, strings.Split(rest, "/"), true
		}
	}
	return "", nil, false
}

// walk visits the root of a part and all in it, parents first and in the order
// of their names. Whatever vanishes meanwhile is passed over.
func (x explorer) walk(root string, visit func(*entry) error) error {
	err := x.at(root, func(e *entry) error {
		if !isDir(&e.stat) {
			return nil // it is its volume's
		}
		if err := visit(e); err != nil {
			return err
		}
		return x.walkInside(e, visit)
	})
	return unlessVanished(err)
}

func (x explorer) walkInside(folder *entry, visit func(*entry) error) error {
	dir, err := x.open(folder)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	names, err := x.names(dir, folder.path)
	if err != nil {
		return err
	}
	for _, name := range names {
		e, err := x.look(dir, name, folder.path+"/"+name)
		if err == nil && belongs(e) {
			if err = visit(e); err == nil && isDir(&e.stat) && e.unkept() == "" {
				err = x.walkInside(e, visit)
			}
		}
		if unlessVanished(err) != nil {
			return fileError(e.path, err)
		}
	}
	return nil
}

func belongs(e *entry) bool {
	if isDir(&e.stat) {
		return !slices.Contains(ownParts, e.path) && !slices.Contains(caches, e.path)
	}
	return !strings.HasPrefix(e.name, uploadPrefix)
}

func unlessVanished(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) {
		return nil
	}
	return err
}

func (x explorer) names(dir int, path string) (names []string, err error) {
	x.turn.Lock()
	defer x.turn.Unlock()
	buf := direntBuffers.Get().(*[8 << 10]byte)
	defer direntBuffers.Put(buf)
	for len(names) <= maxFolderNames {
		switch n, err := unix.ReadDirent(dir, buf[:]); {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return nil, err
		case n == 0:
			slices.Sort(names)
			return names, nil
		default:
			_, _, names = unix.ParseDirent(buf[:n], -1, names)
		}
	}
	return nil, refuse(guest.CodeTooLarge, "%s: a folder may have at most %d entries to be saved", path, maxFolderNames)
}
