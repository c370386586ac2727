package kubernetes

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kernelboxd/kernelboxd/container"
)

// These are states that the test cluster would take minutes, or a second node, to reach.

// backingOff is a pod whose guest has just died, after it ran for that long.
func backingOff(delay string, ran time.Duration, reason string, code int32) *core.Pod {
	now := time.Now()
	return &core.Pod{Status: core.PodStatus{Phase: core.PodRunning, ContainerStatuses: []core.ContainerStatus{{Name: "injected"}, {
		Name: "guest",
		State: core.ContainerState{Waiting: &core.ContainerStateWaiting{
			Reason: "CrashLoopBackOff", Message: "back-off " + delay + " restarting failed container=guest",
		}},
		LastTerminationState: core.ContainerState{Terminated: &core.ContainerStateTerminated{
			Reason: reason, ExitCode: code, StartedAt: meta.NewTime(now.Add(-ran)), FinishedAt: meta.NewTime(now),
		}},
	}}}}
}

func TestBackOff(t *testing.T) {
	assert.NoError(t, whyBackedOff(backingOff("20s", time.Minute, "OOMKilled", exitKilled)), "that is worth waiting for")

	held := backingOff("5m0s", time.Minute, "OOMKilled", exitKilled)
	assert.ErrorContains(t, whyBackedOff(held), "keeps dying (OOMKilled)")
	assert.NoError(t, whyGone(held), "its files can still be had")

	assert.NoError(t, whyGone(backingOff("40s", 0, "StartError", 128)))
	assert.ErrorIs(t, whyGone(backingOff("2m40s", 0, "StartError", 128)), container.ErrGone)
}

func TestMemoryIsBlamedOnlyForTheGuestsOwnDeath(t *testing.T) {
	assert.ErrorIs(t, whyStopped(backingOff("10s", time.Minute, "OOMKilled", exitKilled)), container.ErrOutOfMemory)
	assert.NotErrorIs(t, whyStopped(backingOff("10s", time.Minute, "OOMKilled", 0)), container.ErrOutOfMemory)
}

func TestEviction(t *testing.T) {
	err := whyGone(&core.Pod{Status: core.PodStatus{Phase: core.PodFailed, Reason: "Evicted", Message: "The node was low on memory. "}})
	assert.ErrorIs(t, err, container.ErrGone)
	assert.ErrorContains(t, err, "Evicted: The node was low on memory.")
}

func TestLostNodeIsToldFromADeadContainer(t *testing.T) {
	unready := func(containers core.ConditionStatus) *core.Pod {
		return &core.Pod{Status: core.PodStatus{Conditions: []core.PodCondition{
			{Type: core.PodReady, Status: core.ConditionFalse}, {Type: core.ContainersReady, Status: containers},
		}}}
	}
	assert.ErrorIs(t, whyNodeLost(unready(core.ConditionTrue)), container.ErrGone)
	assert.NoError(t, whyNodeLost(unready(core.ConditionFalse)))
}

func TestOnlyASetUpThatStillFailsEndsTheWait(t *testing.T) {
	said := func(reason string, count int32) core.Event {
		return core.Event{Reason: reason, Count: count, Source: core.EventSource{Component: "kubelet"}}
	}
	failing := said("FailedCreatePodSandBox", 2)
	assert.ErrorContains(t, whyNotSetUp([]core.Event{{Reason: "Scheduled"}, failing}), failing.Reason)
	for _, events := range [][]core.Event{nil, {said(failing.Reason, 1)}, {said("Pulling", 1), failing}, {said("FailedToRetrieveImagePullSecret", 2)}} {
		assert.NoError(t, whyNotSetUp(events))
	}
}
