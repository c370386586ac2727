//go:build linux

package agent

import (
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// outlet is a pipe from a child. It ends when the child does, with all that the
// child wrote, even if a descendant still holds it open.
type outlet struct {
	r, w *os.File
	rest io.Reader // what was in the pipe when the child exited
}

func newOutlets(outlets ...*outlet) (err error) {
	for i, o := range outlets {
		if o.r, o.w, err = os.Pipe(); err != nil {
			closeOutlets(outlets[:i]...)
			return err
		}
	}
	return nil
}

func closeOutlets(outlets ...*outlet) {
	for _, o := range outlets {
		_ = o.r.Close()
		_ = o.w.Close()
	}
}

// follow hands the pipe over to c.
func (o *outlet) follow(c *child) {
	_ = o.w.Close()
	go func() {
		<-c.exited
		o.cut()
	}()
}

// cut ends the outlet after what is in it now.
func (o *outlet) cut() { _ = o.r.SetReadDeadline(time.Unix(1, 0)) }

func (o *outlet) Read(p []byte) (int, error) {
	if o.rest == nil {
		n, err := o.r.Read(p)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return n, err
		}
		_ = o.r.SetReadDeadline(time.Time{})
		o.rest = io.LimitReader(o.r, o.buffered())
	}
	return o.rest.Read(p)
}

func (o *outlet) buffered() int64 {
	var n int
	_ = control(o.r, func(fd int) (err error) {
		n, err = unix.IoctlGetInt(fd, unix.TIOCINQ)
		return err
	})
	return int64(n)
}

// abandon discards what descendants write from now on. Closing the pipe would
// kill them with SIGPIPE.
func (o *outlet) abandon() {
	go func() {
		_, _ = io.Copy(io.Discard, o)
		_, _ = io.Copy(io.Discard, o.r)
		_ = o.r.Close()
	}()
}
