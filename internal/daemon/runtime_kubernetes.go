package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/kernelboxd/kernelboxd/container"
	"github.com/kernelboxd/kernelboxd/container/kubernetes"
	"github.com/kernelboxd/kernelboxd/internal/config"
	"github.com/kernelboxd/kernelboxd/internal/session"
)

const (
	// kubernetesMaxSessions is about a node's worth of pods. The scheduler and quotas know the real limit.
	kubernetesMaxSessions = 100
	// kubernetesMaxBoots does not depend on the daemon's cores, since pods start on other nodes.
	kubernetesMaxBoots = 32
	probeTimeout       = 3 * time.Minute // covers the image's pull
)

// kubernetesRuntime makes no sandbox until it has seen the network policy at work.
type kubernetesRuntime struct {
	*kubernetes.Runtime
	log     *slog.Logger
	trusted atomic.Bool // the probe has passed, or the operator has waived it
	probes  singleflight.Group
}

func newKubernetesRuntime(options *Options) (sandboxRuntime, error) {
	runtime, err := kubernetes.New(options.Config.KubernetesOptions())
	if err != nil {
		return nil, err
	}
	r := &kubernetesRuntime{Runtime: runtime, log: options.Log}
	r.trusted.Store(options.Config.Kubernetes.NetworkPolicy == config.NetworkPolicyUnenforced)
	return r, nil
}

func (*kubernetesRuntime) imageOf(_ *config.Config, profile config.Profile) (func(context.Context) (string, error), error) {
	if profile.Image == "" {
		return nil, errors.New(`it names no image, and on Kubernetes the daemon builds none; make one with "kernelboxd image build --tag NAME", push it, and set --image`)
	}
	return func(context.Context) (string, error) { return profile.Image, nil }, nil
}

func (*kubernetesRuntime) capacity(context.Context) int { return kubernetesMaxSessions }

func (*kubernetesRuntime) maxBoots() int { return kubernetesMaxBoots }

func (*kubernetesRuntime) dialPatience() time.Duration { return kubernetes.StatusLag }

// prepare lets the daemon start if the probe cannot run. The cluster may be full
// of sessions, which only a running daemon would serve or expire.
func (r *kubernetesRuntime) prepare(ctx context.Context, profiles map[string]*session.Profile) error {
	if r.trusted.Load() {
		r.log.Warn("the network policy is not checked, so sandboxes may reach whatever a pod can", "kube_network_policy", config.NetworkPolicyUnenforced)
		return nil
	}
	profile := profiles[config.DefaultProfile]
	image, err := profile.Image(ctx)
	if err != nil {
		return err
	}
	err = r.probe(ctx, container.Spec{Image: image, Limits: profile.Limits, Isolation: profile.Isolation})
	if err == nil || ctx.Err() != nil || errors.Is(err, kubernetes.ErrPolicyUnenforced) || errors.Is(err, kubernetes.ErrPolicyUnproven) {
		return err
	}
	r.log.Warn(`no sandbox will be made until the network policy has been checked. "kernelboxd doctor" says how to mend this`, "err", err)
	return nil
}

func (r *kubernetesRuntime) probe(ctx context.Context, spec container.Spec) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	late, err := r.ProbePolicy(ctx, spec)
	switch {
	case errors.Is(err, kubernetes.ErrPolicyUnenforced), errors.Is(err, kubernetes.ErrPolicyUnproven):
		return fmt.Errorf("%w. Apply the policies in docs/kubernetes.md with a network plugin that enforces them, or accept the risk with --kube-network-policy %s",
			err, config.NetworkPolicyUnenforced)
	case err != nil:
		return fmt.Errorf("check the network policy: %w", err)
	case late > 0:
		r.log.Warn("the network policy applies late, so each new sandbox is held back for some seconds", "after", late.Round(time.Millisecond))
	default:
		r.log.Info("the network policy is enforced")
	}
	r.trusted.Store(true)
	return nil
}

func (r *kubernetesRuntime) Create(ctx context.Context, spec container.Spec) error {
	if !r.trusted.Load() {
		if _, err, _ := r.probes.Do("", func() (any, error) { return nil, r.probe(ctx, spec) }); err != nil {
			return err
		}
	}
	return r.Runtime.Create(ctx, spec)
}

// List is called at every round of the reaper, which knows nothing of probes.
func (r *kubernetesRuntime) List(ctx context.Context) ([]container.Info, error) {
	r.RemoveOldProbes(ctx)
	return r.Runtime.List(ctx)
}
