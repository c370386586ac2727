//go:build linux

package agent

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kernelboxd/kernelboxd/internal/guest"
	"github.com/kernelboxd/kernelboxd/internal/guest/wire"
)

const (
	launcher     = "/opt/kernelbox/launch.py"
	startTimeout = 90 * time.Second
	maxKernels   = 64
	maxEventLine = 512<<10 + 1
	stderrTail   = 4 << 10
)

// kernel is one run of a kernel. A dead one stays until the next takes its id.
type kernel struct {
	agent *agent
	id    string
	owner owner // the same for every run of an id
	connection
	*child
	ready  chan struct{}
	dead   chan struct{} // closed once all is cleaned up and reported
	stderr string        // its tail; set before dead is closed

	settled atomic.Int64 // the bytes that it had written when its last cell ended

	// Guarded by agent.mu.
	lastExit    *guest.Exit // of the latest run that became ready, which may be this one
	cell        *cell
	killed      guest.StopReason
	killedFor   *cell // whose grace ran out
	oomKills    int64 // the counter when the kernel was last known to be well
	diskStrikes int
	pins        map[string]*os.File
}

// alive needs agent.mu.
func (k *kernel) alive() bool { return k != nil && k.killed == "" && !isClosed(k.exited) }

// kill needs agent.mu.
func (k *kernel) kill(reason guest.StopReason) {
	if k.alive() {
		k.killed = cmp.Or(reason, guest.StopRestart)
		k.agent.children.signal(k.child, unix.SIGKILL)
	}
}

func (a *agent) isKernel(pid int) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, k := range a.kernels {
		if k.pid == pid && k.alive() {
			return true
		}
	}
	return false
}

func (a *agent) killKernel(id string, reason guest.StopReason) {
	a.starting.Lock() // or it could miss one that is being spawned
	a.mu.Lock()
	k := a.kernels[id]
	k.kill(reason)
	a.mu.Unlock()
	a.starting.Unlock()
	if k != nil {
		<-k.dead
	}
}

