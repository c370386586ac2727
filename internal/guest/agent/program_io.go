//go:build linux

package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kernelboxd/kernelboxd/internal/guest"
	"github.com/kernelboxd/kernelboxd/internal/guest/wire"
)

// programEnds are both ends of a program's pipes, or of its terminal.
type programEnds struct {
	child   childFiles
	input   *programInput
	outputs map[wire.Kind]*outlet
}

func openEnds(spec guest.Process) (*programEnds, error) {
	if spec.Terminal != nil {
		return openTerminal(spec.Terminal)
	}
	var stdin, stdout, stderr outlet
	pipes := []*outlet{&stdout, &stderr}
	if spec.Stdin {
		pipes = append(pipes, &stdin)
	}
	if err := newOutlets(pipes...); err != nil {
		return nil, err
	}
	return &programEnds{
		child:   childFiles{stdin: stdin.r, stdout: stdout.w, stderr: stderr.w},
		input:   &programInput{file: stdin.w, turn: make(gate, 1)},
		outputs: map[wire.Kind]*outlet{wire.Data: &stdout, wire.Stderr: &stderr},
	}, nil
}

func openTerminal(size *guest.TerminalSize) (*programEnds, error) {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		return nil, fmt.Errorf("open a terminal: %w", err)
	}
	var number uint32
	var slave *os.File
	err = control(master, func(fd int) (err error) {
		number, err = unix.IoctlGetUint32(fd, unix.TIOCGPTN)
		return errors.Join(err, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0), setSize(fd, size))
	})
	if err == nil {
		slave, err = os.OpenFile("/dev/pts/"+strconv.Itoa(int(number)), os.O_RDWR|unix.O_NOCTTY, 0)
	}
	if err != nil {
		_ = master.Close()
		return nil, fmt.Errorf("open a terminal: %w", err)
	}
	return &programEnds{
		child:   childFiles{stdin: slave, stdout: slave, stderr: slave, terminal: true},
		input:   &programInput{file: master, terminal: true, turn: make(gate, 1)},
		outputs: map[wire.Kind]*outlet{wire.Data: {r: master}},
	}, nil
}

// control uses a file's descriptor without putting it in blocking mode, as Fd would.
func control(file *os.File, use func(fd int) error) error {
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	var useErr error
	err = raw.Control(func(fd uintptr) { useErr = use(int(fd)) })
	return errors.Join(err, useErr)
}

func setSize(fd int, size *guest.TerminalSize) error {
	return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Col: size.Columns, Row: size.Rows})
}

// handOver closes the child's ends, and ours too if it did not start.
func (e *programEnds) handOver(started bool) {
	for _, file := range []*os.File{e.child.stdin, e.child.stdout, e.child.stderr} {
		_ = file.Close()
	}
	if !started {
		e.input.close()
		for _, output := range e.outputs {
			_ = output.r.Close()
		}
	}
}

// programInput is the way into a program. No write holds a thread while it waits.
type programInput struct {
	file     *os.File // nil if the program reads /dev/null
	terminal bool
	turn     gate
}

var errNoInput = refuse(guest.CodeInvalidRequest, "the command's stdin is closed, or it was started without one")

func (in *programInput) write(ctx context.Context, data []byte) error {
	select {
	case in.turn <- struct{}{}:
		defer func() { <-in.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if in.file.SetWriteDeadline(time.Time{}) != nil {
		return errNoInput
	}
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		defer close(interrupted)
		_ = in.file.SetWriteDeadline(time.Unix(1, 0))
	})
	_, err := in.file.Write(data)
	if !stop() {
		<-interrupted // or it could end the next write
	}
	if err != nil {
		return errNoInput
	}
	return nil
}

func (in *programInput) end() error {
	if in.terminal {
		return refuse(guest.CodeInvalidRequest, "a terminal's input cannot be closed; send Ctrl-D")
	}
	in.close()
	return nil
}

func (in *programInput) close() { _ = in.file.Close() }

func (in *programInput) resize(size *guest.TerminalSize) error {
	if !in.terminal || size == nil {
		return refuse(guest.CodeInvalidRequest, "the command has no terminal")
	}
	return control(in.file, func(fd int) error { return setSize(fd, size) })
}
