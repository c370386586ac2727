package guest

import (
	"context"
	"slices"
)

// The operations on watchers.
const (
	OpWatch         Op = "watch"
	OpAddWatcher    Op = "add_watcher"
	OpPollWatcher   Op = "poll_watcher"
	OpRemoveWatcher Op = "remove_watcher"
)

// Watch says what a watcher reports.
type Watch struct {
	ID        string `json:"id,omitempty"` // of one that is polled
	Path      string `json:"path,omitempty"`
	Recursive bool   `json:"recursive,omitempty"`
	Describe  bool   `json:"describe,omitempty"` // give each change its Entry
}

// The kinds of a Change. A rename is reported under the old name, and creates the new one.
const (
	ChangeCreate = "create"
	ChangeWrite  = "write"
	ChangeRemove = "remove"
	ChangeRename = "rename"
	ChangeChmod  = "chmod"
)

var knownChanges = []string{ChangeCreate, ChangeWrite, ChangeRemove, ChangeRename, ChangeChmod}

// Change is what happened to one name under a watched directory.
type Change struct {
	Name  string `json:"name"` // relative to the directory
	Kind  string `json:"kind"`
	Entry *Entry `json:"entry,omitempty"` // if asked for, and the name is still there
}

func (c Change) valid() bool {
	return len(c.Name) <= 3*MaxPath && slices.Contains(knownChanges, c.Kind) && c.Entry.valid()
}

// Changes is a watcher that lasts as long as its stream. It ends with the context
// that began it, and must be closed.
type Changes struct{ call *call }

// WatchDir returns once changes are being noticed.
func (c *Client) WatchDir(ctx context.Context, watch Watch) (*Changes, error) {
	if err := checkPath(watch.Path); err != nil {
		return nil, err
	}
	call, _, err := c.beginAgreed(ctx, Request{Op: OpWatch, Watch: watch})
	if err != nil {
		return nil, err
	}
	return &Changes{call: call}, nil
}

// Next waits for changes. An error is final: CodeOverflow if any were lost, and
// CodeFileNotFound if the directory has gone.
func (c *Changes) Next() ([]Change, error) {
	reply, err := c.call.reply()
	return reply.Changes, err
}

// Close removes the watcher.
func (c *Changes) Close() { c.call.end() }

// AddWatcher starts a watcher that keeps changes for PollWatcher, with or without a daemon.
func (c *Client) AddWatcher(ctx context.Context, watch Watch) (id string, err error) {
	if err := checkPath(watch.Path); err != nil {
		return "", err
	}
	reply, err := c.ask(ctx, Request{Op: OpAddWatcher, Watch: watch})
	return reply.Watcher, err
}

// maxChangePages is more than an honest guest's queue takes.
const maxChangePages = 16

// PollWatcher takes the changes since the last call. It fails as [Changes.Next] does.
func (c *Client) PollWatcher(ctx context.Context, id string) (changes []Change, err error) {
	pages := 0
	err = c.eachPage(ctx, Request{Op: OpPollWatcher, Watch: Watch{ID: id}}, func(page Reply) error {
		if pages++; pages > maxChangePages {
			return errOutOfBounds
		}
		changes = append(changes, page.Changes...)
		return nil
	})
	return changes, err
}

// RemoveWatcher stops a watcher from AddWatcher.
func (c *Client) RemoveWatcher(ctx context.Context, id string) error {
	_, err := c.ask(ctx, Request{Op: OpRemoveWatcher, Watch: Watch{ID: id}})
	return err
}
