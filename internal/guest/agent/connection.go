//go:build linux

package agent

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"io"
	"io/fs"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kernelboxd/kernelboxd/internal/guest"
	"github.com/kernelboxd/kernelboxd/internal/guest/wire"
)

const runDir = "/run/kernelbox"

// With the ipc transport, a port is only the end of a socket's name.
var channelPorts = map[string]int{"shell": 1, "control": 2, "stdin": 3, "iopub": 4, "hb": 5}

// stateChannel is the launcher's own socket, for saving and loading variables.
const stateChannel = "state"

// connection is a kernel's folder of sockets, and its Jupyter connection file.
type connection struct {
	run, key string
}

func (c connection) dir() string  { return filepath.Join(runDir, c.run) }
func (c connection) file() string { return filepath.Join(c.dir(), "kernel.json") }
func (c connection) ip() string   { return filepath.Join(c.dir(), "socket") }

func (c connection) socket(channel string) string {
	if channel == stateChannel {
		return c.ip() + "-" + channel
	}
	return c.ip() + "-" + strconv.Itoa(channelPorts[channel])
}

func newConnection() (connection, error) {
	c := connection{run: rand.Text(), key: rand.Text()}
	info := map[string]any{"transport": "ipc", "ip": c.ip(), "key": c.key, "signature_scheme": "hmac-sha256"}
	for channel, port := range channelPorts {
		info[channel+"_port"] = port
	}
	content, err := json.Marshal(info)
	if err != nil {
		return c, err
	}
	if err := os.Mkdir(c.dir(), 0o700); err != nil {
		return c, err
	}
	return c, os.WriteFile(c.file(), content, 0o600)
}

// repairFolders undoes what could keep a kernel from starting: locked folders,
// and anything in runDir that is not a live kernel's.
func (a *agent) repairFolders() {
	live := map[string]bool{}
	a.mu.Lock()
	for _, k := range a.kernels {
		live[k.run] = k.alive()
	}
	a.mu.Unlock()
	defer a.fileGate.enter()()
	for _, dir := range []string{runDir, workspace, home} {
		unlock(dir)
	}
	entries, _ := os.ReadDir(runDir)
	for _, entry := range entries {
		if !live[entry.Name()] {
			removeByForce(filepath.Join(runDir, entry.Name()))
		}
	}
}

// unlock gives the owner all rights to a folder.
func unlock(dir string) {
	var stat unix.Stat_t
	if unix.Lstat(dir, &stat) == nil && isDir(&stat) && stat.Mode&0o700 != 0o700 {
		_ = unix.Chmod(dir, stat.Mode&0o7777|0o700)
	}
}

func removeByForce(root string) {
	_ = filepath.WalkDir(root, func(path string, _ fs.DirEntry, _ error) error {
		unlock(path)
		return nil
	})
	_ = os.RemoveAll(root)
}

// pinSockets keeps a descriptor for each socket's file, through which it can
// be dialled even after a cell has removed or replaced it.
func (k *kernel) pinSockets() {
	pins := map[string]*os.File{}
	for _, channel := range append(slices.Collect(maps.Keys(channelPorts)), stateChannel) {
		if pin, err := os.OpenFile(k.socket(channel), unix.O_PATH, 0); err == nil {
			pins[channel] = pin
		}
	}
	k.agent.mu.Lock()
	defer k.agent.mu.Unlock()
	k.pins = pins
}

// unpinSockets needs agent.mu.
func (k *kernel) unpinSockets() {
	for _, pin := range k.pins {
		_ = pin.Close()
	}
	k.pins = nil
}

func (a *agent) dialKernel(id, channel string) (net.Conn, error) {
	a.mu.Lock() // keeps the pin open; connecting to a unix socket does not wait
	defer a.mu.Unlock()
	k := a.kernels[id]
	switch {
	case channelPorts[channel] == 0 && channel != stateChannel:
		return nil, refuse(guest.CodeInvalidRequest, "a kernel has no channel %q", channel)
	case !k.alive():
		return nil, refuse(guest.CodeNoKernel, "the kernel is not running")
	}
	if pin := k.pins[channel]; pin != nil {
		path := "/proc/self/fd/" + strconv.Itoa(int(pin.Fd()))
		_ = unix.Chmod(path, 0o700)
		if conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: path}); err == nil {
			return conn, nil
		}
	}
	return net.DialUnix("unix", nil, &net.UnixAddr{Name: k.socket(channel)})
}

// joinKernel copies both ways until either side ends. ZeroMQ has no half-close,
// and a socket that is left unread would block the kernel's output.
func (a *agent) joinKernel(cork *wire.Cork, stream net.Conn, id, channel string) {
	conn, err := a.dialKernel(id, channel)
	_ = answer(stream, guest.Reply{}, err)
	if err != nil {
		return
	}
	defer conn.Close()
	var toKernel, toDaemon io.Writer = conn, stream
	switch channel {
	case "shell":
		toKernel = watchedWriter{conn, func([]byte) { cork.Hold() }}
	case "iopub":
		toDaemon = watchedWriter{stream, func(p []byte) {
			if bytes.Contains(p[max(0, len(p)-idleWindow):], []byte(`"idle"`)) { // only a hint: the cork lets go by itself
				cork.Release()
			}
		}}
	}
	go func() {
		if pour(toKernel, stream) == nil {
			_ = conn.Close()
			_ = stream.SetWriteDeadline(time.Unix(1, 0))
		}
	}()
	_ = pour(toDaemon, conn)
}

// idleWindow holds the content of the status message that ends a request.
const idleWindow = 64

type watchedWriter struct {
	writer io.Writer
	before func([]byte)
}

func (w watchedWriter) Write(p []byte) (int, error) {
	w.before(p)
	return w.writer.Write(p)
}
