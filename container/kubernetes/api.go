package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	authorization "k8s.io/api/authorization/v1"
	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/kernelboxd/kernelboxd/container"
)

const (
	// A sandbox takes about six calls in its life. The default would allow five a second.
	callsPerSecond = 200
	callBurst      = 400
	callTimeout    = 30 * time.Second
	callRetries    = 2 // a second apart; ten would outlast a dial
	// watchSpan is how long a pod is watched before it is read and judged again.
	watchSpan = time.Second
)

// silenceKlog keeps client-go from writing to stderr in a format of its own. What matters comes back as errors.
var silenceKlog = sync.OnceFunc(func() { klog.SetLogger(klog.Logger{}) })

// api is the few calls that the runtime makes. client-go's typed clients would link in every API group.
type api struct {
	client    *rest.RESTClient
	http      *http.Client
	host      string
	namespace string
}

func connect(kubeconfig, namespace string) (*api, error) {
	silenceKlog()
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.MigrationRules = kubeconfig, nil
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{})
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("find the cluster: there is no kubeconfig, and this is not a pod with a service account")
	}
	if err == nil && namespace == "" {
		namespace, _, err = loader.Namespace()
	}
	if err != nil {
		return nil, fmt.Errorf("find the cluster: %w", err)
	}
	scheme := runtime.NewScheme()
	if err := errors.Join(core.AddToScheme(scheme), authorization.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	config.APIPath, config.GroupVersion = "/api", &core.SchemeGroupVersion
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	config.QPS, config.Burst, config.UserAgent = callsPerSecond, callBurst, "kernelboxd"
	config.WarningHandler = rest.NoWarnings{}
	a := &api{host: config.Host, namespace: namespace}
	if a.http, err = rest.HTTPClientFor(config); err == nil {
		a.client, err = rest.RESTClientForConfigAndClient(config, a.http)
	}
	if err != nil {
		return nil, fmt.Errorf("set up the client for %s: %w", config.Host, err)
	}
	return a, nil
}

func (a *api) close() { a.http.CloseIdleConnections() }

func (a *api) request(verb, resource string) *rest.Request {
	return a.client.Verb(verb).Namespace(a.namespace).Resource(resource).Timeout(callTimeout).MaxRetries(callRetries)
}

// wrap says which operation failed, and marks a failure to get any answer as
// [container.ErrUnavailable]. A passed deadline counts, and the caller's
// cancellation does not. It returns nil for nil.
func wrap(op string, err error) error {
	if err == nil {
		return nil
	}
	refusal, answered := errors.AsType[*apierrors.StatusError](err)
	if errors.Is(err, context.Canceled) || answered && !isOverload(refusal.ErrStatus.Code) && !apierrors.IsUnexpectedServerError(err) {
		return fmt.Errorf("%s: %w", op, err)
	}
	return fmt.Errorf("%s: %w: %w", op, container.ErrUnavailable, err)
}

func isOverload(status int32) bool {
	return status >= http.StatusInternalServerError || status == http.StatusTooManyRequests
}

func isGone(err error) bool { return errors.Is(err, container.ErrGone) }

// isMissing takes only the API server's word, not a 404 from a proxy before it.
func isMissing(err error) bool {
	return apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err)
}

func (a *api) pod(ctx context.Context, name string) (*core.Pod, error) {
	pod := &core.Pod{}
	err := a.request(http.MethodGet, "pods").Name(name).Do(ctx).Into(pod)
	switch {
	case err == nil:
		return pod, nil
	case isMissing(err):
		return nil, fmt.Errorf("%w: there is no pod %s", container.ErrGone, name)
	case isOverdue(ctx): // The client's rate limiter may know before the context, and says so only in words.
		<-ctx.Done()
		return nil, unknowable("read the pod", ctx.Err())
	default: // A refusal says as little about the sandbox as silence does.
		return nil, unknowable("read the pod", err)
	}
}

func isOverdue(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ok && !time.Now().Before(deadline)
}

func unknowable(op string, err error) error {
	if errors.Is(err, context.Canceled) {
		return fmt.Errorf("%s: %w", op, err)
	}
	return fmt.Errorf("%s: %w: %w", op, container.ErrUnavailable, err)
}

func (a *api) pods(ctx context.Context, selector string) ([]core.Pod, error) {
	var list core.PodList
	err := a.request(http.MethodGet, "pods").Param("labelSelector", selector).Do(ctx).Into(&list)
	return list.Items, wrap("list pods", err)
}

func (a *api) create(ctx context.Context, pod *core.Pod) error {
	return wrap("create the pod", a.request(http.MethodPost, "pods").Body(pod).Do(ctx).Error())
}

// delete does not wait for the node, which may be dead. The name is never used again.
func (a *api) delete(ctx context.Context, name string) error {
	err := a.request(http.MethodDelete, "pods").Name(name).Body(&meta.DeleteOptions{GracePeriodSeconds: new(int64(0))}).Do(ctx).Error()
	if isMissing(err) {
		return nil
	}
	return wrap("delete the pod", err)
}

// await shows the pod to judge whenever it changes, and every second, until
// judge is done or fails. It returns the pod as last seen, if ever.
func (a *api) await(ctx context.Context, name string, judge func(*core.Pod) (done bool, err error)) (last *core.Pod, _ error) {
	for {
		pod, err := a.pod(ctx, name)
		if err != nil {
			return last, err
		}
		for last = range a.versions(ctx, pod) {
			if done, err := judge(last); done || err != nil {
				return last, err
			}
		}
	}
}

// versions yields the pod, and then its changes for one watchSpan. If the watch
// fails it yields no more, which makes await a slow poll.
func (a *api) versions(ctx context.Context, pod *core.Pod) func(yield func(*core.Pod) bool) {
	return func(yield func(*core.Pod) bool) {
		if !yield(pod) {
			return
		}
		ctx, cancel := context.WithTimeout(ctx, watchSpan)
		defer cancel()
		changes, err := a.request(http.MethodGet, "pods").Param("watch", "true").Param("fieldSelector", "metadata.name="+pod.Name).
			Param("resourceVersion", pod.ResourceVersion).Watch(ctx)
		if err == nil {
			defer changes.Stop()
			for event := range changes.ResultChan() {
				if changed, ok := event.Object.(*core.Pod); ok && (event.Type == watch.Deleted || !yield(changed)) {
					return
				}
			}
		}
		<-ctx.Done()
	}
}

// events returns what has been said about the pod, the latest first, or nothing
// if that cannot be read. Some causes are told only there.
func (a *api) events(ctx context.Context, pod *core.Pod) []core.Event {
	var events core.EventList
	_ = a.request(http.MethodGet, "events").Param("fieldSelector", "involvedObject.uid="+string(pod.UID)).Do(ctx).Into(&events)
	slices.SortFunc(events.Items, func(a, b core.Event) int { return b.LastTimestamp.Compare(a.LastTimestamp.Time) })
	return events.Items
}
