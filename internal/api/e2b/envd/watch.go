package envd

import (
	"context"
	"errors"
	"strings"

	"github.com/kernelboxd/kernelboxd/internal/guest"
	"github.com/kernelboxd/kernelboxd/internal/session"
)

type watchRequest struct {
	Path         string `json:"path"`
	Recursive    bool   `json:"recursive"`
	IncludeEntry bool   `json:"includeEntry"`
	// No directory is refused for what it is mounted on, so this has nothing to allow.
	AllowNetworkMounts bool `json:"allowNetworkMounts"`
}

func (request *watchRequest) watch() guest.Watch {
	return guest.Watch{Path: resolve(request.Path), Recursive: request.Recursive, Describe: request.IncludeEntry}
}

type fileEvent struct {
	Name  string `json:"name"`
	Type  string `json:"type"`
	Entry *entry `json:"entry,omitzero"`
}

func fileEventOf(change guest.Change) fileEvent {
	return fileEvent{Name: change.Name, Type: "EVENT_TYPE_" + strings.ToUpper(change.Kind), Entry: entryOf(change.Entry)}
}

func (s service) watchDir(ctx context.Context, h *session.Handle, request *watchRequest, call *stream) error {
	defer call.keepAlive(map[string]empty{"keepalive": {}})()
	err := h.WatchDir(ctx, request.watch(), func(changes []guest.Change) {
		if !call.hasBegun() {
			call.send(map[string]empty{"start": {}})
		}
		for _, change := range changes {
			call.send(map[string]fileEvent{"filesystem": fileEventOf(change)})
		}
	})
	switch {
	case !call.hasBegun():
		return err
	case errors.Is(err, session.ErrHibernated):
		return paused("the watcher")
	case s.cutOff(err):
		return aborted.errorf("kernelboxd is restarting, or lost its connection to the sandbox. List the directory and watch it again.")
	}
	return err
}

// watcher names one that is polled, as the synchronous Python SDK's are.
type watcher struct {
	ID string `json:"watcherId"`
}

func createWatcher(ctx context.Context, h *session.Handle, request *watchRequest) (watcher, error) {
	id, err := h.AddWatcher(ctx, request.watch())
	return watcher{id}, err
}

type fileEvents struct {
	Events []fileEvent `json:"events"`
}

func pollWatcher(ctx context.Context, h *session.Handle, request *watcher) (reply fileEvents, err error) {
	changes, err := h.PollWatcher(ctx, request.ID)
	for _, change := range changes {
		reply.Events = append(reply.Events, fileEventOf(change))
	}
	return reply, err
}

func removeWatcher(ctx context.Context, h *session.Handle, request *watcher) (empty, error) {
	return empty{}, h.RemoveWatcher(ctx, request.ID)
}
