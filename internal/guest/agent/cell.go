//go:build linux

package agent

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kernelboxd/kernelboxd/internal/guest"
)

const (
	deadlineSlack  = time.Second // so that an attached daemon stops the cell first
	maxCellTimeout = 365 * 24 * time.Hour
	interruptEvery = 500 * time.Millisecond
	stopGrace      = 3 * time.Second
	stopPatience   = 5 * time.Second        // for a cell to begin, when asked to stop it
	awaitPatience  = 200 * time.Millisecond // for a begin line that is still in the pipe
)

// cell is a running cell.
type cell struct {
	*record
	kernel     *kernel
	began      time.Time
	beganTicks int64
	earlier    []int // the pids that were there before it
	oomKills   int64 // the counter when it began
	deadline   *time.Timer
	ending     chan struct{} // closed under agent.mu
	stopper    sync.WaitGroup

	// Guarded by agent.mu.
	stopped guest.StopReason
	overran bool // caught writing past the disk limit, if too late to be stopped for it
}

func (k *kernel) beginCell(event launcherEvent) {
	a := k.agent
	c := &cell{
		record:     &record{cellKey: cellKey{k.id, event.Cell}, done: make(chan struct{})},
		kernel:     k,
		began:      time.Now(),
		beganTicks: ticksSinceBoot(),
		earlier:    event.PIDs,
		oomKills:   a.memory.lastKills.Load(), // a reading now could already include this cell's
		ending:     make(chan struct{}),
	}
	if event.Timeout > 0 {
		timeout := time.Duration(min(event.Timeout, maxCellTimeout.Seconds()) * float64(time.Second))
		c.deadline = time.AfterFunc(timeout+deadlineSlack, func() {
			a.mu.Lock()
			defer a.mu.Unlock()
			c.stop(guest.StopTimeout)
		})
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	k.cell = c
	close(a.began)
	a.began = make(chan struct{})
	a.wakeMonitor()
}

// cellRunning needs a.mu.
func (a *agent) cellRunning() bool {
	for _, k := range a.kernels {
		if k.cell != nil {
			return true
		}
	}
	return false
}

// stop needs agent.mu. The first reason stands.
func (c *cell) stop(reason guest.StopReason) {
	if c.stopped == "" && !isClosed(c.ending) {
		c.stopped = cmp.Or(reason, guest.StopInterrupt)
		c.stopper.Go(c.escalate)
	}
}

func (c *cell) escalate() {
	k, a := c.kernel, c.kernel.agent
	defer time.AfterFunc(stopGrace, func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		if !isClosed(c.ending) && k.alive() {
			k.killedFor = c
			k.kill(c.stopped)
		}
	}).Stop()
	again := time.NewTicker(interruptEvery)
	defer again.Stop()
	for !isClosed(c.ending) {
		a.children.signal(k.child, unix.SIGINT)
		a.children.signal(k.child, unix.SIGCONT)
		sweep(interruptEvery, c.processes)
		select {
		case <-c.ending:
		case <-again.C:
		}
	}
	sweep(sweepPatience, c.processes)
}

// processes picks what this cell started: the kernel's processes, except those
// of earlier cells, their descendants, and others in their groups and sessions.
func (c *cell) processes(t table) []process {
	isEarlier := func(p process) bool {
		return p.pid != c.kernel.pid && p.start <= c.beganTicks && slices.Contains(c.earlier, p.pid)
	}
	earlierGroups := map[int]bool{}
	for _, pid := range c.earlier {
		if p, ok := t[pid]; !ok {
			earlierGroups[pid] = true // a group outlives its leader
		} else if isEarlier(p) {
			earlierGroups[pid], earlierGroups[p.group], earlierGroups[p.session] = true, true, true
		}
	}
	delete(earlierGroups, c.kernel.pid) // every cell's children start in this one
	return slices.DeleteFunc(c.kernel.processes(t), func(p process) bool {
		for q := range t.lineage(p) {
			if isEarlier(q) || earlierGroups[q.group] || earlierGroups[q.session] {
				return true
			}
		}
		return false
	})
}

// end records and reports the outcome, once no more signals will be sent.
func (c *cell) end(event launcherEvent, exit *guest.Exit) {
	k, a := c.kernel, c.kernel.agent
	duration := time.Since(c.began)
	if c.deadline != nil {
		c.deadline.Stop()
	}
	a.mu.Lock()
	close(c.ending)
	stopped := c.stopped
	a.mu.Unlock()
	c.stopper.Wait()

	written := bytesWritten(k.pid)
	diskFull := a.disk.settle(written-k.settled.Swap(written), stopped == guest.StopDisk)
	kills := a.memory.kills()
	c.reply, c.outputs = event.Reply, event.Outputs
	c.summary = guest.Outcome{
		Stopped:  stopped,
		Exit:     exit,
		Files:    a.changes.collect(workspace, c.began),
		Duration: duration,
		OOMKills: int(max(kills-c.oomKills, 0)),
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	c.summary.DiskFull = diskFull || c.overran
	thinnings := a.thinnings.Load()
	c.summary.Thinned, a.reported = thinnings > a.reported, thinnings
	k.cell = nil
	if k.alive() {
		k.oomKills = kills
	}
	a.history.add(c.record)
	a.notify(guest.Notice{Event: &guest.Event{Kernel: k.id, Cell: c.id, Ended: &c.summary}})
	close(c.done)
}

// findCell waits a while for a cell to begin, and calls ifRunning under a.mu.
func (a *agent) findCell(key cellKey, patience time.Duration, ifRunning func(*cell)) (*record, error) {
	timeout := time.After(patience)
	for {
		a.mu.Lock()
		k, r, began := a.kernels[key.kernelID], a.history.find(key), a.began
		if k != nil && k.cell != nil && k.cell.cellKey == key {
			r = k.cell.record
			ifRunning(k.cell)
		}
		a.mu.Unlock()
		if r != nil {
			return r, nil
		}
		if k == nil || isClosed(k.dead) && !isClosed(began) {
			break
		}
		select {
		case <-began:
		case <-k.dead:
		case <-timeout:
			return nil, errUnknownCell
		}
	}
	return nil, errUnknownCell
}

var errUnknownCell = refuse(guest.CodeUnknownCell, "no such cell")

func (a *agent) stopCell(kernelID, id string, reason guest.StopReason) (guest.Outcome, error) {
	r, err := a.findCell(cellKey{kernelID, id}, stopPatience, func(c *cell) { c.stop(reason) })
	if err != nil {
		return guest.Outcome{}, err
	}
	return r.await(context.Background())
}

func (a *agent) awaitCell(ctx context.Context, kernelID, id string) (guest.Outcome, error) {
	r, err := a.findCell(cellKey{kernelID, id}, awaitPatience, func(*cell) {})
	if err != nil {
		return guest.Outcome{}, err
	}
	return r.await(ctx)
}
