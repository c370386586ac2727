//go:build linux

package agent

import (
	"crypto/rand"
	"net"
	"path/filepath"
	"time"

	"github.com/kernelboxd/kernelboxd/internal/guest"
)

const (
	maxWatchers = 64
	// maxQueued bounds a watcher's changes, to some ten thousand with short names.
	maxQueued      = 512 << 10
	changeOverhead = 32
	// A polled watcher gives up its place to a new one after this long without a poll.
	abandonedAfter = 10 * time.Minute
)

// watcher queues the changes under one directory. The lock of [watchers] guards it.
type watcher struct {
	guest.Watch
	ready  chan struct{} // has a token when there is news
	polled time.Time     // zero if a stream reads it
	queue  []guest.Change
	queued int
	err    error // why no more will come
}

func costOf(change guest.Change) int {
	if change.Entry != nil {
		return len(change.Name) + change.Entry.Bytes() + entryOverhead
	}
	return len(change.Name) + changeOverhead
}

func (ws *watchers) report(w *watcher, name, kind string) {
	if w.err != nil {
		return
	}
	change := guest.Change{Name: name, Kind: kind}
	if w.Describe && kind != guest.ChangeRemove && kind != guest.ChangeRename {
		if entry, err := entryAt(filepath.Join(w.Path, name)); err == nil {
			change.Entry = &entry
		}
	}
	if last := len(w.queue) - 1; last >= 0 && w.queue[last].Name == name && w.queue[last].Kind == kind {
		w.queued -= costOf(w.queue[last])
		w.queue = w.queue[:last] // as inotify itself merges repeats
	}
	w.queue = append(w.queue, change)
	if w.queued += costOf(change); w.queued > maxQueued {
		ws.fail(w, errOverflow)
	}
	w.wake()
}

var errOverflow = refuse(guest.CodeOverflow, "changes came faster than they were read, and some were lost; list the directory and watch it again")

// fail ends a watcher. Unless the directory has gone, changes may be missing, so
// the queue goes too: nobody may take it for all that happened.
func (ws *watchers) fail(w *watcher, err error) {
	if w.err != nil {
		return
	}
	if w.err = err; !guest.HasCode(err, guest.CodeFileNotFound) {
		w.queue, w.queued = nil, 0
	}
	ws.unwatch(w, ".")
	w.wake()
}

func (w *watcher) wake() {
	select {
	case w.ready <- struct{}{}:
	default:
	}
}

func (ws *watchers) add(spec guest.Watch, polled time.Time, files gate) (*watcher, error) {
	spec.ID, spec.Path = rand.Text(), absolute(spec.Path)
	w := &watcher{Watch: spec, polled: polled, ready: make(chan struct{}, 1)}
	ws.mu.Lock()
	defer ws.mu.Unlock()
	defer files.enter()()
	for _, old := range ws.byID {
		if len(ws.byID) == maxWatchers && !old.polled.IsZero() && time.Since(old.polled) > abandonedAfter {
			ws.removeLocked(old)
		}
	}
	if len(ws.byID) == maxWatchers {
		return nil, refuse(guest.CodeTooManyCommands, "%d watchers are already running", maxWatchers)
	}
	if err := ws.open(files); err != nil {
		return nil, err
	}
	ws.byID[w.ID] = w
	if err := ws.watchTree(w, ".", false); err != nil {
		ws.removeLocked(w)
		return nil, err
	}
	return w, nil
}

func (ws *watchers) remove(id string, files gate) error {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	defer files.enter()()
	if ws.byID[id] == nil {
		return errNoWatcher
	}
	ws.removeLocked(ws.byID[id])
	return nil
}

var errNoWatcher = refuse(guest.CodeUnknownCommand, "there is no such watcher; none outlasts a pause of its sandbox")

func (ws *watchers) removeLocked(w *watcher) {
	ws.unwatch(w, ".")
	if delete(ws.byID, w.ID); len(ws.byID) == 0 {
		ws.close()
	}
}

// take empties a watcher's queue. It gives the watcher's error once that is all that is left.
func (ws *watchers) take(id string) ([]guest.Change, error) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	w := ws.byID[id]
	if w == nil {
		return nil, errNoWatcher
	}
	if !w.polled.IsZero() {
		w.polled = time.Now()
	}
	if len(w.queue) == 0 {
		return nil, w.err
	}
	changes := w.queue
	if w.queue, w.queued = nil, 0; w.err != nil {
		w.wake()
	}
	return changes, nil
}

// sendChanges sends what a watcher has queued, in pages.
func (ws *watchers) sendChanges(stream net.Conn, id string) error {
	changes, err := ws.take(id)
	for len(changes) > 0 && err == nil {
		count := 0
		for size := 0; count < len(changes) && size < pageBytes; count++ {
			size += costOf(changes[count])
		}
		err = answer(stream, guest.Reply{Changes: changes[:count], More: true}, nil)
		changes = changes[count:]
	}
	return err
}

// watchDir returns only with an error.
func (a *agent) watchDir(stream net.Conn, spec guest.Watch) error {
	w, err := a.watchers.add(spec, time.Time{}, a.fileGate)
	if err != nil {
		return err
	}
	defer a.watchers.remove(w.ID, a.fileGate) //nolint:errcheck // it is there
	ctx := untilHangUp(stream)
	for err = answer(stream, guest.Reply{}, nil); err == nil; {
		select {
		case <-w.ready:
			err = a.watchers.sendChanges(stream, w.ID)
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return err
}

func (a *agent) addWatcher(spec guest.Watch) (id string, err error) {
	w, err := a.watchers.add(spec, time.Now(), a.fileGate)
	if err != nil {
		return "", err
	}
	return w.ID, nil
}
