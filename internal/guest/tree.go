package guest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
)

// The operations on entries of the file tree.
const (
	OpStat     Op = "stat"
	OpListTree Op = "list_tree"
	OpMakeDir  Op = "make_dir"
	OpMove     Op = "move"
)

// Codes that the client acts on.
const (
	CodeExists      = "exists"
	CodeOtherVolume = "other_volume"
)

// UploadPrefix starts the name of a file that is not yet whole. Lists and watchers leave it out.
const UploadPrefix = ".kernelbox-upload-"

// Bounds on what ListTree returns.
const (
	MaxTreeEntries = 50_000
	maxTreeBytes   = 16 << 20
)

// ErrTreeTooLarge is ListTree's refusal to give part of a list.
var ErrTreeTooLarge = &Error{Code: CodeTooLarge, Message: fmt.Sprintf(
	"a list may have at most %d entries and %d bytes of names; ask for less depth, or use find", MaxTreeEntries, maxTreeBytes)}

// Entry describes a name in the file tree: a symlink itself, not what it leads to.
type Entry struct {
	FileInfo
	Owner      string `json:"owner"`
	Group      string `json:"group"`
	Target     string `json:"target,omitempty"`      // of a symlink; resolved, unless it dangles
	TargetType string `json:"target_type,omitempty"` // empty if it dangles
}

// Bytes is the length of the entry's strings.
func (e *Entry) Bytes() int {
	return len(e.Path) + len(e.Name) + len(e.Owner) + len(e.Group) + len(e.Target)
}

func (e *Entry) valid() bool {
	return e == nil || e.FileInfo.valid() && areIDs(e.Owner, e.Group) && len(e.Target) <= 3*MaxPath &&
		(e.TargetType == "" || slices.Contains(knownTypes, e.TargetType))
}

// Stat describes one entry.
func (c *Client) Stat(ctx context.Context, path string) (Entry, error) {
	return c.askEntry(ctx, Request{Op: OpStat, Path: path})
}

// MakeDir makes a directory and its parents. If it is there already, the Error has CodeExists.
func (c *Client) MakeDir(ctx context.Context, path string) (Entry, error) {
	return c.askEntry(ctx, Request{Op: OpMakeDir, Path: path})
}

// Move renames an entry as rename(2) does, but makes the new parents, and copies
// between volumes. Both paths must be absolute.
func (c *Client) Move(ctx context.Context, from, to string) (Entry, error) {
	entry, err := c.askEntry(ctx, Request{Op: OpMove, Path: from, Destination: to})
	if !HasCode(err, CodeOtherVolume) {
		return entry, err
	}
	if err := c.moveByCopy(ctx, path.Clean(from), path.Clean(to)); err != nil {
		return Entry{}, err
	}
	return c.Stat(ctx, to)
}

// moveByCopy is a command, so that the disk limit applies. Unlike mv, it touches
// neither end until the copy is whole.
func (c *Client) moveByCopy(ctx context.Context, from, to string) error {
	const script = `command -p cp -aT -- "$FROM" "$COPY" && command -p mv -fT -- "$COPY" "$TO" && command -p rm -rf -- "$FROM"`
	partial := path.Join(path.Dir(to), UploadPrefix+rand.Text())
	var complaint []byte
	result, err := c.RunCommand(ctx, Command{Script: script, Env: map[string]string{"FROM": from, "TO": to, "COPY": partial}},
		func(_ bool, data []byte) {
			complaint = append(complaint, data[:min(len(data), MaxPath-len(complaint))]...)
		})
	if err == nil && result.ExitCode == 0 {
		return nil
	}
	_ = c.Remove(context.WithoutCancel(ctx), partial, true) // it may not be there
	switch {
	case err != nil:
		return err
	case result.DiskFull:
		return &Error{Code: CodeDiskFull, Message: from + ": a move between volumes makes a copy first, which would pass the disk limit"}
	}
	reason := strings.ReplaceAll(strings.TrimSpace(string(complaint)), partial, from)
	return &Error{Code: CodeInvalidPath, Message: fmt.Sprintf("move %s to %s: %s", from, to, reason)}
}

func (c *Client) askEntry(ctx context.Context, req Request) (Entry, error) {
	if err := errors.Join(checkPath(req.Path), checkPath(req.Destination)); err != nil {
		return Entry{}, err
	}
	reply, err := c.ask(ctx, req)
	if err != nil {
		return Entry{}, err
	}
	if len(reply.Entries) != 1 {
		return Entry{}, errOutOfBounds
	}
	return reply.Entries[0], nil
}

// ListTree lists a directory down to a depth of 1 or more, sorted by name, with
// each directory before its content. It follows no symlink below path.
func (c *Client) ListTree(ctx context.Context, path string, depth int) (entries []Entry, err error) {
	if err := checkPath(path); err != nil {
		return nil, err
	}
	size := 0
	err = c.eachPage(ctx, Request{Op: OpListTree, Path: path, Depth: depth}, func(page Reply) error {
		for _, entry := range page.Entries {
			size += entry.Bytes()
		}
		if entries = append(entries, page.Entries...); len(entries) > MaxTreeEntries || size > maxTreeBytes {
			return ErrTreeTooLarge
		}
		return nil
	})
	return entries, err
}
