package envd

import (
	"context"
	"io/fs"
	"time"

	"github.com/kernelboxd/kernelboxd/internal/guest"
	"github.com/kernelboxd/kernelboxd/internal/session"
)

type entry struct {
	Name        string    `json:"name"`
	Type        string    `json:"type,omitempty"` // a symlink's is its target's; E2B has none for a pipe or a device
	Path        string    `json:"path"`
	Size        int64     `json:"size,string"`
	Mode        uint32    `json:"mode"`
	Permissions string    `json:"permissions"`
	Owner       string    `json:"owner"`
	Group       string    `json:"group"`
	ModifiedAt  time.Time `json:"modifiedTime"`
	IsSymlink   bool      `json:"isSymlink,omitzero"`
	Target      string    `json:"symlinkTarget,omitempty"`
}

var (
	fileTypes = map[string]string{guest.TypeFile: "FILE_TYPE_FILE", guest.TypeDirectory: "FILE_TYPE_DIRECTORY", guest.TypeSymlink: "FILE_TYPE_SYMLINK"}
	typeModes = map[string]fs.FileMode{guest.TypeDirectory: fs.ModeDir, guest.TypeSymlink: fs.ModeSymlink, guest.TypeOther: fs.ModeIrregular}
)

func entryOf(e *guest.Entry) *entry {
	if e == nil {
		return nil
	}
	fileType, mode := e.Type, fs.FileMode(e.Mode).Perm()
	if e.TargetType != "" {
		fileType = e.TargetType
	}
	return &entry{
		Name: e.Name, Type: fileTypes[fileType], Path: e.Path, Size: e.Size, Mode: uint32(mode), Permissions: (typeModes[e.Type] | mode).String(),
		Owner: e.Owner, Group: e.Group, ModifiedAt: e.ModifiedAt, IsSymlink: e.Type == guest.TypeSymlink, Target: e.Target,
	}
}

type pathRequest struct {
	Path string `json:"path"`
}

type entryReply struct {
	Entry *entry `json:"entry"`
}

func stat(ctx context.Context, h *session.Handle, request *pathRequest) (entryReply, error) {
	found, err := h.Stat(ctx, resolve(request.Path))
	if guest.HasCode(err, guest.CodeNotDirectory) { // nothing exists under a file
		err = notFound.errorf("%s", err)
	}
	return entryReply{entryOf(&found)}, err
}

func makeDir(ctx context.Context, h *session.Handle, request *pathRequest) (entryReply, error) {
	made, err := h.MakeDir(ctx, resolve(request.Path))
	return entryReply{entryOf(&made)}, err
}

type moveRequest struct {
	Source      string `json:"source"`
	Destination string `json:"destination"`
}

func move(ctx context.Context, h *session.Handle, request *moveRequest) (entryReply, error) {
	if request.Source == "" || request.Destination == "" {
		return entryReply{}, errNoPath
	}
	moved, err := h.Move(ctx, resolve(request.Source), resolve(request.Destination))
	return entryReply{entryOf(&moved)}, err
}

var errNoPath = invalidArgument.errorf("The path is empty.")

// remove succeeds if there is nothing to remove, as E2B's does.
func remove(ctx context.Context, h *session.Handle, request *pathRequest) (empty, error) {
	if request.Path == "" {
		return empty{}, errNoPath
	}
	err := h.RemoveFile(ctx, nil, resolve(request.Path), true)
	if guest.HasCode(err, guest.CodeFileNotFound) {
		err = nil
	}
	return empty{}, err
}

type listRequest struct {
	Path  string `json:"path"`
	Depth uint32 `json:"depth"`
}

type listReply struct {
	Entries []*entry `json:"entries"`
}

func listDir(ctx context.Context, h *session.Handle, request *listRequest) (listReply, error) {
	found, err := h.ListTree(ctx, resolve(request.Path), max(1, int(request.Depth)))
	if err != nil {
		return listReply{}, err
	}
	entries := make([]*entry, len(found))
	for i := range found {
		entries[i] = entryOf(&found[i])
	}
	return listReply{entries}, nil
}
