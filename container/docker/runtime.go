// Package docker runs sandboxes as containers on a Docker engine.
//
// It publishes no port and mounts no host folder, so the engine may be on
// another machine. Errors wrap [container.ErrUnavailable], [container.ErrGone]
// or [container.ErrStopped] where one of them applies.
package docker

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"sync/atomic"
	"time"

	"github.com/docker/docker/client"

	"github.com/kernelboxd/kernelboxd/internal/dockerapi"
)

// These two are all that goes into the name of a container or a volume.
var (
	validDeployment = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$`)
	validID         = regexp.MustCompile(`^[0-9a-f]{1,64}$`)
)

// Options configure a [Runtime].
type Options struct {
	// Deployment names and labels all that the runtime makes. It sees and
	// touches nothing of another deployment's.
	Deployment string
	// VolumeDriver and VolumeOptions apply to each of a sandbox's volumes. A
	// driver with quotas makes the disk limit a hard one.
	VolumeDriver  string
	VolumeOptions map[string]string
}

// Runtime makes sandboxes on one engine. It is safe for concurrent use.
type Runtime struct {
	engine *client.Client
	opts   Options
	cpus   atomic.Int64 // the engine's count; 0 until it has been asked
}

// New returns a runtime for the engine that DOCKER_HOST names, or the local one.
// The engine need not be up yet.
func New(opts Options) (*Runtime, error) {
	if !validDeployment.MatchString(opts.Deployment) {
		return nil, fmt.Errorf("deployment %q: want a letter or digit, then up to 63 of those or _ . -", opts.Deployment)
	}
	engine, err := dockerapi.NewClient()
	if err != nil {
		return nil, err
	}
	opts.VolumeOptions = maps.Clone(opts.VolumeOptions)
	return &Runtime{engine: engine, opts: opts}, nil
}

// Close drops idle connections to the engine. Sandboxes and their streams go on.
func (r *Runtime) Close() error { return r.engine.Close() }

// Ping returns nil if the engine answers.
func (r *Runtime) Ping(ctx context.Context) error {
	_, err := r.engine.Ping(ctx)
	return dockerapi.Wrap("ping Docker", err)
}

func checkID(id string) error {
	if !validID.MatchString(id) {
		return fmt.Errorf("sandbox id %q: want 1 to 64 digits of lowercase hex", id)
	}
	return nil
}

// whileBusy repeats call, for a while, as long as it fails because the engine
// is doing the same for someone else.
func whileBusy(ctx context.Context, busy func(error) bool, call func() error) error {
	const interval, patience = 50 * time.Millisecond, time.Minute
	for start := time.Now(); ; {
		err := call()
		if err == nil || !busy(err) || time.Since(start) > patience {
			return err
		}
		select {
		case <-time.After(interval):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
