package kubernetes

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	core "k8s.io/api/core/v1"

	"github.com/kernelboxd/kernelboxd/container"
)

const (
	// hopelessBackOff follows the sixth death in a row.
	hopelessBackOff = 160 * time.Second
	exitKilled      = 137
)

func guestStatus(pod *core.Pod) core.ContainerStatus {
	// An admission webhook may have added containers of its own.
	if i := slices.IndexFunc(pod.Status.ContainerStatuses, func(s core.ContainerStatus) bool { return s.Name == "guest" }); i >= 0 {
		return pod.Status.ContainerStatuses[i]
	}
	return core.ContainerStatus{}
}

func condition(pod *core.Pod, kind core.PodConditionType) core.PodCondition {
	if i := slices.IndexFunc(pod.Status.Conditions, func(c core.PodCondition) bool { return c.Type == kind }); i >= 0 {
		return pod.Status.Conditions[i]
	}
	return core.PodCondition{}
}

// explain joins a reason and a message, of which either may be empty.
func explain(reason, message string) string {
	return fmt.Sprintf("%.500s", strings.Trim(reason+": "+strings.TrimSpace(message), ": "))
}

// whyGone returns [container.ErrGone] if the pod will never run again.
func whyGone(pod *core.Pod) error {
	last := guestStatus(pod).LastTerminationState.Terminated
	switch {
	case pod.Status.Phase == core.PodFailed, pod.Status.Phase == core.PodSucceeded:
		return fmt.Errorf("%w: its pod has ended: %s", container.ErrGone, cmp.Or(explain(pod.Status.Reason, pod.Status.Message), string(pod.Status.Phase)))
	case pod.DeletionTimestamp != nil:
		return fmt.Errorf("%w: its pod is being deleted", container.ErrGone)
	case backOff(pod) >= hopelessBackOff && last != nil && (last.Reason == "StartError" || last.FinishedAt.Sub(last.StartedAt.Time) <= time.Second):
		return fmt.Errorf("%w: its container dies as it starts (%s)", container.ErrGone, last.Reason)
	}
	return nil
}

// whyNodeLost returns [container.ErrGone] if the control plane has given up on
// the pod's node. It then marks the pod unready, and leaves all else as the
// kubelet last reported it, which the kubelet itself never does.
func whyNodeLost(pod *core.Pod) error {
	if condition(pod, core.PodReady).Status == core.ConditionFalse && condition(pod, core.ContainersReady).Status == core.ConditionTrue &&
		len(pod.Spec.ReadinessGates) == 0 {
		return fmt.Errorf("%w: the node %s does not answer", container.ErrGone, pod.Spec.NodeName)
	}
	return nil
}

// whyStopped returns [container.ErrStopped], with how the guest last ended.
func whyStopped(pod *core.Pod) error {
	status := guestStatus(pod)
	switch ended := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated); {
	case ended == nil:
		return container.ErrStopped
	case ended.Reason == "OOMKilled" && ended.ExitCode == exitKilled: // The reason alone may tell of any process in the container.
		return fmt.Errorf("%w: %w", container.ErrStopped, container.ErrOutOfMemory)
	default:
		return fmt.Errorf("%w: it exited with code %d", container.ErrStopped, ended.ExitCode)
	}
}

var backOffMessage = regexp.MustCompile(`back-off (\w+) restarting`)

// backOff is how long after its death the kubelet will restart the guest, or 0 if it has not said.
func backOff(pod *core.Pod) time.Duration {
	waiting := guestStatus(pod).State.Waiting
	if waiting == nil || waiting.Reason != "CrashLoopBackOff" {
		return 0
	}
	var delay time.Duration
	if match := backOffMessage.FindStringSubmatch(waiting.Message); match != nil {
		delay, _ = time.ParseDuration(match[1])
	}
	return delay
}

// whyStuck names what keeps a container from starting, if it will not pass by itself.
func whyStuck(pod *core.Pod) error {
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		waiting := cmp.Or(status.State.Waiting, &core.ContainerStateWaiting{})
		switch waiting.Reason {
		case "ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "ImageInspectError", "RegistryUnavailable", "SignatureValidationFailed":
			return fmt.Errorf("the image %s cannot be pulled: %s", status.Image, explain(waiting.Reason, waiting.Message))
		case "CreateContainerConfigError", "CreateContainerError", "RunContainerError":
			return fmt.Errorf("the pod's container cannot start: %s", explain(waiting.Reason, waiting.Message))
		}
	}
	return nil
}

// whyCrashed is for a new pod, in which nothing should have died. No cell has run, so the messages are not a cell's.
func whyCrashed(pod *core.Pod) error {
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if ended := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated); ended != nil && ended.ExitCode != 0 {
			return fmt.Errorf(`the pod's container %s exited with code %d (%s); was the image made by this release's "kernelboxd image build"?`,
				status.Name, ended.ExitCode, explain(ended.Reason, ended.Message))
		}
	}
	return nil
}

// describe says what a pod that is not running waits for.
func describe(pod *core.Pod) string {
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if waiting := status.State.Waiting; waiting != nil {
			return explain(waiting.Reason, waiting.Message)
		}
	}
	if scheduled := condition(pod, core.PodScheduled); scheduled.Status == core.ConditionFalse {
		return explain(scheduled.Reason, scheduled.Message)
	}
	return string(pod.Status.Phase)
}
