package doctor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kernelboxd/kernelboxd/container"
	"github.com/kernelboxd/kernelboxd/container/kubernetes"
	"github.com/kernelboxd/kernelboxd/internal/config"
)

const (
	podTimeout = 3 * time.Minute // covers the image's pull
	namesShown = 5
)

func (c *checkup) onKubernetes(ctx context.Context) {
	var cluster kubernetes.ClusterInfo
	runtime, err := kubernetes.New(c.Config.KubernetesOptions())
	if err == nil {
		defer runtime.Close()
		cluster, err = within(ctx, checkTimeout, runtime.Cluster)
	}
	if err == nil && len(cluster.Denied) > 0 {
		err = fmt.Errorf("in the namespace %s, the daemon may not %s", cluster.Namespace, strings.Join(cluster.Denied, ", "))
	}
	if err != nil {
		c.Report(Finding{
			Fail, "cluster", err.Error(),
			"Check --kubeconfig, --kube-namespace and the role in docs/kubernetes.md. The limits, pods, network policy and strays were not checked.",
		})
		c.checkCheckpoints(ctx)
		c.checkStore(ctx)
		return
	}
	c.Report(Finding{Verdict: OK, Subject: "cluster", Detail: fmt.Sprintf("Kubernetes %s at %s, namespace %s", cluster.Version, cluster.Server, cluster.Namespace)})
	nodes, err := within(ctx, checkTimeout, runtime.Nodes)
	c.Report(pidFinding(nodes, err, c.Config))
	if c.tryProfiles(ctx, runtime) {
		late, err := within(ctx, podTimeout, func(ctx context.Context) (time.Duration, error) {
			return runtime.ProbePolicy(ctx, specOf(c.Config.Profiles[config.DefaultProfile]))
		})
		c.Report(policyFinding(late, err, c.Config.Kubernetes.NetworkPolicy))
	} else {
		c.Report(Finding{Warn, "network", "not checked, as the default profile's pod does not run", "Mend that, and run doctor again."})
	}
	c.checkCheckpoints(ctx)
	c.checkStrays(ctx, runtime)
}

func specOf(p config.Profile) container.Spec {
	return container.Spec{Image: p.Image, Limits: p.Limits, Isolation: p.Isolation}
}

// tryProfiles reports whether the default profile's pod runs.
func (c *checkup) tryProfiles(ctx context.Context, runtime *kubernetes.Runtime) (defaultRuns bool) {
	for _, name := range slices.Sorted(maps.Keys(c.Config.Profiles)) {
		profile := c.Config.Profiles[name]
		if profile.Image == "" {
			c.Report(Finding{Fail, "pod", "profile " + name + ": it names no image", `Make one with "kernelboxd image build --tag NAME", push it, and set image.`})
			continue
		}
		ctx, cancel := context.WithTimeout(ctx, podTimeout)
		err := runtime.Try(ctx, specOf(profile))
		cancel()
		if err != nil {
			c.Report(Finding{Fail, "pod", fmt.Sprintf("profile %s: %v", name, err), "Mend that. Run doctor where the daemon runs, as it must reach pods' addresses."})
			continue
		}
		c.Report(Finding{Verdict: OK, Subject: "pod", Detail: fmt.Sprintf("profile %s: %s runs and answers", name, profile.Image)})
		defaultRuns = defaultRuns || name == config.DefaultProfile
	}
	return defaultRuns
}

func pidFinding(nodes []kubernetes.NodeInfo, err error, cfg *config.Config) Finding {
	const subject = "pid limit"
	var wanted int64
	for _, profile := range cfg.Profiles {
		wanted = max(wanted, profile.Limits.PIDs)
	}
	var unlimited, tight []string
	var highest int64
	for _, node := range nodes {
		switch {
		case node.Err != nil:
			err = fmt.Errorf("node %s: %w", node.Name, node.Err)
		case node.PIDs <= 0:
			unlimited = append(unlimited, node.Name)
		case node.PIDs <= wanted: // The pod's pause process counts too.
			tight = append(tight, node.Name)
		}
		highest = max(highest, node.PIDs)
	}
	remedy := fmt.Sprintf("Set podPidsLimit in the kubelet's configuration, to more than %d.", wanted)
	switch {
	case len(unlimited) > 0:
		return Finding{Fail, subject, "not enforced: a fork bomb can stop " + some(unlimited), remedy}
	case err != nil:
		return Finding{
			Warn, subject, "not checked: " + err.Error(),
			`Run doctor with an administrator's kubeconfig, or look for a positive podPidsLimit in "kubectl get --raw /api/v1/nodes/NODE/proxy/configz".`,
		}
	case len(nodes) == 0:
		return Finding{Warn, subject, "not checked, as no node takes sandboxes now", "Check --kube-node-selector and --kube-toleration."}
	case len(tight) > 0:
		return Finding{Warn, subject, "too low for the guest to free processes in time, on " + some(tight), remedy + " Or lower pids."}
	}
	return Finding{Verdict: OK, Subject: subject, Detail: fmt.Sprintf("enforced by every kubelet, at no more than %d a pod", highest)}
}

func some(names []string) string {
	if len(names) <= namesShown {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:namesShown], ", "), len(names)-namesShown)
}

func policyFinding(late time.Duration, err error, accepted string) Finding {
	const subject = "network"
	const remedy = "Apply the policies in docs/kubernetes.md, with a network plugin that enforces them."
	switch {
	case err == nil && late > 0:
		return Finding{
			Warn, subject, fmt.Sprintf("the policy applies late: a new sandbox reached the network for %v", late.Round(time.Millisecond)),
			"Use a network plugin, or a mode of it, that applies policies before a pod starts.",
		}
	case err == nil:
		return Finding{Verdict: OK, Subject: subject, Detail: "the policy is enforced"}
	case accepted == config.NetworkPolicyUnenforced:
		return Finding{Warn, subject, err.Error() + "; --kube-network-policy accepts that", remedy}
	case errors.Is(err, kubernetes.ErrPolicyUnenforced), errors.Is(err, kubernetes.ErrPolicyUnproven):
		return Finding{Fail, subject, err.Error(), remedy + " Until then, serve refuses to start."}
	}
	return Finding{Fail, subject, "not checked: " + err.Error(), "Mend that; the check needs room for two pods. Until then, serve makes no sandbox."}
}
