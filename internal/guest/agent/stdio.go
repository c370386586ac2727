//go:build linux

package agent

import (
	"errors"
	"io"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// relayedStdio is a relay's standard input and output in PID 1's hands, which
// spares every byte a trip through the relay.
type relayedStdio struct {
	in, out *os.File
	relay   *net.UnixConn // each end closes it to end the other
}

// handOverStdio is the relay's side of takeStdio.
func handOverStdio(conn int) error {
	return unix.Sendmsg(conn, []byte{0}, unix.UnixRights(unix.Stdin, unix.Stdout), nil, 0)
}

// takeStdio owns conn even if it fails.
func takeStdio(conn *net.UnixConn) (io.ReadWriteCloser, error) {
	fds, err := receiveDescriptors(conn, 2)
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	_ = conn.SetDeadline(time.Time{})
	s := &relayedStdio{in: pollable(fds[0]), out: pollable(fds[1]), relay: conn}
	go func() {
		_, _ = io.Copy(io.Discard, conn)
		_ = s.Close() // the engine waits for the pipes of an exec that has ended
	}()
	return s, nil
}

func receiveDescriptors(conn *net.UnixConn, want int) ([]int, error) {
	control := make([]byte, unix.CmsgSpace(4*want))
	_, size, _, _, err := conn.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return nil, err
	}
	var fds []int
	if messages, err := unix.ParseSocketControlMessage(control[:size]); err == nil && len(messages) == 1 {
		fds, _ = unix.ParseUnixRights(&messages[0])
	}
	if len(fds) == want {
		return fds, nil
	}
	for _, fd := range fds {
		_ = unix.Close(fd)
	}
	return nil, errors.New("the peer is not a relay")
}

func (s *relayedStdio) Read(p []byte) (int, error)  { return s.in.Read(p) }
func (s *relayedStdio) Write(p []byte) (int, error) { return s.out.Write(p) }

func (s *relayedStdio) Close() error {
	return errors.Join(s.in.Close(), s.out.Close(), s.relay.Close())
}
