//go:build linux

package agent

import (
	"cmp"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kernelboxd/kernelboxd/internal/guest"
)

const (
	busyInterval = 100 * time.Millisecond
	idleInterval = time.Second

	// How many pids each needs to start.
	relayPIDs   = 12 // the engine's own helper has several threads
	kernelPIDs  = 16
	commandPIDs = 4
	// With this many a relay may still start, so a kernel is not killed for more.
	leastRelayPIDs = 5
)

// monitor undoes what a sandbox does to itself.
func (a *agent) monitor() {
	policing := make(chan bool) // a walk can be slow, and must not hold up the rest
	go func() {
		for active := range policing {
			a.policeDisk(active)
		}
	}()
	for {
		a.mu.Lock()
		session, active := a.session, len(a.commands) > 0 || a.cellRunning()
		a.mu.Unlock()
		if session != nil {
			session.relay.resume()
		} else if a.relayed && !a.makeRoom(relayPIDs) && a.lacking(leastRelayPIDs) > 0 {
			a.killLargestKernel()
		}
		select {
		case policing <- active:
		default:
		}
		if !active {
			a.memory.kills()
			select {
			case <-a.busy:
			case <-time.After(idleInterval):
				continue
			}
		}
		time.Sleep(busyInterval)
	}
}

func (a *agent) wakeMonitor() {
	select {
	case a.busy <- struct{}{}:
	default:
	}
}

// makeRoom frees pids by killing the newest processes, or all if they come back.
// It spares the shells of commands, kernels, and kernels' own children, which
// would only become zombies. It reports whether there is room.
func (a *agent) makeRoom(need int) bool {
	if a.lacking(need) <= 0 {
		return true
	}
	expendable := func(t table) []process {
		return t.living(func(p process) bool { return !a.children.has(p.pid) && !a.isKernel(p.parent) })
	}
	victims := expendable(scan())
	if len(victims) > 0 {
		a.thinnings.Add(1)
	}
	slices.SortFunc(victims, func(p, q process) int { return cmp.Or(cmp.Compare(q.start, p.start), q.pid-p.pid) })
	for lack := a.lacking(need); lack > 0 && len(victims) > 0; victims = victims[1:] {
		victims[0].signal(unix.SIGKILL)
		lack -= victims[0].threads
	}
	if a.awaitRoom(need) {
		return true
	}
	sweep(sweepPatience, expendable)
	return a.awaitRoom(need)
}

func (a *agent) lacking(need int) int {
	if a.pidLimit <= 0 {
		return 0
	}
	return countPIDs() + need - a.pidLimit
}

func (a *agent) awaitRoom(need int) bool {
	for range 10 {
		time.Sleep(20 * time.Millisecond)
		if a.lacking(need) <= 0 {
			return true
		}
	}
	return false
}

// killLargestKernel is the last way to let a daemon in.
func (a *agent) killLargestKernel() {
	t := scan()
	held := map[owner]int{}
	for _, p := range t {
		held[t.ownerOf(p)] += p.threads
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	var largest *kernel
	for _, k := range a.kernels {
		if k.alive() && (largest == nil || held[k.owner] > held[largest.owner]) {
			largest = k
		}
	}
	if largest != nil && a.session == nil {
		largest.kill(guest.StopPIDs)
	}
}
