package faults

import (
	"net/http"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/kernelboxd/kernelboxd/e2e/internal/harness"
)

// target is a thread whose cell is running, and stays so until the fault has struck.
type target struct {
	thread    string
	owner     *replica
	container string
	// The seed's choices.
	heads bool
	spell time.Duration // up to twice the lease
}

// fault breaks something, sees that it is broken, and returns what mends it.
type fault struct {
	name         string
	harmsSandbox bool // the running cell dies of it; it must survive any other fault
	strike       func(*cluster, target) (mend func())
}

var faults = []fault{
	{name: "kill the owner", strike: killOwner},
	{name: "stop the owner", strike: stopOwner},
	{name: "pause the owner", strike: pauseOwner},
	{name: "cut the owner off from Redis", strike: cutOwnerOff},
	{name: "kill Redis", strike: killRedis},
	{name: "kill the container", strike: killContainer, harmsSandbox: true},
	{name: "remove the container", strike: removeContainer, harmsSandbox: true},
	{name: "remove the sandbox while its owner is paused", strike: removeSandbox, harmsSandbox: true},
}

func killOwner(c *cluster, at target) func() {
	at.owner.Kill(c.t)
	return func() { at.owner.resume(c.t, at.heads) }
}

func stopOwner(c *cluster, at target) func() {
	at.owner.Stop(c.t)
	c.awaitTakeover(at.thread, at.owner)
	return func() { at.owner.resume(c.t, at.heads) }
}

func pauseOwner(c *cluster, at target) func() {
	at.owner.Signal(c.t, syscall.SIGSTOP)
	c.awaitTakeover(at.thread, at.owner)
	return func() { at.owner.Signal(c.t, syscall.SIGCONT) }
}

func cutOwnerOff(c *cluster, at target) func() {
	if at.heads {
		at.owner.link.Cut()
	} else {
		at.owner.link.Stall()
	}
	c.awaitTakeover(at.thread, at.owner)
	return at.owner.link.Mend
}

func killRedis(c *cluster, at target) func() {
	c.redis.Kill()
	at.owner.Client(c.t).Get("/readyz").Problem(http.StatusServiceUnavailable, "store_unavailable")
	return func() {
		time.Sleep(at.spell)
		c.redis.Start()
	}
}

func killContainer(c *cluster, at target) func() {
	harness.Docker(c.t, "kill", at.container)
	return func() {}
}

// removeContainer races the owner, which starts the container again as soon as it dies.
func removeContainer(c *cluster, at target) func() {
	harness.Eventually(c.t, "the container is removed", func() bool { return exec.Command("docker", "rm", "--force", at.container).Run() == nil })
	return func() {}
}

// removeSandbox takes the files too, unless another replica is quick enough to make a new container for them.
func removeSandbox(c *cluster, at target) func() {
	at.owner.Signal(c.t, syscall.SIGSTOP)
	removeContainer(c, at)
	args := []string{"volume", "rm"}
	for _, volume := range at.owner.Volumes(c.t) {
		if strings.HasPrefix(volume, at.container) {
			args = append(args, volume)
		}
	}
	_ = exec.Command("docker", args...).Run()
	c.awaitTakeover(at.thread, at.owner)
	return func() { at.owner.Signal(c.t, syscall.SIGCONT) }
}
