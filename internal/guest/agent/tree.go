//go:build linux

package agent

import (
	"errors"
	"io"
	"io/fs"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/kernelboxd/kernelboxd/internal/guest"
)

const (
	// pageBytes fits in a frame even if JSON makes each byte six.
	pageBytes     = 128 << 10
	entryOverhead = 192
)

// ownerNames caches the [2]string of each uid and gid, which are few: a sandbox cannot chown.
var ownerNames sync.Map

func ownerOfFile(stat *unix.Stat_t) (owner, group string) {
	key := [2]uint32{stat.Uid, stat.Gid}
	if names, ok := ownerNames.Load(key); ok {
		return names.([2]string)[0], names.([2]string)[1]
	}
	owner, group = strconv.Itoa(int(stat.Uid)), strconv.Itoa(int(stat.Gid))
	if found, err := user.LookupId(owner); err == nil {
		owner = found.Username
	}
	if found, err := user.LookupGroupId(group); err == nil {
		group = found.Name
	}
	ownerNames.Store(key, [2]string{owner, group})
	return owner, group
}

func entryAt(path string) (guest.Entry, error) {
	var stat unix.Stat_t
	if err := unix.Lstat(path, &stat); err != nil {
		return guest.Entry{}, err
	}
	entry := guest.Entry{FileInfo: describe(path, &stat)}
	entry.Owner, entry.Group = ownerOfFile(&stat)
	if entry.Type != guest.TypeSymlink {
		return entry, nil
	}
	if target, err := filepath.EvalSymlinks(path); err == nil && unix.Stat(target, &stat) == nil {
		entry.Target, entry.TargetType = target, describe(target, &stat).Type
	} else {
		entry.Target, _ = os.Readlink(path)
	}
	return entry, nil
}

// serveEntry serves the operations that answer with one entry.
func (a *agent) serveEntry(req guest.Request) ([]guest.Entry, error) {
	if req.Path == "" || req.Op == guest.OpMove && req.Destination == "" {
		return nil, errEmptyPath
	}
	path := absolute(req.Path)
	full := req.Op != guest.OpStat && a.disk.full()
	defer a.fileGate.enter()()
	var err error
	switch req.Op {
	case guest.OpMakeDir:
		err = a.makeDir(path, full)
	case guest.OpMove:
		from := path
		path = absolute(req.Destination)
		err = a.move(from, path, full)
	default:
	}
	if err != nil {
		return nil, err
	}
	entry, err := entryAt(path)
	return []guest.Entry{entry}, fileError(path, err)
}

// full reports whether the session's files are at their limit.
func (d *disk) full() bool {
	_, _, mayBeOver := d.estimate()
	return mayBeOver && d.usage() >= d.limit
}

func (a *agent) makeDir(path string, full bool) error {
	info, err := os.Stat(path)
	switch {
	case err == nil && info.IsDir():
		return refuse(guest.CodeExists, "%s: the directory exists", path)
	case full && errors.Is(err, fs.ErrNotExist):
		return a.disk.refusal(path)
	}
	err = os.MkdirAll(path, 0o755) //nolint:gosec // as mkdir would
	if errors.Is(err, fs.ErrExist) {
		err = unix.ENOTDIR // a dangling symlink is in the way
	}
	return fileError(path, err)
}

func (a *agent) move(from, to string, full bool) error {
	var stat unix.Stat_t
	if err := unix.Lstat(from, &stat); err != nil {
		return fileError(from, err)
	}
	if err := requireRemovable(from); err != nil {
		return err
	}
	if err := unix.Access(filepath.Dir(from), unix.W_OK); err != nil {
		return fileError(from, err) // before a copy is made of what cannot go
	}
	if strings.HasPrefix(to, from+"/") {
		return refuse(guest.CodeInvalidPath, "%s cannot be moved into itself", from)
	}
	if err := a.makeDir(filepath.Dir(to), full); err != nil && !guest.HasCode(err, guest.CodeExists) {
		return err
	}
	err := unix.Rename(from, to)
	switch {
	case errors.Is(err, unix.EXDEV):
		if err := unix.Access(filepath.Dir(to), unix.W_OK); err != nil {
			return fileError(to, err)
		}
		return refuse(guest.CodeOtherVolume, "%s is on another volume", to)
	case errors.Is(err, unix.EEXIST):
		err = unix.ENOTEMPTY // as some filesystems put it
	case err == nil && unix.Lstat(to, &stat) == nil:
		a.changes.account(to, &stat)
	}
	return fileError(to, err)
}

// lister sends a tree in pages. It holds the gate for one call at a time, and never while it sends.
type lister struct {
	stream net.Conn
	gate   gate
	room   int // for more names
	page   []guest.Entry
	size   int // of page
}

// listTree returns the last page.
func (a *agent) listTree(stream net.Conn, path string, depth int) ([]guest.Entry, error) {
	untilHangUp(stream)
	l := lister{stream: stream, gate: a.fileGate, room: guest.MaxTreeEntries}
	path = absolute(path)
	names, err := l.names(path)
	if err != nil {
		return nil, fileError(path, err)
	}
	err = l.add(path, names, depth)
	return l.page, err
}

func (l *lister) names(path string) ([]string, error) {
	defer l.gate.enter()()
	dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(l.room + 1)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if l.room -= len(names); l.room < 0 {
		return nil, guest.ErrTreeTooLarge
	}
	slices.Sort(names)
	return slices.DeleteFunc(names, func(name string) bool { return strings.HasPrefix(name, uploadPrefix) }), nil
}

func (l *lister) add(dir string, names []string, depth int) error {
	for _, name := range names {
		path := filepath.Join(dir, name)
		leave := l.gate.enter()
		entry, err := entryAt(path)
		leave()
		var below []string
		if err == nil && entry.Type == guest.TypeDirectory && depth > 1 {
			below, err = l.names(path)
		}
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return fileError(path, err)
		}
		if err := l.put(entry); err != nil {
			return err
		}
		if err := l.add(path, below, depth-1); err != nil {
			return err
		}
	}
	return nil
}

func (l *lister) put(entry guest.Entry) (err error) {
	l.page = append(l.page, entry)
	if l.size += entry.Bytes() + entryOverhead; l.size >= pageBytes {
		err = answer(l.stream, guest.Reply{Entries: l.page, More: true}, nil)
		l.page, l.size = l.page[:0], 0
	}
	return err
}
