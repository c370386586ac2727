//go:build linux

package agent

import (
	"archive/tar"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kernelboxd/kernelboxd/internal/guest"
	"github.com/kernelboxd/kernelboxd/internal/guest/wire"
)

const tarTrailer = 1024

type attributes struct {
	mode     uint32
	modified unix.Timespec
}

func attributesOf(header *tar.Header) *attributes {
	return &attributes{uint32(header.Mode & 0o7777), unix.Timespec{Sec: header.ModTime.Unix(), Nsec: int64(header.ModTime.Nanosecond())}}
}

func (at *attributes) stamp(dir int, name string) error {
	return unix.UtimesNanoAt(dir, name, []unix.Timespec{at.modified, at.modified}, unix.AT_SYMLINK_NOFOLLOW)
}

// unpacker restores one part. It does not refuse to pass the disk limit, or a
// session that was saved while over it could never wake.
type unpacker struct {
	agent *agent
	tar   *tar.Reader
	buf   []byte
	here  cursor
}

func (a *agent) writeArchive(stream io.ReadWriter) error {
	if err := answer(stream, guest.Reply{}, nil); err != nil {
		return err
	}
	frames := &frameReader{stream: stream}
	u := &unpacker{agent: a, tar: tar.NewReader(frames), buf: make([]byte, wire.ChunkSize)}
	defer u.here.close()
	for {
		before := frames.total
		header, err := u.tar.Next()
		if errors.Is(err, io.EOF) && frames.total-before >= tarTrailer {
			_, err = io.Copy(io.Discard, frames)
			return err
		} else if err != nil {
			return streamError(err)
		}
		if err := u.add(header); err != nil {
			return fileError(printable("/"+header.Name), err)
		}
	}
}

// step makes calls whose growth is blamed on none of the sandbox's processes.
func (u *unpacker) step(growth int64, calls func() error) (err error) {
	u.agent.disk.commit(inode{}, func() int64 {
		err = calls()
		return growth
	})
	return err
}

func (u *unpacker) add(header *tar.Header) error {
	path := "/" + header.Name
	switch header.Typeflag {
	case tar.TypeDir:
		return u.addFolder(path, attributesOf(header))
	case tar.TypeReg:
		return u.addFile(path, header)
	case tar.TypeSymlink:
		return u.replace(path, func(dir int, name string) error {
			if err := unix.Symlinkat(header.Linkname, dir, name); err != nil {
				return err
			}
			return attributesOf(header).stamp(dir, name)
		})
	case tar.TypeLink:
		return u.replace(path, func(dir int, name string) error {
			var there cursor
			defer there.close()
			oldDir, oldName, err := there.parentOf("/" + header.Linkname)
			if err != nil {
				return err
			}
			return unix.Linkat(oldDir, oldName, dir, name, 0)
		})
	}
	return refuse(guest.CodeInvalidRequest, "%s: an archive holds only files, folders and links", printable(path))
}

// replace makes an entry, in place of any that the image put there.
func (u *unpacker) replace(path string, create func(dir int, name string) error) error {
	return u.step(minFileUsage, func() error {
		dir, name, err := u.here.parentOf(path)
		if err != nil {
			return err
		}
		if err = create(dir, name); errors.Is(err, unix.EEXIST) {
			_ = os.RemoveAll(path) // parentOf met no symlink on the way
			err = create(dir, name)
		}
		return err
	})
}

// addFolder leaves the folder open to other parts until finishArchives.
func (u *unpacker) addFolder(path string, final *attributes) error {
	if !slices.Contains(volumes, path) {
		err := u.replace(path, func(dir int, name string) error {
			var stat unix.Stat_t
			if unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW) == nil && isDir(&stat) {
				return nil
			}
			return unix.Mkdirat(dir, name, 0o700)
		})
		if err != nil {
			return err
		}
	}
	pending := &u.agent.archives
	pending.mu.Lock()
	defer pending.mu.Unlock()
	if pending.folders == nil {
		pending.folders = map[string]*attributes{}
	}
	pending.folders[path] = final
	return nil
}

