package guest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/kernelboxd/kernelboxd/internal/guest/wire"
)

// checkPath refuses what Linux would, and what JSON would silently change.
func checkPath(path string) error {
	if len(path) >= MaxPath || !utf8.ValidString(path) || strings.ContainsRune(path, 0) {
		return &Error{Code: CodeInvalidPath, Message: fmt.Sprintf("a path must be UTF-8, without NUL, and under %d bytes", MaxPath)}
	}
	return nil
}

// SaveOutput keeps data under name in /home/user/.outputs, from which the
// oldest files are removed to make room. It returns the file's path.
func (c *Client) SaveOutput(ctx context.Context, name string, data []byte) (path string, err error) {
	info, err := c.upload(ctx, Request{Op: OpSaveOutput, Path: name, Size: int64(len(data))}, bytes.NewReader(data))
	return info.Path, err
}

// WriteFile replaces or makes a file, and its parents, with all of r or not at
// all. It follows a symlink and keeps the mode of an existing file. Here and
// below, a relative path is under /workspace.
func (c *Client) WriteFile(ctx context.Context, path string, r io.Reader) (FileInfo, error) {
	return c.upload(ctx, Request{Op: OpWriteFile, Path: path}, r)
}

func (c *Client) upload(ctx context.Context, req Request, r io.Reader) (FileInfo, error) {
	call, _, err := c.beginTransfer(ctx, req)
	if err != nil {
		return FileInfo{}, err
	}
	defer call.end()

	// The guest may refuse at any moment, which must end a blocked write.
	var reply Reply
	var refusal error
	answered := make(chan struct{})
	go func() {
		defer close(answered)
		reply, refusal = call.reply()
		call.close()
	}()
	readErr, writeErr := sendBody(call, r)
	if readErr != nil || writeErr != nil {
		_ = call.CloseWrite() // the answer now means that the guest has cleaned up
	}
	defer time.AfterFunc(callTimeout, call.close).Stop()
	<-answered
	if readErr != nil {
		return FileInfo{}, fmt.Errorf("read the upload: %w", readErr)
	}
	return reply.File, refusal
}

// sendBody sends r and then the end mark, without which nothing is committed.
func sendBody(call *call, r io.Reader) (readErr, writeErr error) {
	buf := make([]byte, wire.HeaderSize+wire.ChunkSize)
	for {
		n, err := r.Read(buf[wire.HeaderSize:])
		if err != nil && err != io.EOF { // a wrapped EOF is a failure, not the end
			return err, nil
		}
		frames := wire.Seal(wire.Data, buf[:wire.HeaderSize+n])
		if err != nil {
			frames = append(frames, wire.Frame(wire.End, nil)...)
		}
		_ = call.SetWriteDeadline(time.Now().Add(callTimeout))
		if _, writeErr = call.Write(frames); writeErr != nil || err != nil {
			return nil, writeErr
		}
	}
}

// beginTransfer returns once the guest has agreed to it.
func (c *Client) beginTransfer(ctx context.Context, req Request) (*call, FileInfo, error) {
	if err := checkPath(req.Path); err != nil {
		return nil, FileInfo{}, err
	}
	call, reply, err := c.beginAgreed(ctx, req)
	return call, reply.File, err
}

// ReadFile opens a regular file. The reader, which also ends with ctx, gives
// exactly Size bytes or an error.
func (c *Client) ReadFile(ctx context.Context, path string) (FileInfo, io.ReadCloser, error) {
	call, info, err := c.beginTransfer(ctx, Request{Op: OpReadFile, Path: path})
	if err != nil {
		return FileInfo{}, nil, err
	}
	return info, &download{call: call, left: info.Size}, nil
}

type download struct {
	call *call
	left int64
}

func (d *download) Read(p []byte) (int, error) {
	if d.left == 0 {
		return 0, io.EOF
	}
	_ = d.call.SetReadDeadline(time.Now().Add(callTimeout))
	n, err := d.call.Read(p[:min(int64(len(p)), d.left)])
	d.left -= int64(n)
	if errors.Is(err, io.EOF) {
		err = fmt.Errorf("the file shrank while it was read: %w", io.ErrUnexpectedEOF)
	}
	return n, blame(d.call.ctx, err)
}

func (d *download) Close() error {
	d.call.end()
	return nil
}

// Remove deletes a file, a symlink itself, or a directory, which must be empty
// unless recursive is set.
func (c *Client) Remove(ctx context.Context, path string, recursive bool) error {
	if err := checkPath(path); err != nil {
		return err
	}
	_, err := c.ask(ctx, Request{Op: OpRemove, Path: path, Recursive: recursive})
	return err
}

// List reads a directory. The empty path is /workspace.
func (c *Client) List(ctx context.Context, path string) (Listing, error) {
	if err := checkPath(path); err != nil {
		return Listing{}, err
	}
	reply, err := c.ask(ctx, Request{Op: OpList, Path: path})
	return reply.Listing, err
}
