package docker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/containerd/errdefs"
	api "github.com/docker/docker/api/types/container"

	"github.com/kernelboxd/kernelboxd/container"
	"github.com/kernelboxd/kernelboxd/internal/dockerapi"
)

const (
	createGrace = 10 * time.Second
	undoTimeout = 20 * time.Second
)

// Create makes the sandbox and starts it. If that fails, it removes what it made.
func (r *Runtime) Create(ctx context.Context, spec container.Spec) error {
	if err := checkSpec(spec); err != nil {
		return err
	}
	err := r.create(ctx, spec)
	if err == nil || errors.Is(err, errExists) {
		return err
	}
	undo, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoTimeout)
	defer cancel()
	if left := r.Remove(undo, spec.ID); left != nil && !errors.Is(err, container.ErrUnavailable) {
		return errors.Join(err, left)
	}
	return err
}

var errExists = errors.New("a sandbox with that id exists")

func (r *Runtime) create(ctx context.Context, spec container.Spec) error {
	cpus, err := r.clampCPUs(ctx, spec.Limits.CPUs)
	if err != nil {
		return err
	}
	spec.Limits.CPUs = cpus

	// The engine finishes a create that its caller has hung up on, and that
	// could be after the undo. So wait a little longer for the answer.
	lingering, cancel := withGrace(ctx, createGrace)
	defer cancel()
	created, err := r.engine.ContainerCreate(lingering, r.config(spec), r.hostConfig(spec), nil, nil, r.containerName(spec.ID))
	switch {
	case errdefs.IsConflict(err):
		return fmt.Errorf("create sandbox %s: %w", spec.ID, errExists)
	case ctx.Err() != nil:
		return dockerapi.Wrap("create the sandbox", ctx.Err())
	case err != nil:
		return dockerapi.Wrap("create the sandbox", err)
	}
	return dockerapi.Wrap("start the sandbox", r.engine.ContainerStart(ctx, created.ID, api.StartOptions{}))
}

// withGrace returns a context that ends some time after ctx does.
func withGrace(ctx context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	later, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(grace, cancel) })
	return later, func() { stop(); cancel() }
}

// Revive kills whatever runs in the sandbox and starts it again with its files,
// in a new container if need be. It returns [container.ErrGone] if the files
// are gone, and never removes them.
func (r *Runtime) Revive(ctx context.Context, spec container.Spec) error {
	if err := checkSpec(spec); err != nil {
		return err
	}
	err := r.engine.ContainerRestart(ctx, r.containerName(spec.ID), api.StopOptions{Timeout: new(0)})
	if err == nil || dockerapi.Unanswered(err) || ctx.Err() != nil {
		return dockerapi.Wrap("restart the sandbox", err)
	}
	// The container is missing, or is in a state that the engine cannot start.
	if err := r.removeContainer(ctx, spec.ID); err != nil {
		return err
	}
	if err := r.checkFiles(ctx, spec.ID); err != nil {
		return err
	}
	return r.create(ctx, spec)
}

// checkFiles returns [container.ErrGone] unless the sandbox has all its volumes.
func (r *Runtime) checkFiles(ctx context.Context, id string) error {
	for _, f := range folders {
		_, err := r.engine.VolumeInspect(ctx, r.volumeName(id, f.name))
		if errdefs.IsNotFound(err) {
			return fmt.Errorf("look for %s of sandbox %s: %w", f.path, id, container.ErrGone)
		}
		if err != nil {
			return dockerapi.Wrap("look for the sandbox's files", err)
		}
	}
	return nil
}

// Remove removes the sandbox and its files. It returns nil if they are already gone.
func (r *Runtime) Remove(ctx context.Context, id string) error {
	if err := checkID(id); err != nil {
		return err
	}
	if err := r.removeContainer(ctx, id); err != nil {
		return err
	}
	for _, f := range folders {
		err := ensureRemoved(ctx, func() error { return r.engine.VolumeRemove(ctx, r.volumeName(id, f.name), true) })
		if err != nil {
			return dockerapi.Wrap("remove the sandbox's "+f.path, err)
		}
	}
	return nil
}

func (r *Runtime) removeContainer(ctx context.Context, id string) error {
	// RemoveVolumes takes only the unnamed ones that a base image declares.
	options := api.RemoveOptions{Force: true, RemoveVolumes: true}
	err := ensureRemoved(ctx, func() error { return r.engine.ContainerRemove(ctx, r.containerName(id), options) })
	return dockerapi.Wrap("remove the sandbox", err)
}

// ensureRemoved waits out a conflict, which means that another removal is under way.
func ensureRemoved(ctx context.Context, remove func() error) error {
	if err := whileBusy(ctx, errdefs.IsConflict, remove); !errdefs.IsNotFound(err) {
		return err
	}
	return nil
}
