package daemon

import (
	"context"
	"io"
	"time"

	"github.com/kernelboxd/kernelboxd/internal/config"
	"github.com/kernelboxd/kernelboxd/internal/session"
)

// sandboxRuntime is a runtime, with what the daemon asks of it beyond sandboxes.
type sandboxRuntime interface {
	session.Runtime
	io.Closer
	// imageOf returns the profile's [session.Profile.Image].
	imageOf(cfg *config.Config, profile config.Profile) (func(context.Context) (string, error), error)
	// prepare does what must precede the first sandbox. An outage does not fail it.
	prepare(ctx context.Context, profiles map[string]*session.Profile) error
	// capacity is the default of max-sessions.
	capacity(ctx context.Context) int
	// maxBoots returns [session.Config.MaxBoots].
	maxBoots() int
	// dialPatience returns [session.Config.DialPatience].
	dialPatience() time.Duration
}

func newRuntime(options *Options) (sandboxRuntime, error) {
	if options.Config.Runtime == config.RuntimeKubernetes {
		return newKubernetesRuntime(options)
	}
	return newDockerRuntime(options)
}
