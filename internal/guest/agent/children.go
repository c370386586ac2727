//go:build linux

package agent

import (
	"cmp"
	"errors"
	"maps"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/kernelboxd/kernelboxd/internal/guest"
)

// childNiceness keeps the guest and the relay responsive beside busy loops. It
// weighs only within the sandbox's own cgroup.
const childNiceness = 19

// children starts processes, and reaps them and every orphan.
type children struct {
	mu    sync.Mutex // held while reaping, so that a pid in byPID is never another's
	byPID map[int]*child
}

type child struct {
	pid    int
	exited chan struct{}

	// Set before exited is closed.
	status  unix.WaitStatus
	written int64 // as from [bytesWritten]
}

func newChildren() *children {
	c := &children{byPID: map[int]*child{}}
	changed := make(chan os.Signal, 1)
	signal.Notify(changed, unix.SIGCHLD)
	go func() {
		for range changed {
			for c.reapOne() {
			}
		}
	}()
	return c
}

func (c *children) reapOne() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	var status unix.WaitStatus
	var usage unix.Rusage
	pid, err := unix.Wait4(-1, &status, unix.WNOHANG|unix.WUNTRACED|unix.WALL, &usage)
	if pid <= 0 {
		return errors.Is(err, unix.EINTR)
	}
	switch ours := c.byPID[pid]; {
	case ours == nil:
	case status.Stopped():
		_ = unix.Kill(pid, unix.SIGCONT) // nobody else ever would
	default:
		delete(c.byPID, pid)
		ours.status, ours.written = status, usage.Oublock*512
		close(ours.exited)
	}
	return true
}

// childFiles are a child's descriptors 0 to 3. One that is nil is /dev/null.
type childFiles struct {
	stdin, stdout, stderr, extra *os.File
	terminal                     bool // stdin is one, and will control the child
}

// spawn starts argv in a session of its own.
func (c *children) spawn(o owner, dir string, argv, env []string, files childFiles) (*child, error) {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer null.Close()
	var fds []uintptr
	for _, f := range []*os.File{files.stdin, files.stdout, files.stderr, files.extra} {
		fds = append(fds, cmp.Or(f, null).Fd()) // Fd also puts the file in blocking mode
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	pid, err := syscall.ForkExec(argv[0], append([]string{filepath.Base(argv[0])}, argv[1:]...),
		&syscall.ProcAttr{Dir: dir, Env: env, Files: fds, Sys: &syscall.SysProcAttr{Setsid: true, Setctty: files.terminal}})
	switch {
	case errors.Is(err, unix.EAGAIN):
		return nil, errors.New("the sandbox's limit on processes is used up")
	case errors.Is(err, unix.E2BIG):
		return nil, refuse(guest.CodeTooLarge, "the environment is too large for a process")
	case err != nil:
		return nil, &os.PathError{Op: "start", Path: argv[0], Err: err}
	}
	o.mark(pid)
	_ = os.WriteFile(procPath(pid, "oom_score_adj"), []byte("1000"), 0)
	_ = unix.Setpriority(unix.PRIO_PROCESS, pid, childNiceness)
	c.byPID[pid] = &child{pid: pid, exited: make(chan struct{})}
	return c.byPID[pid], nil
}

func (c *children) signal(target *child, sig unix.Signal) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !isClosed(target.exited) {
		_ = unix.Kill(target.pid, sig)
	}
}

func (c *children) has(pid int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.byPID[pid] != nil
}

func (c *child) exitCode() int {
	if c.status.Signaled() {
		return 128 + int(c.status.Signal())
	}
	return c.status.ExitStatus()
}

// findProgram searches the image's PATH, but not where a cell could plant a file.
func findProgram(name string) string {
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		path := filepath.Join(dir, name)
		if filepath.IsAbs(dir) && !strings.HasPrefix(dir, home) && !strings.HasPrefix(dir, workspace) && unix.Access(path, unix.X_OK) == nil {
			return path
		}
	}
	return "/usr/bin/" + name
}

// environment lays the proxy settings and then extra over the image's variables.
func environment(extra ...map[string]string) ([]string, error) {
	vars := map[string]string{}
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		vars[name] = value
	}
	proxy := "http://" + proxyAddress.String()
	for name, value := range map[string]string{"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy, "NO_PROXY": "localhost,127.0.0.1,::1"} {
		vars[name], vars[strings.ToLower(name)] = value, value
	}
	for _, layer := range extra {
		maps.Copy(vars, layer)
	}
	env := make([]string, 0, len(vars))
	for name, value := range vars {
		if name == "" || strings.ContainsAny(name, "=\x00") || strings.ContainsRune(value, 0) {
			return nil, refuse(guest.CodeInvalidRequest, "%.100q cannot be set in an environment", name)
		}
		env = append(env, name+"="+value)
	}
	return env, nil
}
