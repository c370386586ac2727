package session

import (
	"context"

	"github.com/kernelboxd/kernelboxd/internal/guest"
)

// Stat describes one entry of the file tree.
func (h *Handle) Stat(ctx context.Context, path string) (guest.Entry, error) {
	return withGuest(ctx, h, access{}, func(box *sandbox) (guest.Entry, error) { return box.guest.Stat(ctx, path) })
}

// ListTree lists a directory down to a depth of 1 or more, whole or not at all.
func (h *Handle) ListTree(ctx context.Context, path string, depth int) ([]guest.Entry, error) {
	return withGuest(ctx, h, access{}, func(box *sandbox) ([]guest.Entry, error) { return box.guest.ListTree(ctx, path, depth) })
}

// MakeDir makes a directory and its parents.
func (h *Handle) MakeDir(ctx context.Context, path string) (guest.Entry, error) {
	return withGuest(ctx, h, access{changes: true}, func(box *sandbox) (guest.Entry, error) { return box.guest.MakeDir(ctx, path) })
}

// Move renames an entry, and makes its new parents. Both paths must be absolute.
func (h *Handle) Move(ctx context.Context, from, to string) (guest.Entry, error) {
	return withGuest(ctx, h, access{changes: true}, func(box *sandbox) (guest.Entry, error) { return box.guest.Move(ctx, from, to) })
}

// WatchDir reports the changes under a directory until ctx or the sandbox ends, and
// so always returns an error. Its first report is empty, and means that changes
// are being noticed. From then on it does not count as use.
func (h *Handle) WatchDir(ctx context.Context, watch guest.Watch, report func([]guest.Change)) error {
	watcher, err := withGuest(ctx, h, access{}, func(box *sandbox) (*guest.Changes, error) { return box.guest.WatchDir(ctx, watch) })
	if err != nil {
		return err
	}
	defer watcher.Close()
	var changes []guest.Change
	for ; err == nil; changes, err = watcher.Next() {
		report(changes)
	}
	return h.session.explain(err)
}

// AddWatcher starts a watcher that keeps changes for [Handle.PollWatcher], as long as the sandbox lasts.
func (h *Handle) AddWatcher(ctx context.Context, watch guest.Watch) (id string, err error) {
	return withGuest(ctx, h, access{}, func(box *sandbox) (string, error) { return box.guest.AddWatcher(ctx, watch) })
}

// PollWatcher takes the changes since the last call. It does not count as use,
// or a caller who polls would put off the session's checkpoints for ever.
func (h *Handle) PollWatcher(ctx context.Context, id string) ([]guest.Change, error) {
	box, err := h.awake(ctx)
	if err != nil {
		return nil, err
	}
	changes, err := box.guest.PollWatcher(ctx, id)
	return changes, h.session.explain(err)
}

// RemoveWatcher stops a watcher from [Handle.AddWatcher].
func (h *Handle) RemoveWatcher(ctx context.Context, id string) error {
	_, err := withGuest(ctx, h, access{}, func(box *sandbox) (struct{}, error) { return struct{}{}, box.guest.RemoveWatcher(ctx, id) })
	return err
}
