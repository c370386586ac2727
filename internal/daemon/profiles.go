package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/url"
	"slices"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/kernelboxd/kernelboxd/container"
	"github.com/kernelboxd/kernelboxd/container/docker"
	"github.com/kernelboxd/kernelboxd/images"
	"github.com/kernelboxd/kernelboxd/internal/config"
	"github.com/kernelboxd/kernelboxd/internal/egress"
	"github.com/kernelboxd/kernelboxd/internal/session"
)

const imageLookupTimeout = 30 * time.Second

func (d *Daemon) profiles(cfg *config.Config) (map[string]*session.Profile, error) {
	profiles := map[string]*session.Profile{}
	for name, profile := range cfg.Profiles {
		policy, err := egress.ParsePolicy(profile.AllowHosts, profile.AllowPrivateHosts)
		if err != nil {
			return nil, fmt.Errorf("the profile %q: %w", name, err)
		}
		image, err := d.images.of(cfg, profile)
		if err != nil {
			return nil, fmt.Errorf("the profile %q: %w", name, err)
		}
		profiles[name] = &session.Profile{
			Name:      name,
			Image:     image,
			Limits:    profile.Limits,
			Isolation: profile.Isolation,
			Egress:    policy,
			Env:       pipEnv(cfg.PipIndexURL),
			Startup:   profile.Startup,
			Pool:      profile.Pool,
		}
	}
	return profiles, nil
}

// pipEnv points pip at the operator's index. With one retry, pip shows why the
// proxy refused a host and gives up at once; with none it shows nothing.
func pipEnv(indexURL string) map[string]string {
	env := map[string]string{"PIP_RETRIES": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
	if index, err := url.Parse(indexURL); err == nil && index.Host != "" {
		env["PIP_INDEX_URL"] = indexURL
		if index.Scheme == "http" {
			env["PIP_TRUSTED_HOST"] = index.Host // or pip would ignore it
		}
	}
	return env
}

func buildImages(ctx context.Context, profiles map[string]*session.Profile) error {
	for _, name := range slices.Sorted(maps.Keys(profiles)) {
		if _, err := profiles[name].Image(ctx); err != nil {
			return fmt.Errorf("the image of the profile %q: %w", name, err)
		}
	}
	return nil
}

// imageSource finds profiles' images, and builds one again if it was pruned.
type imageSource struct {
	runtime  *docker.Runtime
	progress io.Writer
	builds   singleflight.Group // by tag
}

func (s *imageSource) of(cfg *config.Config, profile config.Profile) (func(context.Context) (string, error), error) {
	if profile.Image != "" {
		return func(ctx context.Context) (string, error) { return s.lookUp(ctx, profile.Image) }, nil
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
		if _, err := s.lookUp(ctx, tag); err == nil || errors.Is(err, container.ErrUnavailable) {
			return tag, err
		}
		built, err, _ := s.builds.Do(tag, func() (any, error) {
			return images.Ensure(ctx, recipe, images.BuildOptions{Network: cfg.BuildNetwork, Progress: s.progress})
		})
		image, _ := built.(string)
		return image, err
	}, nil
}

func (s *imageSource) lookUp(ctx context.Context, image string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, imageLookupTimeout)
	defer cancel()
	return s.runtime.ImageID(ctx, image)
}
