package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// saveFile writes content to path, or to name under path if that is a
// directory. An old file is replaced only once all of the new one is on disk.
func saveFile(path, name string, content io.Reader) error {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		path = filepath.Join(path, name)
	} else if os.IsPathSeparator(path[len(path)-1]) {
		return fmt.Errorf("%s is not a directory", path)
	}

	old, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return replaceFile(path, nil, content)
	case err != nil:
		return err
	case !old.Mode().IsRegular():
		return writeInPlace(path, content)
	}
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return err
	}
	return replaceFile(path, old, content)
}

// writeInPlace is for a device or a pipe, which a rename would destroy.
func writeInPlace(path string, content io.Reader) error {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, content)
	return errors.Join(err, f.Close())
}

// replaceFile keeps the permissions of old, which is nil for a new file.
func replaceFile(path string, old fs.FileInfo, content io.Reader) error {
	mode := fs.FileMode(0o666) // less the umask
	if old != nil {
		mode = old.Mode().Perm()
	}
	tmp, err := os.OpenFile(filepath.Join(filepath.Dir(path), ".kernelboxd-"+rand.Text()), os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return fmt.Errorf("write %s: %w", path, errors.Unwrap(err))
	}
	defer os.Remove(tmp.Name())
	defer tmp.Close()

	if _, err := io.Copy(tmp, content); err != nil {
		return err
	}
	if old != nil {
		if err := tmp.Chmod(mode); err != nil {
			return err
		}
	}
	if err := errors.Join(tmp.Sync(), tmp.Close()); err != nil {
		return err
	}
	return os.Rename(tmp.Name(), path)
}
