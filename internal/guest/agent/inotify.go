//go:build linux

package agent

import (
	"encoding/binary"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/kernelboxd/kernelboxd/internal/guest"
)

// maxWatchedDirs is for the whole sandbox. A directory counts once for each of its watchers.
const maxWatchedDirs = 8192

const watchedEvents = unix.IN_CREATE | unix.IN_MODIFY | unix.IN_DELETE | unix.IN_MOVED_FROM | unix.IN_MOVED_TO | unix.IN_ATTRIB |
	unix.IN_DELETE_SELF | unix.IN_MOVE_SELF | unix.IN_ONLYDIR | unix.IN_EXCL_UNLINK

// watchers share one inotify instance, which is open only while there are any:
// Linux limits instances by uid, which all of a host's sandboxes have in common.
type watchers struct {
	mu      sync.Mutex // taken before the file gate
	byID    map[string]*watcher
	inotify *os.File
	fd      int
	dirs    map[int]map[*watcher]string // by watch descriptor; each watcher's relative path to it
	count   int                         // of those paths
	upload  movedUpload
}

// movedUpload is the latest rename of a finished upload, whose second half is yet to come.
type movedUpload struct {
	cookie uint32
	fresh  bool
}

func (ws *watchers) open(files gate) error {
	if ws.inotify != nil {
		return nil
	}
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		return refuse(guest.CodeTooManyCommands, "start a watcher: %v; the host's fs.inotify.max_user_instances may be used up", err)
	}
	ws.inotify, ws.fd = os.NewFile(uintptr(fd), "inotify"), fd
	ws.byID, ws.dirs = map[string]*watcher{}, map[int]map[*watcher]string{}
	go ws.read(ws.inotify, files)
	return nil
}

func (ws *watchers) close() {
	_ = ws.inotify.Close()
	ws.inotify = nil
}

// watchTree watches a directory, and those in it if w is recursive. What is in a
// new one may have come before its watch, and so is reported.
func (ws *watchers) watchTree(w *watcher, dir string, isNew bool) (err error) {
	path, mask := filepath.Join(w.Path, dir), uint32(watchedEvents)
	if dir != "." {
		mask |= unix.IN_DONT_FOLLOW
	}
	if ws.count >= maxWatchedDirs {
		return refuse(guest.CodeTooLarge, "a sandbox may watch at most %d directories", maxWatchedDirs)
	}
	wd, err := unix.InotifyAddWatch(ws.fd, path, mask)
	switch {
	case errors.Is(err, unix.ENOSPC):
		return refuse(guest.CodeTooManyCommands, "the host's fs.inotify.max_user_watches is used up")
	case dir != "." && (errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.EACCES)):
		return nil // it has gone again, or nobody here can look into it
	case err != nil:
		return fileError(path, err)
	case ws.dirs[wd] == nil:
		ws.dirs[wd] = map[*watcher]string{}
	}
	if _, known := ws.dirs[wd][w]; !known {
		ws.count++
	}
	if ws.dirs[wd][w] = dir; !w.Recursive {
		return nil
	}
	eachName(unix.AT_FDCWD, path+"/.", func(parent int, name string) bool {
		var stat unix.Stat_t
		if strings.HasPrefix(name, uploadPrefix) || unix.Fstatat(parent, name, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil {
			return true
		}
		name = filepath.Join(dir, name)
		if isNew {
			ws.report(w, name, guest.ChangeCreate)
		}
		if isNew && isRegular(&stat) && stat.Size > 0 {
			ws.report(w, name, guest.ChangeWrite)
		}
		if isDir(&stat) && w.err == nil {
			err = ws.watchTree(w, name, isNew)
		}
		return err == nil && w.err == nil
	})
	return err
}

// unwatch stops watching a directory and those in it.
func (ws *watchers) unwatch(w *watcher, dir string) {
	for wd, paths := range ws.dirs {
		path, watched := paths[w]
		if !watched || dir != "." && path != dir && !strings.HasPrefix(path, dir+"/") {
			continue
		}
		ws.count--
		if delete(paths, w); len(paths) == 0 {
			delete(ws.dirs, wd)
			_, _ = unix.InotifyRmWatch(ws.fd, uint32(wd))
		}
	}
}

type inotifyEvent struct {
	wd           int
	mask, cookie uint32
	name         string
}

func (ws *watchers) read(inotify *os.File, files gate) {
	buf := make([]byte, 16<<10)
	for {
		n, err := inotify.Read(buf)
		if err != nil {
			return
		}
		ws.mu.Lock()
		leave := files.enter()
		for rest := buf[:n]; len(rest) > 0 && ws.inotify == inotify; {
			field := func(i int) uint32 { return binary.NativeEndian.Uint32(rest[4*i:]) }
			end := unix.SizeofInotifyEvent + field(3)
			ws.dispatch(inotifyEvent{wd: int(field(0)), mask: field(1), cookie: field(2), name: unix.ByteSliceToString(rest[unix.SizeofInotifyEvent:end])})
			rest = rest[end:]
		}
		leave()
		ws.mu.Unlock()
	}
}

func (ws *watchers) dispatch(e inotifyEvent) {
	switch {
	case e.mask&unix.IN_Q_OVERFLOW != 0:
		for _, w := range ws.byID {
			ws.fail(w, errOverflow)
		}
	case strings.HasPrefix(e.name, uploadPrefix):
		if e.mask&unix.IN_MOVED_FROM != 0 {
			ws.upload = movedUpload{cookie: e.cookie, fresh: !strings.HasSuffix(e.name, replacingSuffix)}
		}
	case e.name != "":
		for w, dir := range maps.Clone(ws.dirs[e.wd]) {
			ws.noteChange(w, filepath.Join(dir, e.name), e)
		}
	case e.mask&(unix.IN_DELETE_SELF|unix.IN_MOVE_SELF|unix.IN_IGNORED) != 0:
		for w, dir := range ws.dirs[e.wd] {
			if dir == "." {
				ws.fail(w, refuse(guest.CodeFileNotFound, "%s: the watched directory was removed or moved", w.Path))
			}
		}
		if e.mask&unix.IN_IGNORED != 0 {
			ws.count -= len(ws.dirs[e.wd])
			delete(ws.dirs, e.wd)
		}
	}
}

func (ws *watchers) noteChange(w *watcher, name string, e inotifyEvent) {
	subtree := e.mask&unix.IN_ISDIR != 0 && w.Recursive
	switch {
	case e.mask&(unix.IN_MOVED_TO|unix.IN_ISDIR) == unix.IN_MOVED_TO && e.cookie == ws.upload.cookie:
		if ws.upload.fresh {
			ws.report(w, name, guest.ChangeCreate)
		}
		ws.report(w, name, guest.ChangeWrite)
	case e.mask&(unix.IN_CREATE|unix.IN_MOVED_TO) != 0:
		if ws.report(w, name, guest.ChangeCreate); subtree && w.err == nil {
			if err := ws.watchTree(w, name, true); err != nil {
				ws.fail(w, err)
			}
		}
	case e.mask&unix.IN_MOVED_FROM != 0:
		if ws.report(w, name, guest.ChangeRename); subtree {
			ws.unwatch(w, name)
		}
	case e.mask&unix.IN_DELETE != 0:
		ws.report(w, name, guest.ChangeRemove)
	case e.mask&unix.IN_MODIFY != 0:
		ws.report(w, name, guest.ChangeWrite)
	case e.mask&unix.IN_ATTRIB != 0:
		ws.report(w, name, guest.ChangeChmod)
	}
}
