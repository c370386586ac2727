//go:build linux

package agent

import (
	"math"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	maxDepth     = 512 // each level holds a descriptor
	minFileUsage = 256 // an empty file still takes an inode

	// Others share the filesystem, and their deletions can hide our growth from
	// statfs. So it is trusted only for this long.
	busyTrust = 2 * time.Second
	idleTrust = 30 * time.Second
)

// disk measures the session's files. A walk is slow, so statfs says first
// whether they could have grown past the limit.
type disk struct {
	limit       int64
	roots       []string
	filesystems map[uint64]string // a root on each device

	walking  sync.Mutex    // held to walk, and to act on the result
	baseline int64         // growth beyond this is somebody's fault
	written  map[int]int64 // by each pid, at the baseline

	mu      sync.Mutex
	last    measurement
	uploads map[inode]int64 // unfinished, and left out of measurements
}

type measurement struct {
	used       int64
	filesystem int64 // used by everyone
	at         time.Time
	cost       time.Duration
}

func newDisk(limit int64, roots []string) *disk {
	if limit <= 0 {
		limit = math.MaxInt64
	}
	d := &disk{limit: limit, roots: roots, filesystems: map[uint64]string{}, uploads: map[inode]int64{}}
	for _, root := range roots {
		var stat unix.Stat_t
		if unix.Stat(root, &stat) == nil {
			d.filesystems[stat.Dev] = root
		}
	}
	d.baseline = -1 // the first measurement sets it
	return d
}

func (d *disk) holds(stat *unix.Stat_t) bool { return d.filesystems[stat.Dev] != "" }

// filesystemUsage gives 0 where statfs tells nothing.
func (d *disk) filesystemUsage() (total int64) {
	for _, root := range d.filesystems {
		var stat unix.Statfs_t
		if unix.Statfs(root, &stat) == nil {
			total += int64(stat.Blocks-stat.Bfree)*stat.Bsize + int64(stat.Files-stat.Ffree)*minFileUsage
		}
	}
	return total
}

// estimate returns the last measurement, whether anything has happened since,
// and whether usage may now be over the limit.
func (d *disk) estimate() (last measurement, changed, mayBeOver bool) {
	now := d.filesystemUsage()
	d.mu.Lock()
	defer d.mu.Unlock()
	blind := now == 0
	return d.last, blind || now != d.last.filesystem, blind || d.last.used+max(now-d.last.filesystem, 0) > d.limit
}

// due reports whether to walk now, which may take a fifth of the time at most.
func (d *disk) due(active bool) bool {
	last, changed, mayBeOver := d.estimate()
	age, trust := time.Since(last.at), idleTrust
	if active {
		trust = busyTrust
	}
	return changed && (mayBeOver && age >= 4*last.cost || age >= max(trust, 50*last.cost))
}

func (d *disk) usage() int64 {
	if last, changed, _ := d.estimate(); !changed {
		return last.used
	}
	d.walking.Lock()
	defer d.walking.Unlock()
	return d.measure(scan())
}

// settle is called when a cell or command ends, so that the next is not blamed
// for its last writes. It reports whether those, or any that it was stopped
// for, went past the limit. The bytes that it wrote show what statfs can hide.
func (d *disk) settle(written int64, stopped bool) (overran bool) {
	if last, _, mayBeOver := d.estimate(); !mayBeOver && !stopped && written < d.limit-last.used {
		return false
	}
	d.walking.Lock()
	defer d.walking.Unlock()
	t := scan()
	used := d.measure(t)
	// The baseline alone misses a writer if as much was freed meanwhile, or if another was blamed.
	grew := d.baseline >= 0 && (d.baseline <= d.limit || used > d.baseline+growthAllowance)
	overran = used > d.limit && (grew || written > growthAllowance)
	d.rebase(used, t)
	return overran || stopped
}

// measure needs d.walking.
func (d *disk) measure(t table) int64 {
	m := measurement{filesystem: d.filesystemUsage()}
	start := time.Now()
	sum := tally{disk: d, seen: map[inode]bool{}}
	for _, root := range d.roots {
		sum.addTree(unix.AT_FDCWD, root, 0)
	}
	for _, p := range t.living(func(process) bool { return true }) {
		d.eachOpenFile(p, func(_ int, _ string, stat *unix.Stat_t) {
			if stat.Nlink == 0 {
				sum.add(stat)
			}
		})
	}
	m.used, m.at, m.cost = sum.bytes, time.Now(), time.Since(start)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.last = m
	return m.used
}

// eachOpenFile visits the session's files that p has open.
func (d *disk) eachOpenFile(p process, visit func(dir int, fd string, stat *unix.Stat_t)) {
	eachName(unix.AT_FDCWD, procPath(p.pid, "fd"), func(dir int, fd string) bool {
		var stat unix.Stat_t
		if unix.Fstatat(dir, fd, &stat, 0) == nil && isRegular(&stat) && d.holds(&stat) {
			visit(dir, fd, &stat)
		}
		return true
	})
}

type tally struct {
	disk  *disk
	seen  map[inode]bool // of files that can be met twice
	bytes int64
}

func usageOf(stat *unix.Stat_t) int64 { return max(stat.Blocks*512, minFileUsage) }

func (t *tally) add(stat *unix.Stat_t) {
	if !isDir(stat) && stat.Nlink != 1 {
		if t.seen[inodeOf(stat)] {
			return
		}
		t.seen[inodeOf(stat)] = true
	}
	if !t.disk.isUpload(stat) {
		t.bytes += usageOf(stat)
	}
}

func (t *tally) addTree(parent int, name string, depth int) {
	var stat unix.Stat_t
	if unix.Fstatat(parent, name, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil {
		return
	}
	t.add(&stat)
	if !isDir(&stat) || depth == maxDepth {
		return
	}
	// The guest is the owner too, so it can open a locked folder for a moment.
	if mode := stat.Mode & 0o7777; mode&0o500 != 0o500 && unix.Fchmodat(parent, name, mode|0o500, 0) == nil {
		defer unix.Fchmodat(parent, name, mode, 0) //nolint:errcheck // it may be gone
	}
	eachName(parent, name, func(dir int, entry string) bool {
		t.addTree(dir, entry, depth+1)
		return true
	})
}

func (d *disk) isUpload(stat *unix.Stat_t) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	_, ok := d.uploads[inodeOf(stat)]
	return ok
}

// reserve records an upload's size so far. It reports whether all uploads fit,
// given that this one will free some bytes.
func (d *disk) reserve(file inode, size, frees int64) bool {
	fits := func() bool {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.uploads[file] = size
		total := d.last.used - frees
		for _, size := range d.uploads {
			total += size
		}
		return total <= d.limit
	}
	if fits() && size > 0 {
		return true
	}
	// The last measurement is too old to begin or to refuse an upload by.
	if _, _, mayBeOver := d.estimate(); mayBeOver || !fits() {
		d.usage()
	}
	return fits()
}

// commit runs rename, which gives the growth that it caused, without that
// being blamed on the sandbox's processes.
func (d *disk) commit(file inode, rename func() (growth int64)) {
	d.walking.Lock()
	defer d.walking.Unlock()
	growth := rename()
	if d.baseline >= 0 {
		d.baseline = max(d.baseline+growth, 0)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.last.used = max(d.last.used+growth, 0)
	delete(d.uploads, file)
}

func (d *disk) forget(file inode) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.uploads, file)
}
