//go:build linux

package agent

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/kernelboxd/kernelboxd/internal/guest"
)

const (
	// growthAllowance lets a cell that is cleaning up write a cache or a log.
	growthAllowance = 256 << 10
	// kernelStrikes is how often a kernel with no cell may be caught writing.
	kernelStrikes = 2
)

// policeDisk stops whoever adds to files that are over the limit. Being over it
// is no fault by itself, or no cell could delete anything.
func (a *agent) policeDisk(active bool) {
	d := a.disk
	if !d.due(active) {
		return
	}
	d.walking.Lock()
	defer d.walking.Unlock()
	t := scan()
	used := d.measure(t)
	switch growth := used - d.baseline; {
	case used <= d.limit:
		a.forgiveKernels()
	case d.baseline < 0 || growth < 0:
	case growth <= growthAllowance:
		return // keep the baseline, so that slow growth adds up
	default:
		a.stopWriters(t, d.writers(t, growth))
	}
	d.rebase(used, t)
}

// rebase needs d.walking.
func (d *disk) rebase(used int64, t table) {
	d.baseline, d.written = used, map[int]int64{}
	for pid := range t {
		d.written[pid] = bytesWritten(pid)
	}
}

// bytesWritten counts what is bound for a disk, by a process and the children
// that it has reaped.
func bytesWritten(pid int) int64 {
	return keyedNumber(readSmall(procPath(pid, "io")), "write_bytes:")
}

// writers picks the processes that wrote a real share of the growth. If the
// counters show none, it picks those with a file open for writing.
func (d *disk) writers(t table, growth int64) []process {
	if found := t.living(func(p process) bool { return bytesWritten(p.pid)-d.written[p.pid] > growth/int64(4*len(t)) }); len(found) > 0 {
		return found
	}
	return t.living(func(p process) (writing bool) {
		d.eachOpenFile(p, func(dir int, fd string, _ *unix.Stat_t) {
			var link unix.Stat_t // its mode is the descriptor's
			writing = writing || unix.Fstatat(dir, fd, &link, unix.AT_SYMLINK_NOFOLLOW) == nil && link.Mode&unix.S_IWUSR != 0
		})
		return writing
	})
}

// stopWriters stops the cells and commands that the writers belong to, or all
// of them if no writer is known, and kills the writers that belong to none.
func (a *agent) stopWriters(t table, writers []process) {
	a.mu.Lock()
	defer a.mu.Unlock()
	unknown := len(writers) == 0
	claim := func(own func(process) bool) bool {
		before := len(writers)
		writers = slices.DeleteFunc(writers, own)
		return unknown || len(writers) < before
	}
	for o, c := range a.commands {
		if claim(func(p process) bool { return t.ownerOf(p) == o }) {
			c.stop(errDiskFull)
		}
	}
	for _, k := range a.kernels {
		if !k.alive() {
			continue
		}
		own := []process{t[k.pid]}
		if k.cell != nil {
			own = append(own, k.cell.processes(t)...)
		}
		switch {
		case !claim(func(p process) bool { return slices.Contains(own, p) }):
		case k.cell != nil:
			k.cell.overran = true
			k.cell.stop(guest.StopDisk)
		case !unknown:
			if k.diskStrikes++; k.diskStrikes >= kernelStrikes {
				k.kill(guest.StopDisk)
			}
		}
	}
	for _, p := range writers {
		p.signalIfSame(unix.SIGKILL)
	}
}

func (a *agent) forgiveKernels() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, k := range a.kernels {
		k.diskStrikes = 0
	}
}
