package kubernetes

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"

	"golang.org/x/sync/errgroup"
	authorization "k8s.io/api/authorization/v1"
	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/klog/v2"

	"github.com/kernelboxd/kernelboxd/container"
)

const nodesAtOnce = 16

// rights are all that the runtime needs, in its namespace.
var rights = []struct{ verb, resource string }{
	{"create", "pods"}, {"get", "pods"}, {"list", "pods"}, {"watch", "pods"}, {"delete", "pods"}, {"list", "events"},
}

// ClusterInfo describes a cluster as the runtime finds it.
type ClusterInfo struct {
	Server, Version, Namespace string
	Denied                     []string // rights that the runtime needs and lacks, such as "create pods"
}

// Cluster asks the API server about itself, and what it lets the runtime do.
func (r *Runtime) Cluster(ctx context.Context) (ClusterInfo, error) {
	var server version.Info
	if err := r.api.read(ctx, &server, "version"); err != nil {
		return ClusterInfo{}, wrap("ask for the cluster's version", err)
	}
	info := ClusterInfo{Server: r.api.host, Version: server.GitVersion, Namespace: r.api.namespace}
	for _, right := range rights {
		review := &authorization.SelfSubjectAccessReview{Spec: authorization.SelfSubjectAccessReviewSpec{
			ResourceAttributes: &authorization.ResourceAttributes{Namespace: info.Namespace, Verb: right.verb, Resource: right.resource},
		}}
		body, err := json.Marshal(review)
		if err == nil {
			err = r.api.client.Post().AbsPath("apis/authorization.k8s.io/v1/selfsubjectaccessreviews").
				SetHeader("Content-Type", "application/json").Body(body).Do(ctx).Into(review)
		}
		if err != nil {
			return info, wrap("ask what the daemon may do", err)
		}
		if !review.Status.Allowed {
			info.Denied = append(info.Denied, right.verb+" "+right.resource)
		}
	}
	return info, nil
}

// NodeInfo describes a node that may be given sandboxes.
type NodeInfo struct {
	Name string
	PIDs int64 // the kubelet's limit for each pod; there is none unless it is positive
	Err  error // why that is unknown
}

// Nodes needs rights that nothing else does: to list nodes, and to get nodes/proxy.
func (r *Runtime) Nodes(ctx context.Context) ([]NodeInfo, error) {
	var list core.NodeList
	err := r.api.client.Verb(http.MethodGet).Resource("nodes").Param("labelSelector", labels.Set(r.opts.NodeSelector).String()).Do(ctx).Into(&list)
	if err != nil {
		return nil, wrap("list nodes", err)
	}
	usable := slices.DeleteFunc(list.Items, func(node core.Node) bool { return slices.ContainsFunc(node.Spec.Taints, r.repelledBy) })
	nodes := make([]NodeInfo, len(usable))
	var group errgroup.Group
	group.SetLimit(nodesAtOnce)
	for i, node := range usable {
		group.Go(func() error {
			var settings struct{ KubeletConfig struct{ PodPidsLimit int64 } }
			err := r.api.read(ctx, &settings, "api/v1/nodes", node.Name, "proxy/configz")
			nodes[i] = NodeInfo{Name: node.Name, PIDs: settings.KubeletConfig.PodPidsLimit, Err: wrap("read the kubelet's settings", err)}
			return nil
		})
	}
	return nodes, group.Wait()
}

func (r *Runtime) repelledBy(taint core.Taint) bool {
	return taint.Effect != core.TaintEffectPreferNoSchedule &&
		!slices.ContainsFunc(r.tolerations, func(t core.Toleration) bool { return t.ToleratesTaint(klog.Logger{}, &taint, false) })
}

// read is for JSON that is no Kubernetes object.
func (a *api) read(ctx context.Context, into any, path ...string) error {
	result := a.client.Get().AbsPath(path...).Do(ctx)
	body, err := result.Raw()
	if err != nil {
		return result.Error()
	}
	return json.Unmarshal(body, into)
}

// Try starts a sandbox like spec that no daemon sees, attaches to it and removes it.
func (r *Runtime) Try(ctx context.Context, spec container.Spec) error {
	trial, err := r.startProbe(ctx, spec, roleSandbox, "")
	if err == nil {
		trial.remove(ctx)
	}
	return err
}
