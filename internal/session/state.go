package session

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/kernelboxd/kernelboxd/internal/checkpoint"
	"github.com/kernelboxd/kernelboxd/kernel"
)

// Variables travel on a socket of the launcher's, beside the Jupyter ones.
const (
	stateChannel = "state"
	maxReport    = 256 << 10
	maxSkipped   = 200
)

var errStateCutShort = errors.New("the process that was saving them ended early, as it does when memory runs out")

// dialState opens the socket, which ctx closes, and returns the token that names the connection.
func (b *sandbox) dialState(ctx context.Context) (conn net.Conn, token string, closeConn func(), err error) {
	if conn, err = b.guest.DialKernel(ctx, mainKernel, stateChannel); err != nil {
		return nil, "", nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	closeConn = func() {
		stop()
		_ = conn.Close()
	}
	random := make([]byte, 16)
	_, _ = rand.Read(random) // never fails
	token = hex.EncodeToString(random)
	if _, err := io.WriteString(conn, token); err != nil {
		closeConn()
		return nil, "", nil, err
	}
	return conn, token, closeConn, nil
}

// saveVariables returns once the kernel has forked the process that writes them.
func (b *sandbox) saveVariables(ctx context.Context, k *kernel.Kernel) (*stateReader, error) {
	conn, token, closeConn, err := b.dialState(ctx)
	if err != nil {
		return nil, err
	}
	askCtx, cancel := context.WithTimeoutCause(ctx, answerTimeout, errStuck)
	defer cancel()
	if err := askLauncher(askCtx, k, map[string]any{"op": "save", "token": token, "timeout": saveTimeout.Seconds()}, &struct{}{}); err != nil {
		closeConn()
		return nil, err
	}
	return &stateReader{conn: conn, close: closeConn}, nil
}

// stateReader reads length-prefixed frames up to an empty one. It ends cleanly
// only if the report after that says that the save was whole.
type stateReader struct {
	conn    io.Reader
	close   func()
	left    int64 // of the current frame
	ended   bool
	skipped []Skipped
}

func (r *stateReader) Read(p []byte) (n int, err error) {
	if r.left == 0 && !r.ended {
		if r.left, err = r.frameLength(); err == nil && r.left == 0 {
			err = r.readReport()
		}
		if err != nil {
			return 0, err
		}
	}
	if r.ended {
		return 0, io.EOF
	}
	n, err = r.conn.Read(p[:min(int64(len(p)), r.left)])
	r.left -= int64(n)
	if err != nil {
		return n, errStateCutShort
	}
	return n, nil
}

func (r *stateReader) frameLength() (int64, error) {
	var length uint32
	if binary.Read(r.conn, binary.BigEndian, &length) != nil {
		return 0, errStateCutShort
	}
	return int64(length), nil
}

func (r *stateReader) readReport() error {
	length, err := r.frameLength()
	if err != nil {
		return err
	}
	var report struct {
		Skipped []Skipped `json:"skipped"`
		Error   string    `json:"error"`
	}
	if json.NewDecoder(io.LimitReader(r.conn, min(length, maxReport))).Decode(&report) != nil {
		return errStateCutShort
	}
	if report.Error != "" {
		return launcherError(fmt.Sprintf("%.300s", report.Error))
	}
	r.ended, r.skipped = true, bounded(report.Skipped)
	return nil
}

func bounded(list []Skipped) []Skipped {
	var kept []Skipped
	for _, item := range list[:min(len(list), maxSkipped)] {
		kept = append(kept, Skipped{Name: fmt.Sprintf("%.200s", item.Name), Reason: fmt.Sprintf("%.200s", item.Reason)})
	}
	return kept
}

// loadVariables returns those that would not load. An error that is not the
// checkpoint store's is the kernel's, which is then in no state to be used.
func (b *sandbox) loadVariables(ctx context.Context, k *kernel.Kernel, shelf *checkpoint.Shelf, part checkpoint.Part) ([]Skipped, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer b.guest.Watch()()
	conn, token, closeConn, err := b.dialState(ctx)
	if err != nil {
		return nil, err
	}
	sent := make(chan error, 1)
	go func() {
		content := shelf.Read(ctx, part)
		defer content.Close()
		_, err := io.Copy(conn, content)
		if err != nil {
			closeConn() // or the kernel would wait for the rest
		}
		sent <- err
	}()
	var answer struct {
		Missing []Skipped `json:"missing"`
	}
	err = askLauncher(ctx, k, map[string]any{"op": "load", "token": token, "size": part.Size, "timeout": saveTimeout.Seconds()}, &answer)
	cancel()
	closeConn()
	if readErr := <-sent; isCheckpointFault(readErr) {
		return nil, readErr
	}
	return bounded(answer.Missing), err
}

func isCheckpointFault(err error) bool {
	return isAny(err, checkpoint.ErrCorrupt, checkpoint.ErrUnavailable, checkpoint.ErrVersion)
}
