package checkpoint

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
)

const tempMark = "~"

// directory is the backend, and also each folder in it.
type directory string

func openDirectory(location, deployment string) (directory, error) {
	root, err := filepath.Abs(filepath.Join(location, deployment))
	if err == nil {
		err = os.MkdirAll(root, 0o700)
	}
	if err == nil {
		err = syncPath(filepath.Dir(root))
	}
	return directory(root), diskError(err)
}

func diskError(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT):
		return fmt.Errorf("%w: %w", ErrFull, err)
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, err)
}

func syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}

func (d directory) folder(name string) folder { return directory(d.path(name)) }
func (d directory) address() string           { return string(d) }
func (d directory) path(name string) string   { return filepath.Join(string(d), name) }
func (d directory) parent() string            { return filepath.Dir(string(d)) }
func (d directory) vanish()                   { _ = os.Remove(string(d)) }
func (d directory) begin() batch              { return &staging{dir: d, temps: map[string]string{}} }

// unlessAbsent gives nil for a file that does not exist in a store that does.
// An unmounted disk must not pass for corruption.
func (d directory) unlessAbsent(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		_, err = os.Stat(d.parent())
	}
	return diskError(err)
}

func (d directory) get(ctx context.Context, name string, buf []byte, limit int64) ([]byte, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	file, err := os.Open(d.path(name))
	if err != nil {
		return nil, cmp.Or(d.unlessAbsent(err), errMissing(name))
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, diskError(err)
	}
	if info.Size() > limit {
		return nil, errAltered(name)
	}
	buf = sized(buf, info.Size())
	_, err = io.ReadFull(file, buf)
	return buf, diskError(err)
}

func (d directory) has(_ context.Context, name string) (bool, error) {
	_, err := os.Stat(d.path(name))
	return err == nil, d.unlessAbsent(err)
}

func (d directory) list(context.Context) ([]string, error) {
	dir, err := os.Open(string(d))
	if err != nil {
		return nil, d.unlessAbsent(err)
	}
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	return names, d.unlessAbsent(err)
}

func (d directory) folders(ctx context.Context) ([]string, error) { return d.list(ctx) }

func (d directory) remove(ctx context.Context, names []string) error {
	for _, name := range names {
		if err := cmp.Or(ctx.Err(), d.unlessAbsent(os.Remove(d.path(name)))); err != nil {
			return err
		}
	}
	return nil
}

// staging writes temporary files, and syncs them all together at the end. A
// file gets its name only once it is durable, so a name can always be trusted.
type staging struct {
	dir directory

	mu    sync.Mutex
	temps map[string]string // paths, by the name that each will get
}

// create runs a call that makes a file, and makes the folder if it must.
func (s *staging) create(call func() error) error {
	err := call()
	if errors.Is(err, fs.ErrNotExist) {
		if err = os.Mkdir(string(s.dir), 0o700); err == nil || errors.Is(err, fs.ErrExist) {
			err = call()
		}
	}
	return err
}

func (s *staging) put(_ context.Context, name string, data []byte) error {
	temp := s.dir.path(name + tempMark + rand.Text())
	err := s.create(func() error { return os.WriteFile(temp, data, 0o600) })
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil || s.temps[name] != "" {
		_ = os.Remove(temp)
		return diskError(err)
	}
	s.temps[name] = temp
	return nil
}

// clone leaves every failure to a real copy, which can succeed or say why not.
func (s *staging) clone(_ context.Context, from folder, name string) (bool, error) {
	source, ok := from.(directory)
	return ok && s.create(func() error { return os.Link(source.path(name), s.dir.path(name)) }) == nil, nil
}

func (s *staging) commit(ctx context.Context, name string, manifest []byte) error {
	if err := s.put(ctx, name, manifest); err != nil {
		return err
	}
	paths := append(slices.Collect(maps.Values(s.temps)), s.dir.parent())
	err := finishers.each(ctx, paths, func(_ context.Context, path string) error { return diskError(syncPath(path)) })
	if err != nil {
		return err
	}
	chunks := slices.DeleteFunc(slices.Collect(maps.Keys(s.temps)), func(name string) bool {
		return !strings.HasSuffix(name, chunkSuffix)
	})
	if err := s.name(chunks...); err != nil {
		return diskError(err)
	}
	return diskError(s.name(name))
}

// name durably gives temporary files their names.
func (s *staging) name(names ...string) error {
	for _, name := range names {
		if err := os.Rename(s.temps[name], s.dir.path(name)); err != nil {
			return err
		}
		delete(s.temps, name)
	}
	return syncPath(string(s.dir))
}

func (s *staging) discard() {
	for _, temp := range s.temps {
		_ = os.Remove(temp)
	}
	clear(s.temps)
}
