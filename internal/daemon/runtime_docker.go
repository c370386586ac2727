package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/kernelboxd/kernelboxd/container"
	"github.com/kernelboxd/kernelboxd/container/docker"
	"github.com/kernelboxd/kernelboxd/images"
	"github.com/kernelboxd/kernelboxd/internal/config"
	"github.com/kernelboxd/kernelboxd/internal/session"
)

const (
	// typicalSandboxMemory is about twice what an idle sandbox holds with pandas
	// and matplotlib imported. Few ever come near their limit.
	typicalSandboxMemory = 200 << 20
	// blindMaxSessions is for when the engine cannot be asked about its memory.
	blindMaxSessions   = 32
	engineInfoTimeout  = 10 * time.Second
	imageLookupTimeout = 30 * time.Second
)

// dockerRuntime builds profiles' images, and builds one again if it was pruned.
type dockerRuntime struct {
	*docker.Runtime
	log      *slog.Logger
	progress io.Writer
	builds   singleflight.Group // by tag
}

func newDockerRuntime(options *Options) (sandboxRuntime, error) {
	cfg := options.Config
	runtime, err := docker.New(docker.Options{Deployment: cfg.Deployment, VolumeDriver: cfg.VolumeDriver, VolumeOptions: cfg.VolumeOptions})
	if err != nil {
		return nil, err
	}
	return &dockerRuntime{Runtime: runtime, log: options.Log, progress: options.Progress}, nil
}

// prepare builds any missing image, so that no caller waits for one.
func (r *dockerRuntime) prepare(ctx context.Context, profiles map[string]*session.Profile) error {
	for _, name := range slices.Sorted(maps.Keys(profiles)) {
		_, err := profiles[name].Image(ctx)
		if errors.Is(err, container.ErrUnavailable) {
			r.log.Warn(`the Docker engine is not answering; calls get 503 until it does. "kernelboxd doctor" says how to mend it`, "err", err)
			return nil
		}
		if err != nil {
			return fmt.Errorf("the image of the profile %q: %w", name, err)
		}
	}
	return nil
}

func (r *dockerRuntime) imageOf(cfg *config.Config, profile config.Profile) (func(context.Context) (string, error), error) {
	if profile.Image != "" {
		return func(ctx context.Context) (string, error) { return r.lookUp(ctx, profile.Image) }, nil
	}
	recipe, err := cfg.Recipe(profile)
	if err != nil {
		return nil, err
	}
	tag, err := recipe.Tag()
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context) (string, error) {
		if _, err := r.lookUp(ctx, tag); err == nil || errors.Is(err, container.ErrUnavailable) {
			return tag, err
		}
		built, err, _ := r.builds.Do(tag, func() (any, error) {
			return images.Ensure(ctx, recipe, images.BuildOptions{Network: cfg.BuildNetwork, Progress: r.progress})
		})
		image, _ := built.(string)
		return image, err
	}, nil
}

func (r *dockerRuntime) lookUp(ctx context.Context, image string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, imageLookupTimeout)
	defer cancel()
	return r.ImageID(ctx, image)
}

func (r *dockerRuntime) capacity(ctx context.Context) int {
	ctx, cancel := context.WithTimeout(ctx, engineInfoTimeout)
	defer cancel()
	engine, err := r.Engine(ctx)
	if err != nil {
		r.log.Warn("the engine's memory is unknown; set --max-sessions to choose another limit", "max_sessions", blindMaxSessions)
		return blindMaxSessions
	}
	return max(1, int(engine.Memory/typicalSandboxMemory))
}

func (*dockerRuntime) maxBoots() int { return 0 }

func (*dockerRuntime) dialPatience() time.Duration { return 0 }
