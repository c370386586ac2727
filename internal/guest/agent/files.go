//go:build linux

package agent

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kernelboxd/kernelboxd/internal/guest"
	"github.com/kernelboxd/kernelboxd/internal/guest/wire"
)

var errnoCodes = map[unix.Errno]string{
	unix.ENOENT:       guest.CodeFileNotFound,
	unix.EACCES:       guest.CodePermissionDenied,
	unix.EPERM:        guest.CodePermissionDenied,
	unix.EROFS:        guest.CodePermissionDenied,
	unix.EBUSY:        guest.CodePermissionDenied,
	unix.EISDIR:       guest.CodeIsDirectory,
	unix.ENOTDIR:      guest.CodeNotDirectory,
	unix.ENOTEMPTY:    guest.CodeDirectoryNotEmpty,
	unix.ENXIO:        guest.CodeNotRegularFile,
	unix.ELOOP:        guest.CodeSymlinkLoop,
	unix.ENAMETOOLONG: guest.CodeInvalidPath,
	unix.EINVAL:       guest.CodeInvalidPath,
	unix.ENOSPC:       guest.CodeDiskFull,
	unix.EDQUOT:       guest.CodeDiskFull,
	unix.EFBIG:        guest.CodeDiskFull,
}

// fileError names the path that the caller gave, not a parent or a temporary file.
func fileError(path string, err error) error {
	var errno unix.Errno
	if errors.As(err, &errno) && errnoCodes[errno] != "" {
		return refuse(errnoCodes[errno], "%s: %v", path, errno)
	}
	return err
}

var errEmptyPath = refuse(guest.CodeInvalidPath, "the path is empty")

func absolute(path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(workspace, path)
}

func requireRegular(path string, stat *unix.Stat_t) error {
	switch {
	case isDir(stat):
		return fileError(path, unix.EISDIR)
	case !isRegular(stat):
		return refuse(guest.CodeNotRegularFile, "%s: not a regular file", path)
	}
	return nil
}

// lastSecond ends the year 9999. JSON has no later time, and a file may.
const lastSecond = 253402300799

func describe(path string, stat *unix.Stat_t) guest.FileInfo {
	info := guest.FileInfo{
		Path: path, Name: filepath.Base(path), Type: guest.TypeOther, Size: stat.Size, Mode: stat.Mode & 0o7777,
		ModifiedAt: time.Unix(min(max(stat.Mtim.Sec, 0), lastSecond), stat.Mtim.Nsec).UTC(),
	}
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		info.Type = guest.TypeFile
	case unix.S_IFDIR:
		info.Type = guest.TypeDirectory
	case unix.S_IFLNK:
		info.Type = guest.TypeSymlink
	}
	return info
}

func (a *agent) sendFile(stream net.Conn, path string) {
	leave := a.fileGate.enter()
	file, info, head, err := openRegular(path)
	leave()
	if err != nil {
		_ = answer(stream, guest.Reply{}, err)
		return
	}
	defer file.Close()
	untilHangUp(stream)
	var first bytes.Buffer
	_ = answer(&first, guest.Reply{File: info}, nil)
	if _, err := stream.Write(append(first.Bytes(), head...)); err != nil {
		return
	}
	if rest := info.Size - int64(len(head)); rest > 0 {
		_ = pour(stream, io.LimitReader(gatedReader{file, a.fileGate}, rest)) // the daemon notices a short file
	}
}

// openRegular also reads the file's head. If that is all of it, it gives the
// size, which stat gets wrong in /proc and /sys.
func openRegular(path string) (file *os.File, info guest.FileInfo, head []byte, err error) {
	if path == "" {
		return nil, info, nil, errEmptyPath
	}
	path = absolute(path)
	// Opening a FIFO would wake its writer, so look first, and again after.
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return nil, info, nil, fileError(path, err)
	}
	if err := requireRegular(path, &stat); err != nil {
		return nil, info, nil, err
	}
	if file, err = os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0); err != nil {
		return nil, info, nil, fileError(path, err)
	}
	if err = unix.Fstat(int(file.Fd()), &stat); err == nil {
		err = requireRegular(path, &stat)
	}
	if err == nil {
		head, err = io.ReadAll(io.LimitReader(file, wire.ChunkSize))
	}
	if err != nil {
		_ = file.Close()
		return nil, info, nil, fileError(path, err)
	}
	if size := int64(len(head)); size < wire.ChunkSize || size > stat.Size {
		stat.Size = size
	}
	return file, describe(path, &stat), head, nil
}

type gatedReader struct {
	r    io.Reader
	gate gate
}

func (g gatedReader) Read(p []byte) (int, error) {
	defer g.gate.enter()()
	return g.r.Read(p)
}

func remove(path string, recursive bool) error {
	if path == "" {
		return errEmptyPath
	}
	path = absolute(path)
	if _, err := os.Lstat(path); err != nil {
		return fileError(path, err)
	}
	if err := requireRemovable(path); err != nil {
		return err
	}
	if recursive {
		return fileError(path, os.RemoveAll(path))
	}
	return fileError(path, os.Remove(path))
}

// requireRemovable refuses the mounts, which a recursive attempt would empty before it failed.
func requireRemovable(path string) error {
	prefix := strings.TrimSuffix(path, "/") + "/"
	for _, mount := range append([]string{"/tmp", "/dev/shm", runDir}, volumes...) {
		if strings.HasPrefix(mount+"/", prefix) {
			return refuse(guest.CodePermissionDenied, "%s: this folder is part of the sandbox; remove what is in it", path)
		}
	}
	return nil
}

func list(path string) (guest.Listing, error) {
	listing := guest.Listing{Path: absolute(path)}
	dir, err := os.OpenFile(listing.Path, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return listing, fileError(listing.Path, err)
	}
	defer dir.Close()
	names, err := dir.Readdirnames(wire.MaxList + 1)
	if err != nil && !errors.Is(err, io.EOF) {
		return listing, fileError(listing.Path, err)
	}
	slices.Sort(names)
	room := wire.MaxBody - 8*guest.MaxPath
	for _, name := range names {
		var stat unix.Stat_t
		err := unix.Fstatat(int(dir.Fd()), name, &stat, unix.AT_SYMLINK_NOFOLLOW)
		if errors.Is(err, fs.ErrNotExist) || strings.HasPrefix(name, uploadPrefix) {
			continue
		} else if err != nil {
			return listing, fileError(listing.Path, err)
		}
		entry := describe(filepath.Join(listing.Path, name), &stat)
		encoded, _ := json.Marshal(entry)
		if room -= len(encoded) + 1; room < 0 || len(listing.Entries) == wire.MaxList {
			break
		}
		listing.Entries = append(listing.Entries, entry)
	}
	listing.Truncated = room < 0 || len(names) > wire.MaxList
	return listing, nil
}
