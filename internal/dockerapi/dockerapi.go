// Package dockerapi holds what the Docker runtime and the image builder share:
// how to find the engine, and how to tell that it is down.
package dockerapi

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/client"

	"github.com/kernelboxd/kernelboxd/container"
)

// NewClient returns a client for the engine that DOCKER_HOST and its kin name.
// It agrees on an API version at the first call that the engine answers.
func NewClient() (*client.Client, error) {
	c, err := client.NewClientWithOpts(client.FromEnv, client.WithAPIVersionNegotiation())
	if err != nil {
		return nil, fmt.Errorf("read the DOCKER_* settings: %w", err)
	}
	return c, nil
}

// Wrap says which operation failed, and marks a failure to get any answer as
// [container.ErrUnavailable]. It returns nil for nil.
func Wrap(op string, err error) error {
	switch {
	case err == nil:
		return nil
	case Unanswered(err):
		return fmt.Errorf("%s: %w: %w", op, container.ErrUnavailable, err)
	default:
		return fmt.Errorf("%s: %w", op, err)
	}
}

// Unanswered reports whether err is the engine's silence, not its refusal. A
// passed deadline counts, and the caller's cancellation does not.
func Unanswered(err error) bool {
	if errors.Is(err, context.Canceled) {
		return false
	}
	_, network := errors.AsType[net.Error](err)
	return network || client.IsErrConnectionFailed(err) || errdefs.IsUnavailable(err) ||
		errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}