func (a *agent) ensureKernel(id string, env map[string]string) (guest.Kernel, error) {
	k, started, err := a.findOrSpawn(id, env)
	if err != nil {
		return guest.Kernel{}, err
	}
	select {
	case <-k.ready:
	case <-k.dead:
		return guest.Kernel{}, refuse(guest.CodeKernelStart, "the kernel exited with code %d as it started: %s", k.exitCode(), k.stderr)
	case <-time.After(startTimeout):
		a.children.signal(k.child, unix.SIGKILL)
		<-k.dead
		return guest.Kernel{}, refuse(guest.CodeKernelStart, "the kernel was not ready after %v: %s", startTimeout, k.stderr)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	info := guest.Kernel{Run: k.run, Key: k.key, Started: started, LastExit: k.lastExit}
	if k.cell != nil {
		info.Cell = k.cell.id
	}
	return info, nil
}

func (a *agent) findOrSpawn(id string, env map[string]string) (k *kernel, started bool, err error) {
	a.starting.Lock()
	defer a.starting.Unlock()
	a.mu.Lock()
	old := a.kernels[id]
	alive := old.alive()
	if len(a.kernels) >= maxKernels {
		maps.DeleteFunc(a.kernels, func(_ string, k *kernel) bool { return isClosed(k.dead) })
	}
	full := old == nil && len(a.kernels) >= maxKernels
	k = &kernel{agent: a, id: id, owner: a.newOwner(), ready: make(chan struct{}), dead: make(chan struct{})}
	a.mu.Unlock()
	switch {
	case alive:
		return old, false, nil
	case full || len(id) > guest.MaxID:
		return nil, false, refuse(guest.CodeInvalidRequest, "a sandbox has at most %d kernels, with ids of at most %d bytes", maxKernels, guest.MaxID)
	case old != nil:
		<-old.dead
		k.owner, k.lastExit = old.owner, old.lastExit
	}
	return k, true, k.spawn(env)
}

func (k *kernel) spawn(extraEnv map[string]string) error {
	a := k.agent
	env, err := environment(extraEnv, map[string]string{"KERNELBOX_EVENTS_FD": "3"})
	if err != nil {
		return err
	}
	a.makeRoom(kernelPIDs)
	a.repairFolders()
	if k.connection, err = newConnection(); err != nil {
		return refuse(guest.CodeKernelStart, "write the kernel's connection file: %v", err)
	}
	var stderr, events outlet
	if err := newOutlets(&stderr, &events); err != nil {
		return err
	}
	k.oomKills = a.memory.kills()
	argv := []string{a.python, "-s", "-Xfrozen_modules=off", launcher, "-f", k.file()}
	if k.child, err = a.children.spawn(k.owner, workspace, argv, env, childFiles{stderr: stderr.w, extra: events.w}); err != nil {
		closeOutlets(&stderr, &events)
		return refuse(guest.CodeKernelStart, "start the kernel: %v", err)
	}
	// Just below the most, which is for commands and the child that saves variables.
	// Never below the guest's own, which the kubelet sets high.
	score := max(900, number(readSmall("/proc/self/oom_score_adj")))
	_ = os.WriteFile(procPath(k.pid, "oom_score_adj"), fmt.Append(nil, score), 0)
	stderr.follow(k.child)
	events.follow(k.child)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.kernels[k.id] = k
	go k.supervise(&stderr, &events)
	return nil
}

// supervise alone begins and ends the kernel's cells, which keeps events in order.
func (k *kernel) supervise(stderr, events *outlet) {
	tail := make(chan string, 1)
	go func() {
		tail <- readTail(stderr, stderrTail)
		stderr.abandon()
	}()
	eachLine(events, maxEventLine, k.handleEvent)
	events.abandon()
	<-k.exited
	k.stderr = <-tail
	k.bury()
	close(k.dead)
}

// launcherEvent is a line from the launcher, or from a cell that poses as it.
type launcherEvent struct {
	Event   string          `json:"event"`
	Cell    string          `json:"cell"`
	Timeout float64         `json:"timeout"`
	PIDs    wire.List[int]  `json:"pids"`
	Reply   json.RawMessage `json:"reply"`
	Outputs json.RawMessage `json:"outputs"` // parsed only if a daemon asks
}

func (k *kernel) handleEvent(line []byte) {
	var event launcherEvent
	if json.Unmarshal(line, &event) != nil || len(event.Cell) > guest.MaxID {
		return
	}
	// Reading k.cell needs no lock here: only this goroutine writes it.
	switch {
	case event.Event == "ready" && !isClosed(k.ready):
		k.pinSockets()
		close(k.ready)
	case event.Event == "begin":
		if k.cell != nil {
			k.cell.end(launcherEvent{}, nil) // its end line was lost
		}
		k.beginCell(event)
	case event.Event == "end" && k.cell != nil && k.cell.id == event.Cell:
		k.cell.end(event, nil)
	}
}

// bury kills what a dead kernel left, and reports the death.
func (k *kernel) bury() {
	a := k.agent
	exit := &guest.Exit{Run: k.run, Code: k.exitCode(), Stderr: k.stderr}
	kills := a.memory.kills()
	a.mu.Lock()
	if k.status.Signaled() {
		exit.Signal = unix.SignalName(k.status.Signal())
	}
	if exit.Signal == "SIGKILL" {
		exit.Killed = k.killed
		exit.OOM = k.killed == "" && kills > k.oomKills
	}
	leftovers := k.processes
	if k.killedFor != nil {
		leftovers = k.killedFor.processes
	}
	k.unpinSockets()
	a.mu.Unlock()

	sweep(sweepPatience, leftovers)
	if k.cell != nil {
		k.cell.end(launcherEvent{}, exit)
	}
	if isClosed(k.ready) {
		a.mu.Lock()
		defer a.mu.Unlock()
		k.lastExit = exit
		a.notify(guest.Notice{Event: &guest.Event{Kernel: k.id, Exit: exit}})
	}
}

// processes picks all that this kernel, or an earlier run of it, started.
func (k *kernel) processes(t table) []process {
	return t.living(func(p process) bool {
		o := t.ownerOf(p)
		return p.pid != k.pid && (o == k.owner || o == stray && !k.agent.children.has(p.session))
	})
}

// eachLine skips lines that are over the limit. fn must not keep its argument.
func eachLine(r io.Reader, limit int, fn func([]byte)) {
	reader := bufio.NewReaderSize(r, 16<<10)
	var start []byte
	for {
		part, err := reader.ReadSlice('\n')
		switch {
		case err == nil:
			if len(start)+len(part) <= limit {
				fn(append(start, part...))
			}
			start = nil
		case !errors.Is(err, bufio.ErrBufferFull):
			return
		case len(start) <= limit:
			start = append(start, part...)
		}
	}
}

func readTail(r io.Reader, size int) string {
	buf := make([]byte, 4*size)
	for kept := 0; ; {
		n, err := r.Read(buf[kept:])
		kept = copy(buf, buf[max(kept+n-size, 0):kept+n])
		if err != nil {
			return strings.ToValidUTF8(string(bytes.TrimSpace(buf[:kept])), "")
		}
	}
}
