package docker

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types"
	api "github.com/docker/docker/api/types/container"

	"github.com/kernelboxd/kernelboxd/container"
	"github.com/kernelboxd/kernelboxd/internal/dockerapi"
)

// Dial opens a byte stream to the sandbox's guest. The context bounds only the
// dial, and closing the stream ends any Read or Write in progress. The engine
// vouches for the stream, so the secret is not needed.
//
// It returns [container.ErrStopped] if [Runtime.Revive] can bring the sandbox
// back, and [container.ErrGone] if nothing can.
func (r *Runtime) Dial(ctx context.Context, id, _ string) (io.ReadWriteCloser, error) {
	if err := checkID(id); err != nil {
		return nil, err
	}
	exec, err := r.engine.ContainerExecCreate(ctx, r.containerName(id), api.ExecOptions{
		Cmd:          []string{guestPath, "relay"},
		WorkingDir:   "/", // A cell can lock the user out of /workspace.
		AttachStdin:  true,
		AttachStdout: true,
		AttachStderr: true,
	})
	if err != nil {
		return nil, r.explainDial(ctx, id, err)
	}
	attached, err := r.attach(ctx, exec.ID)
	if err != nil {
		return nil, r.explainDial(ctx, id, err)
	}
	return &stream{WriteCloser: attached.Conn, frames: attached.Reader}, nil
}

// attach gives up when ctx ends, which the client does not once it has connected.
func (r *Runtime) attach(ctx context.Context, execID string) (types.HijackedResponse, error) {
	type result struct {
		attached types.HijackedResponse
		err      error
	}
	done := make(chan result)
	go func() {
		attached, err := r.engine.ContainerExecAttach(ctx, execID, api.ExecAttachOptions{})
		select {
		case done <- result{attached, err}:
		case <-ctx.Done():
			if err == nil {
				attached.Close()
			}
		}
	}()
	select {
	case res := <-done:
		return res.attached, res.err
	case <-ctx.Done():
		return types.HijackedResponse{}, ctx.Err()
	}
}

// explainDial finds out from the sandbox's state why a dial failed. The error
// alone does not say: a refused attach, for one, has no type.
func (r *Runtime) explainDial(ctx context.Context, id string, cause error) error {
	const op = "dial the sandbox"
	if dockerapi.Unanswered(cause) || errors.Is(cause, context.Canceled) {
		return dockerapi.Wrap(op, cause)
	}
	found, err := r.engine.ContainerInspect(ctx, r.containerName(id))
	switch {
	case errdefs.IsNotFound(err):
		if err := r.checkFiles(ctx, id); err != nil {
			return err
		}
		return fmt.Errorf("%s: %w: only its files are left", op, container.ErrStopped)
	case err != nil:
		return dockerapi.Wrap(op, err)
	case found.State.Status == api.StateExited:
		return fmt.Errorf("%s: %w: it exited with code %d", op, container.ErrStopped, found.State.ExitCode)
	case found.State.Status != api.StateRunning:
		return fmt.Errorf("%s: %w: it is %s", op, container.ErrStopped, found.State.Status)
	default:
		return dockerapi.Wrap(op, cause)
	}
}
