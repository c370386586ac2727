//go:build linux

package agent

import (
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kernelboxd/kernelboxd/internal/guest"
)

const (
	maxWalked       = 5000
	maxChanged      = 200
	maxChangedBytes = 32 << 10 // of their paths
	// lateness is how long after a cell's start the guest may have heard of it.
	lateness = 2 * time.Second
)

// Tools fill these with thousands of files that nobody asked for.
var unlisted = []string{".git", ".venv", ".ipynb_checkpoints", "__pycache__", "node_modules"}

// changes finds the files that a cell made or changed.
//
// A snapshot taken when a cell begins would race with the cell. So a file is
// the cell's if its ctime is late enough, unless that very version is already
// accounted for, by an earlier cell, an upload or a command.
type changes struct {
	mu        sync.Mutex
	accounted map[string]version // by path; only recent ones matter
}

type version struct {
	inode       uint64
	size, ctime int64
}

func versionOf(stat *unix.Stat_t) version { return version{stat.Ino, stat.Size, stat.Ctim.Nano()} }

// account keeps one file out of the next list.
func (c *changes) account(path string, stat *unix.Stat_t) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.accounted == nil {
		c.accounted = map[string]version{}
	}
	if len(c.accounted) >= 2*maxWalked {
		return
	}
	c.accounted[path] = versionOf(stat)
}

// collect lists what changed since a time, and accounts for it. The walk is
// breadth first, so that a large tree hides only its own depths.
func (c *changes) collect(root string, since time.Time) []guest.ChangedFile {
	c.mu.Lock()
	defer c.mu.Unlock()
	var changed []guest.ChangedFile
	recent := map[string]version{}
	floor := since.Add(-lateness).UnixNano()
	walked, room := 0, maxChangedBytes
	for queue := []string{root}; len(queue) > 0 && walked < maxWalked; queue = queue[1:] {
		eachName(unix.AT_FDCWD, queue[0], func(dir int, name string) bool {
			var stat unix.Stat_t
			path := queue[0] + "/" + name
			switch {
			case len(path) >= guest.MaxPath/3: // JSON may triple bytes that are not UTF-8
			case unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil:
			case isDir(&stat) && !slices.Contains(unlisted, name):
				queue = append(queue, path)
			case isRegular(&stat) && stat.Ctim.Nano() >= floor && !strings.HasPrefix(name, uploadPrefix):
				recent[path] = versionOf(&stat)
				if recent[path] != c.accounted[path] && len(changed) < maxChanged && len(path) <= room {
					changed = append(changed, guest.ChangedFile{Path: path, Size: stat.Size})
					room -= len(path)
				}
			}
			walked++
			return walked < maxWalked
		})
	}
	c.accounted = recent
	slices.SortFunc(changed, func(a, b guest.ChangedFile) int { return strings.Compare(a.Path, b.Path) })
	return changed
}
