package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kernelboxd/kernelboxd/container"
	"github.com/kernelboxd/kernelboxd/internal/guest/tlsdoor"
)

const (
	createGrace = 10 * time.Second
	undoTimeout = 20 * time.Second
	// schedulingPatience lets an autoscaler see the pod. They look every ten seconds.
	schedulingPatience = 15 * time.Second
	// setUpPatience is how long the kubelet may fail at a pod's network, volumes or runtime class.
	setUpPatience = 15 * time.Second
	// reachPatience is how long a running guest may be out of reach.
	reachPatience = 30 * time.Second
	// backOffPatience is the longest wait for the kubelet that is better than an error.
	backOffPatience = 25 * time.Second
)

// Create makes the sandbox and waits until its guest answers. If that fails, it
// says why and removes what it made.
func (r *Runtime) Create(ctx context.Context, spec container.Spec) error {
	if err := checkSpec(spec); err != nil {
		return err
	}
	pod, err := r.launch(ctx, r.pod(spec), spec.Secret)
	if hold := time.Duration(r.hold.Load()); err == nil && hold > 0 && !pause(ctx, hold) {
		return errors.Join(fmt.Errorf("wait for the network policy: %w", ctx.Err()), r.undo(ctx, pod.Name))
	}
	return err
}

// launch returns the pod as it runs.
func (r *Runtime) launch(ctx context.Context, pod *core.Pod, secret string) (running *core.Pod, err error) {
	// The API server finishes a create that its caller has hung up on, and that
	// could be after the undo. So wait a little longer for the answer.
	lingering, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(createGrace, cancel) })()
	switch err = r.api.create(lingering, pod); {
	case err == nil:
		running, err = r.awaitStart(ctx, pod.Name, secret)
	case apierrors.IsAlreadyExists(err), apierrors.IsForbidden(err):
		return nil, err
	}
	if err != nil {
		return nil, errors.Join(err, r.undo(ctx, pod.Name))
	}
	return running, nil
}

// undo keeps quiet about an outage, which is then also why it was called.
func (r *Runtime) undo(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoTimeout)
	defer cancel()
	if err := r.api.delete(ctx, name); !errors.Is(err, container.ErrUnavailable) {
		return err
	}
	return nil
}

func (r *Runtime) awaitStart(ctx context.Context, name, secret string) (*core.Pod, error) {
	node, since := "", time.Now()
	claim := claimant{secret: secret}
	pod, err := r.api.await(ctx, name, func(pod *core.Pod) (bool, error) {
		if pod.Spec.NodeName != node {
			node, since = pod.Spec.NodeName, time.Now()
		}
		if err := cmp.Or(whyGone(pod), whyStuck(pod), whyCrashed(pod), r.whyUnplaced(ctx, pod, time.Since(since))); err != nil {
			return false, err
		}
		return claim.try(ctx, pod)
	})
	if isGone(err) { // To a caller, that would mean a sandbox that once ran.
		return nil, fmt.Errorf("the pod did not start: %v", err) //nolint:errorlint // see above
	}
	return pod, blameWait(ctx, pod, err)
}

// whyUnplaced names what keeps the pod from getting as far as its containers.
// It has waited that long for a node, or on one.
func (r *Runtime) whyUnplaced(ctx context.Context, pod *core.Pod, waited time.Duration) error {
	switch scheduled := condition(pod, core.PodScheduled); {
	case scheduled.Reason == core.PodReasonUnschedulable && waited > schedulingPatience:
		if pod.Status.NominatedNodeName == "" && !slices.ContainsFunc(r.api.events(ctx, pod), promisesNode) {
			return fmt.Errorf("the pod cannot be scheduled: %s", explain("", scheduled.Message))
		}
	case pod.Spec.NodeName != "" && pod.Status.PodIP == "" && waited > setUpPatience:
		return whyNotSetUp(r.api.events(ctx, pod))
	}
	return nil
}