func (u *unpacker) addFile(path string, header *tar.Header) error {
	layout, err := layoutOf(header)
	if err != nil {
		return err
	}
	var file *os.File
	err = u.replace(path, func(dir int, name string) error {
		fd, err := unix.Openat(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
		if err == nil {
			file = os.NewFile(uintptr(fd), path)
		}
		return err
	})
	if err != nil {
		return err
	}
	defer file.Close()
	for _, x := range layout.Extents {
		if err := u.fill(file, x); err != nil {
			return err
		}
	}
	return u.step(0, func() error {
		if layout.Size != header.Size {
			if err := file.Truncate(layout.Size); err != nil {
				return err
			}
		}
		final := attributesOf(header)
		return errors.Join(unix.Fchmod(int(file.Fd()), final.mode), final.stamp(u.here.dir, filepath.Base(path)))
	})
}

func (u *unpacker) fill(file *os.File, x extent) error {
	for done := int64(0); done < x.Length; {
		n, err := io.ReadFull(u.tar, u.buf[:min(x.Length-done, int64(len(u.buf)))])
		if err != nil {
			return streamError(err)
		}
		err = u.step(int64(n), func() error {
			_, err := file.WriteAt(u.buf[:n], x.Offset+done)
			return err
		})
		if err != nil {
			return err
		}
		done += int64(n)
	}
	return nil
}

// finishArchives also makes the restored files the state that later changes
// and growth are measured from.
func (a *agent) finishArchives() error {
	a.archives.mu.Lock()
	folders := a.archives.folders
	a.archives.folders = nil
	a.archives.mu.Unlock()

	a.disk.walking.Lock()
	err := finishFolders(folders)
	t := scan()
	used := a.disk.measure(t)
	a.disk.rebase(used, t)
	a.disk.walking.Unlock()
	a.changes.collect(workspace, time.Now())
	if used > largeUpload {
		time.AfterFunc(time.Second, debug.FreeOSMemory)
	}
	return err
}

// finishFolders locks no folder before those in it.
func finishFolders(folders map[string]*attributes) error {
	var here cursor
	defer here.close()
	for _, path := range slices.Backward(slices.Sorted(maps.Keys(folders))) {
		err := here.move(path)
		if err == nil {
			err = errors.Join(folders[path].stamp(here.dir, "."), unix.Fchmod(here.dir, folders[path].mode))
		}
		if err != nil {
			return fileError(printable(path), err)
		}
	}
	return nil
}

// cursor holds open a folder in a volume, which it reached through no symlink.
type cursor struct {
	path string // empty when closed
	dir  int
}

func (c *cursor) close() {
	if c.path != "" {
		_ = unix.Close(c.dir)
		c.path = ""
	}
}

// parentOf moves to the folder that is to hold path.
func (c *cursor) parentOf(path string) (dir int, name string, err error) {
	if err = checkArchived(path); err == nil {
		err = c.move(filepath.Dir(path))
	}
	return c.dir, filepath.Base(path), err
}

func checkArchived(path string) error {
	if _, names, ok := splitVolume(path); !ok || path != filepath.Clean(path) || len(path) >= guest.MaxPath || len(names) > maxDepth {
		return refuse(guest.CodeInvalidPath, "%s: not a path among the session's files", printable(path))
	}
	return nil
}

// move makes the folders that are missing, which another part will describe.
func (c *cursor) move(path string) error {
	if path == c.path {
		return nil
	}
	c.close()
	if err := checkArchived(path); err != nil {
		return err
	}
	const flags = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC
	volume, names, _ := splitVolume(path)
	dir, err := unix.Open(volume, flags, 0)
	for ; err == nil && len(names) > 0; names = names[1:] {
		parent := dir
		if dir, err = unix.Openat(parent, names[0], flags, 0); errors.Is(err, unix.ENOENT) {
			if err = unix.Mkdirat(parent, names[0], 0o755); err == nil {
				dir, err = unix.Openat(parent, names[0], flags, 0)
			}
		}
		_ = unix.Close(parent)
	}
	if err == nil {
		c.path, c.dir = path, dir
	}
	return err
}
