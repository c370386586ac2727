//go:build linux

package agent

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kernelboxd/kernelboxd/internal/guest"
	"github.com/kernelboxd/kernelboxd/internal/guest/wire"
)

const (
	relayThreads  = 2
	relayPatience = 10 * time.Second // for PID 1 to listen
)

// Relay passes the daemon's hello to PID 1, hands over its standard input and
// output, and waits until PID 1 is done with them: the engine ends the stream
// when this process ends.
func Relay() error {
	if err := harden(relayThreads); err != nil {
		return err
	}
	fd, err := connectToGuest()
	if err != nil {
		return fmt.Errorf("connect to PID 1: %w", err)
	}
	kind, hello, err := wire.Read(os.Stdin, nil, guest.MaxHello)
	if err != nil {
		return fmt.Errorf("read the hello: %w", err)
	}
	// If either fails, PID 1 has refused the hello, and its answer says why.
	_, _ = unix.Write(fd, wire.Frame(kind, hello))
	_ = handOverStdio(fd)
	return pour(os.Stdout, pollable(fd))
}

// connectToGuest blocks in connect, and so keeps its turn if a cell has filled
// the backlog.
func connectToGuest() (int, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	for deadline := time.Now().Add(relayPatience); ; time.Sleep(2 * time.Millisecond) {
		err := unix.Connect(fd, &unix.SockaddrUnix{Name: socketName})
		early := errors.Is(err, unix.ECONNREFUSED) || errors.Is(err, unix.EINTR)
		if !early || time.Now().After(deadline) {
			return fd, err
		}
	}
}

// pollable wraps fd so that waiting for it takes no thread.
func pollable(fd int) *os.File {
	_ = unix.SetNonblock(fd, true)
	return os.NewFile(uintptr(fd), "")
}

// pour is io.Copy without its shortcuts, which open pipes and use small buffers.
func pour(dst io.Writer, src io.Reader) error {
	_, err := io.CopyBuffer(struct{ io.Writer }{dst}, struct{ io.Reader }{src}, make([]byte, wire.ChunkSize))
	return err
}
