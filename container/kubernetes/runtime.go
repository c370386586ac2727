// Package kubernetes runs each sandbox as a pod.
//
// The stream to a sandbox is a TLS connection to its pod, so the daemon must be
// able to reach pods' addresses. Errors wrap [container.ErrUnavailable],
// [container.ErrGone] or [container.ErrStopped] where one of them applies.
package kubernetes

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kernelboxd/kernelboxd/container"
)

// An id is also a label's value.
var validID = regexp.MustCompile(`^[0-9a-f]{1,63}$`)

// Options configure a [Runtime].
type Options struct {
	// Deployment names and labels all that the runtime makes. It sees and
	// touches nothing of another deployment's.
	Deployment string
	// Kubeconfig is a file. If it is empty, the runtime looks where kubectl
	// does, and then uses the service account of its own pod.
	Kubeconfig string
	// Namespace is by default that of the kubeconfig, or of the runtime's own pod.
	Namespace string

	NodeSelector     map[string]string
	Tolerations      []string // each KEY[=VALUE][:EFFECT]
	ImagePullSecrets []string
	// The requests are lowered to a sandbox's limits.
	MemoryRequest int64
	CPURequest    float64
}

// Runtime makes sandboxes in one namespace. It is safe for concurrent use.
type Runtime struct {
	api         *api
	opts        Options
	tolerations []core.Toleration
	hold        atomic.Int64 // how long a new pod waits for a network policy that applies late
}

// New returns a runtime for a cluster, which need not be up yet.
func New(opts Options) (*Runtime, error) {
	if len(validation.IsDNS1123Label(opts.Deployment)) > 0 {
		return nil, fmt.Errorf("deployment %q: on Kubernetes, want up to 63 lowercase letters, digits and inner hyphens", opts.Deployment)
	}
	opts.NodeSelector, opts.ImagePullSecrets = maps.Clone(opts.NodeSelector), slices.Clone(opts.ImagePullSecrets)
	r := &Runtime{opts: opts}
	for _, text := range opts.Tolerations {
		toleration, err := parseToleration(text)
		if err != nil {
			return nil, err
		}
		r.tolerations = append(r.tolerations, toleration)
	}
	var err error
	if r.api, err = connect(opts.Kubeconfig, opts.Namespace); err != nil {
		return nil, err
	}
	return r, nil
}

func parseToleration(text string) (core.Toleration, error) {
	pair, effect, _ := strings.Cut(text, ":")
	key, value, valued := strings.Cut(pair, "=")
	toleration := core.Toleration{Key: key, Operator: core.TolerationOpExists, Value: value, Effect: core.TaintEffect(effect)}
	if valued {
		toleration.Operator = core.TolerationOpEqual
	}
	effects := []core.TaintEffect{"", core.TaintEffectNoSchedule, core.TaintEffectPreferNoSchedule, core.TaintEffectNoExecute}
	if len(validation.IsQualifiedName(key)) > 0 || len(validation.IsValidLabelValue(value)) > 0 || !slices.Contains(effects, toleration.Effect) {
		return toleration, fmt.Errorf("toleration %q: want KEY[=VALUE][:EFFECT], where EFFECT is NoSchedule, PreferNoSchedule or NoExecute", text)
	}
	return toleration, nil
}

// Close drops idle connections to the API server. Sandboxes and their streams go on.
func (r *Runtime) Close() error {
	r.api.close()
	return nil
}

// Ping returns nil if the API server answers, and lets the runtime see its pods.
func (r *Runtime) Ping(ctx context.Context) error {
	_, err := r.api.pod(ctx, r.podName("0"))
	if isGone(err) {
		return nil
	}
	return err
}

// List returns this deployment's sandboxes in order of id, including those whose pod has failed.
func (r *Runtime) List(ctx context.Context) ([]container.Info, error) {
	pods, err := r.api.pods(ctx, r.selector("!"+labelProbe))
	if err != nil {
		return nil, err
	}
	var infos []container.Info
	for _, pod := range pods {
		if id := pod.Labels[labelSandbox]; validID.MatchString(id) && pod.Name == r.podName(id) {
			infos = append(infos, container.Info{
				ID:      id,
				Origin:  container.Origin{Store: pod.Annotations[annotationStore], Replica: pod.Annotations[annotationReplica]},
				Created: pod.CreationTimestamp.Time,
				Running: cmp.Or(whyGone(&pod), whyNodeLost(&pod)) == nil && guestStatus(&pod).State.Running != nil,
			})
		}
	}
	slices.SortFunc(infos, func(a, b container.Info) int { return strings.Compare(a.ID, b.ID) })
	return infos, nil
}

// DiskUsage measures nothing. The kubelet does, and evicts a pod that is far over its limit.
func (*Runtime) DiskUsage(context.Context) (map[string]int64, error) { return map[string]int64{}, nil }

func checkID(id string) error {
	if !validID.MatchString(id) {
		return fmt.Errorf("sandbox id %q: want 1 to 63 digits of lowercase hex", id)
	}
	return nil
}

// pause reports false if ctx ends first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
