package images

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/distribution/reference"
	"github.com/docker/docker/api/types/build"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/network"
	"github.com/docker/docker/client"

	"github.com/kernelboxd/kernelboxd/container"
	"github.com/kernelboxd/kernelboxd/internal/dockerapi"
)

// BuildOptions are the settings of a build that do not change its image.
type BuildOptions struct {
	Network  string    // the network of the build's steps, such as "host"
	Progress io.Writer // gets the build's output a line at a time; may be nil
	ExtraTag string    // a second name for the image
}

// Ensure returns the tag of the recipe's image, and first builds it if the
// Docker engine does not have it. If the engine is down, the error wraps
// [container.ErrUnavailable].
func Ensure(ctx context.Context, recipe Recipe, opts BuildOptions) (tag string, err error) {
	files, err := recipe.context()
	if err != nil {
		return "", err
	}
	if opts.ExtraTag != "" {
		if _, err := reference.ParseNormalizedNamed(opts.ExtraTag); err != nil {
			return "", fmt.Errorf("image tag %q: %w", opts.ExtraTag, err)
		}
	}
	engine, err := dockerapi.NewClient()
	if err != nil {
		return "", err
	}
	defer engine.Close()

	b := builder{engine: engine, recipe: recipe, network: opts.Network, log: newBuildLog(opts.Progress)}
	tag = recipe.tag(files)
	if err := b.ensure(ctx, tag, files); err != nil {
		return "", err
	}
	if opts.ExtraTag != "" {
		if err := engine.ImageTag(ctx, tag, opts.ExtraTag); err != nil {
			return "", dockerapi.Wrap("tag the image", err)
		}
	}
	return tag, nil
}

type builder struct {
	engine  *client.Client
	recipe  Recipe
	network string
	log     *buildLog
}

func (b builder) ensure(ctx context.Context, tag string, files []file) error {
	if found, err := b.has(ctx, tag); found || err != nil {
		return err
	}
	version, err := b.engine.ServerVersion(ctx)
	if err != nil {
		return dockerapi.Wrap("ask the engine's architecture", err)
	}
	if err := checkGuest(b.recipe.Guest, version.Arch); err != nil {
		return err
	}
	base, err := b.chooseBase(ctx)
	if err != nil {
		return err
	}
	b.log.line(fmt.Sprintf("Building %s on %s. The first build takes a few minutes.", tag, base))
	if err := b.ensureBase(ctx, base); err != nil {
		return err
	}
	return b.build(ctx, tag, base, files)
}

func (b builder) chooseBase(ctx context.Context) (string, error) {
	if base := b.recipe.base(); base != defaultBase {
		return base, nil
	}
	for _, base := range []string{defaultBase, localBase} {
		if found, err := b.has(ctx, base); found || err != nil {
			return base, err
		}
	}
	return defaultBase, nil
}

// chooseNetwork keeps the build from having no network at all, as it would on
// an engine that was started without a bridge.
func (b builder) chooseNetwork(ctx context.Context) string {
	if b.network == "" {
		if _, err := b.engine.NetworkInspect(ctx, network.NetworkBridge, network.InspectOptions{}); errdefs.IsNotFound(err) {
			b.log.line("The engine has no bridge network, so the build will use the host's.")
			return network.NetworkHost
		}
	}
	return b.network
}

func (b builder) has(ctx context.Context, name string) (bool, error) {
	_, err := b.engine.ImageInspect(ctx, name)
	if errdefs.IsNotFound(err) {
		return false, nil
	}
	return err == nil, dockerapi.Wrap("look for the image "+name, err)
}

// ensureBase does the pull that the build would, to tell its failure from others.
func (b builder) ensureBase(ctx context.Context, base string) error {
	if found, err := b.has(ctx, base); found || err != nil {
		return err
	}
	events, err := b.engine.ImagePull(ctx, base, image.PullOptions{})
	if err == nil {
		defer events.Close()
		err = b.log.follow(events)
	}
	err = dockerapi.Wrap("pull the base image "+base, err)
	if err == nil || ctx.Err() != nil || errors.Is(err, container.ErrUnavailable) {
		return err
	}
	return fmt.Errorf("%w\nFetch it yourself with `docker pull` or `docker load`, or set KERNELBOX_BASE_IMAGE to a "+
		"Debian- or Ubuntu-like image that the engine has. In a checkout, `make setup` builds one without a registry", err)
}

func (b builder) build(ctx context.Context, tag, base string, files []file) error {
	body, err := archive(files)
	if err != nil {
		return fmt.Errorf("pack the build context: %w", err)
	}
	reply, err := b.engine.ImageBuild(ctx, body, build.ImageBuildOptions{
		Version:     build.BuilderV1,
		Tags:        []string{tag},
		BuildArgs:   b.args(base),
		NetworkMode: b.chooseNetwork(ctx),
		Remove:      true,
		ForceRemove: true,
	})
	if err != nil {
		return dockerapi.Wrap("build "+tag, err)
	}
	defer reply.Body.Close()
	if err := b.log.follow(reply.Body); err != nil {
		return fmt.Errorf("%w\nThe build's last lines:\n%s", dockerapi.Wrap("build "+tag, err), b.log.tail())
	}
	return nil
}

func (b builder) args(base string) map[string]*string {
	args := map[string]*string{"BASE": &base}
	if b.recipe.PipIndexURL != "" {
		args["ftp_proxy"] = &b.recipe.PipIndexURL // setup/pip-install.sh says why
	}
	for _, lower := range []string{"http_proxy", "https_proxy", "no_proxy"} {
		for _, name := range []string{strings.ToUpper(lower), lower} {
			if value := os.Getenv(name); value != "" {
				args[lower] = &value // apt reads only the lower-case names
			}
		}
	}
	return args
}
