//go:build linux

package agent

import (
	"bytes"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// owner names the kernel or command that a process comes from. It is kept in
// the soft RLIMIT_RSS, which Linux ignores and every descendant inherits,
// whether it is orphaned, calls setsid or clears its environment.
type owner uint64

const (
	stray   owner = 0 // it changed its limit, and has no marked ancestor
	outside owner = 1 // the guest, and what the engine started: relays

	ownerBase = 1 << 60
)

// newOwner needs a.mu.
func (a *agent) newOwner() owner {
	a.lastOwner = max(a.lastOwner, outside) + 1
	return a.lastOwner
}

func (o owner) mark(pid int) {
	_ = unix.Prlimit(pid, unix.RLIMIT_RSS, &unix.Rlimit{Cur: ownerBase + uint64(o), Max: unix.RLIM_INFINITY}, nil)
}

func markOf(pid int) owner {
	var limit unix.Rlimit
	if unix.Prlimit(pid, unix.RLIMIT_RSS, nil, &limit) != nil || limit.Cur <= ownerBase+uint64(outside) || limit.Cur >= 2*ownerBase {
		return stray
	}
	return owner(limit.Cur - ownerBase)
}

type process struct {
	pid, parent, group, session int
	threads                     int
	start                       int64 // in ticks since boot
	pages                       int64 // resident
	dead                        bool
	mark                        owner
}

const tick = 10 * time.Millisecond // USER_HZ is 100 on every architecture

func ticksSinceBoot() int64 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now)
	return now.Nano() / int64(tick)
}

func procPath(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

// readSmall reads a file of /proc or /sys in three system calls.
func readSmall(path string) []byte {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	var buf [4096]byte
	n, _ := unix.Read(fd, buf[:])
	return bytes.Clone(buf[:max(n, 0)])
}

func readProcess(pid int) (process, bool) {
	stat := readSmall(procPath(pid, "stat"))
	// The second field is the process's name, which may hold anything.
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) < 22 {
		return process{}, false
	}
	field := func(number int) int64 { // as proc(5) numbers them
		n, _ := strconv.ParseInt(fields[number-3], 10, 64)
		return n
	}
	return process{
		pid: pid, parent: int(field(4)), group: int(field(5)), session: int(field(6)),
		threads: max(int(field(20)), 1), start: field(22), pages: field(24),
		dead: fields[0] == "Z" && field(20) <= 1, // a zombie's other threads may run on
		mark: markOf(pid),
	}, true
}

func (p process) signal(sig unix.Signal) {
	if p.pid > 1 {
		_ = unix.Kill(p.pid, sig)
	}
}

func (p process) resume() { p.signal(unix.SIGCONT) }

// signalIfSame is for a process seen so long ago that its pid may be another's.
func (p process) signalIfSame(sig unix.Signal) {
	if now, ok := readProcess(p.pid); ok && now.start == p.start {
		p.signal(sig)
	}
}

// table is the sandbox's processes, by pid.
type table map[int]process

var scanning sync.Mutex

func scan() table {
	scanning.Lock()
	defer scanning.Unlock()
	t := table{}
	dir, err := os.Open("/proc")
	if err != nil {
		return t
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(0)
	for _, name := range names {
		if pid, err := strconv.Atoi(name); err == nil {
			if p, ok := readProcess(pid); ok {
				t[pid] = p
			}
		}
	}
	return t
}

// lineage yields p and its ancestors, short of the guest.
func (t table) lineage(p process) func(yield func(process) bool) {
	return func(yield func(process) bool) {
		// A scan is not atomic, so reused pids could form a cycle.
		for q, depth := p, 0; q.pid > 1 && depth <= len(t) && yield(q); depth++ {
			q = t[q.parent]
		}
	}
}

func (t table) ownerOf(p process) owner {
	if p.pid == 1 {
		return outside
	}
	for q := range t.lineage(p) {
		if q.parent == 0 {
			return outside
		}
		if q.mark != stray {
			return q.mark
		}
	}
	return stray
}

// living returns the processes that match, never one from outside.
func (t table) living(match func(process) bool) []process {
	var found []process
	for _, p := range t {
		if !p.dead && t.ownerOf(p) != outside && match(p) {
			found = append(found, p)
		}
	}
	return found
}

const sweepPatience = 5 * time.Second

// sweep kills what choose picks until it picks nothing. Victims are all stopped
// before any is killed, or a fork bomb would refill each pid as it came free.
func sweep(patience time.Duration, choose func(table) []process) {
	deadline := time.Now().Add(patience)
	stopped := map[int]bool{}
	// One empty scan can miss a process that forks and exits meanwhile.
	for empty := 0; empty < 2; {
		victims, fresh := choose(scan()), false
		if len(victims) == 0 {
			empty++
			continue
		}
		empty = 0
		for _, p := range victims {
			fresh = fresh || !stopped[p.pid]
			stopped[p.pid] = true
			p.signal(unix.SIGSTOP)
		}
		late := time.Now().After(deadline)
		if fresh && !late {
			continue
		}
		for _, p := range victims {
			p.signal(unix.SIGKILL)
		}
		if late {
			return
		}
		time.Sleep(2 * time.Millisecond)
	}
}
