//go:build linux

package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/kernelboxd/kernelboxd/internal/guest/tlsdoor"
)

const openFiles = 4096

// EnterPod does for itself what Docker does for a container and Kubernetes does
// not, and then becomes "serve". It takes the largest size of a file, and then
// the arguments of [Serve]. It returns only if it fails.
func EnterPod(args []string) error {
	if os.Getpid() != 1 || len(args) == 0 {
		return errors.New("pod must be PID 1 of a sandbox, because it empties /tmp, and needs a file size")
	}
	fileSize, err := strconv.ParseUint(args[0], 10, 63)
	if err != nil {
		return err
	}
	for resource, most := range map[int]uint64{unix.RLIMIT_FSIZE: fileSize, unix.RLIMIT_NOFILE: openFiles, unix.RLIMIT_CORE: 0} {
		if err := lowerLimit(resource, most); err != nil {
			return fmt.Errorf("set resource limit %d: %w", resource, err)
		}
	}
	// These outlast the container, and may hold the memory that it died for.
	for _, dir := range []string{"/tmp", "/dev/shm", runDir} {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			removeByForce(filepath.Join(dir, entry.Name()))
		}
	}
	// The keys go on through a pipe, since not every runtime hides /proc/1/environ from a cell.
	var pipe [2]int
	if err := unix.Pipe(pipe[:]); err != nil {
		return err
	}
	_, err = unix.Write(pipe[1], []byte(os.Getenv(tlsdoor.KeysVariable)))
	if err := errors.Join(err, unix.Close(pipe[1])); err != nil {
		return err
	}
	// The kubelet adds the API server's address, even with service links off.
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return strings.HasPrefix(entry, tlsdoor.KeysVariable+"=") || strings.HasPrefix(entry, "KUBERNETES_")
	})
	return unix.Exec(os.Args[0], slices.Concat([]string{os.Args[0], "serve", "--keys-fd=" + strconv.Itoa(pipe[0])}, args[1:]), env)
}

func lowerLimit(resource int, most uint64) error {
	var limit unix.Rlimit
	if err := unix.Getrlimit(resource, &limit); err != nil {
		return err
	}
	most = min(most, limit.Max)
	return unix.Setrlimit(resource, &unix.Rlimit{Cur: most, Max: most})
}

// Seed copies each of the image's session folders to the same path under root,
// as Docker does with a new volume. An emptyDir starts bare and belongs to root,
// so git would refuse it and a checkpoint could not restore its mode.
func Seed(root string) error {
	for _, volume := range volumes {
		target := filepath.Join(root, volume)
		if _, err := os.Lstat(target); err == nil {
			continue // The node has restarted, and these are the session's files.
		}
		draft := target + ".seeding"
		if err := errors.Join(os.RemoveAll(draft), os.MkdirAll(draft, 0o755)); err != nil { //nolint:gosec // as in the image
			return err
		}
		if err := copyTree(volume, draft); err != nil {
			return fmt.Errorf("copy the image's %s: %w", volume, err)
		}
		if err := os.Rename(draft, target); err != nil {
			return err
		}
	}
	return nil
}

// copyTree keeps files' modes and times, which [os.CopyFS] does not.
func copyTree(from, to string) error {
	source := os.DirFS(from)
	if err := os.CopyFS(to, source); err != nil {
		return err
	}
	return fs.WalkDir(source, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Type() == fs.ModeSymlink {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		path := filepath.Join(to, name)
		return errors.Join(os.Chmod(path, info.Mode()), os.Chtimes(path, info.ModTime(), info.ModTime()))
	})
}
