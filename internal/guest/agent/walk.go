//go:build linux

package agent

import (
	"errors"
	"sync"

	"golang.org/x/sys/unix"
)

func isDir(stat *unix.Stat_t) bool     { return stat.Mode&unix.S_IFMT == unix.S_IFDIR }
func isRegular(stat *unix.Stat_t) bool { return stat.Mode&unix.S_IFMT == unix.S_IFREG }

type inode struct{ device, number uint64 }

func inodeOf(stat *unix.Stat_t) inode { return inode{stat.Dev, stat.Ino} }

var direntBuffers = sync.Pool{New: func() any { return new([8 << 10]byte) }}

// eachName calls visit with the descriptor of the folder at path, which is
// relative to parent and not a symlink, and each name in it until it says stop.
func eachName(parent int, path string, visit func(dir int, name string) (more bool)) {
	dir, err := unix.Openat(parent, path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer unix.Close(dir)
	for {
		buf := direntBuffers.Get().(*[8 << 10]byte)
		n, err := unix.ReadDirent(dir, buf[:])
		_, _, names := unix.ParseDirent(buf[:max(n, 0)], -1, nil)
		direntBuffers.Put(buf)
		if n <= 0 && !errors.Is(err, unix.EINTR) {
			return
		}
		for _, name := range names {
			if !visit(dir, name) {
				return
			}
		}
	}
}