// whyNotSetUp goes by the kubelet's latest word. A pod shows no address during a long pull either.
func whyNotSetUp(latestFirst []core.Event) error {
	i := slices.IndexFunc(latestFirst, func(e core.Event) bool { return e.Source.Component == "kubelet" })
	if i < 0 {
		return nil
	}
	if latest := latestFirst[i]; latest.Count > 1 && slices.Contains([]string{"FailedCreatePodSandBox", "FailedMount", "NetworkNotReady"}, latest.Reason) {
		return fmt.Errorf("the node cannot set the pod up: %s", explain(latest.Reason, latest.Message))
	}
	return nil
}

// promisesNode knows the words of Cluster Autoscaler and of Karpenter.
func promisesNode(event core.Event) bool {
	return event.Reason == "TriggeredScaleUp" || event.Reason == "Nominated"
}

// blameWait keeps a pod that took too long from reading as an outage of the API server.
func blameWait(ctx context.Context, pod *core.Pod, err error) error {
	if err != nil && ctx.Err() != nil && pod != nil {
		return fmt.Errorf("wait for the pod (%s): %w", describe(pod), ctx.Err())
	}
	return err
}

// Revive kills whatever runs in the sandbox and starts it again with its files.
// It returns [container.ErrGone] if the pod is, and never removes one.
//
// The kubelet restarts a container that keeps dying later each time. If that is
// not soon, Revive fails and says when.
func (r *Runtime) Revive(ctx context.Context, spec container.Spec) error {
	if err := checkSpec(spec); err != nil {
		return err
	}
	var claim *claimant
	pod, err := r.api.await(ctx, r.podName(spec.ID), func(pod *core.Pod) (bool, error) {
		if claim == nil {
			claim = &claimant{secret: spec.Secret, doomed: guestStatus(pod).ContainerID}
		}
		if err := cmp.Or(whyGone(pod), whyStuck(pod), whyBackedOff(pod)); err != nil {
			return false, err
		}
		return claim.try(ctx, pod)
	})
	return blameWait(ctx, pod, err)
}

func whyBackedOff(pod *core.Pod) error {
	last := guestStatus(pod).LastTerminationState.Terminated
	if last == nil {
		return nil
	}
	if left := time.Until(last.FinishedAt.Add(backOff(pod))); backOff(pod) > 0 && left > backOffPatience {
		return fmt.Errorf("its container keeps dying (%s), so Kubernetes holds it in CrashLoopBackOff for %v more; its files are kept",
			last.Reason, left.Round(time.Second))
	}
	return nil
}

// claimant asks a pod's guests in turn, until one is unused.
type claimant struct {
	secret      string
	doomed      string    // the one container that may be told to exit; a later one may be another daemon's by now
	exited      string    // the container that was told to, which the pod's status may still show as running
	silentSince time.Time // zero unless the last try failed
}

func (c *claimant) try(ctx context.Context, pod *core.Pod) (claimed bool, _ error) {
	status := guestStatus(pod)
	if status.State.Running == nil || status.ContainerID == c.exited {
		c.silentSince = time.Time{}
		return false, nil
	}
	began, purpose := time.Now(), tlsdoor.Claim
	if status.ContainerID == c.doomed {
		purpose = tlsdoor.Restart
	}
	conn, answer, err := knock(ctx, pod, c.secret, purpose)
	if err == nil {
		_ = conn.Close()
		switch answer {
		case tlsdoor.Taken:
			return false, errors.New("another daemon has restarted the sandbox, and is using it")
		case tlsdoor.Exiting:
			c.exited = status.ContainerID
		}
		return answer == tlsdoor.Granted, nil
	}
	if c.silentSince = cmp.Or(c.silentSince, began); time.Since(c.silentSince) > reachPatience {
		return false, cmp.Or(whyNodeLost(pod), fmt.Errorf("the pod runs, but the daemon cannot reach it; does the network policy admit the daemon? %w", err))
	}
	return false, whyNodeLost(pod)
}

// Remove removes the sandbox and its files. It returns nil if they are already gone.
func (r *Runtime) Remove(ctx context.Context, id string) error {
	if err := checkID(id); err != nil {
		return err
	}
	return r.api.delete(ctx, r.podName(id))
}
