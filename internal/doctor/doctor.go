// Package doctor checks what a daemon with given settings would need, and says
// how to mend what is wrong.
package doctor

import (
	"context"
	"fmt"
	"time"

	"github.com/docker/go-units"

	"github.com/kernelboxd/kernelboxd/container/docker"
	"github.com/kernelboxd/kernelboxd/internal/config"
	"github.com/kernelboxd/kernelboxd/internal/store"
)

// checkTimeout bounds each call to the engine or the store.
const checkTimeout = 30 * time.Second

// Verdict is how a check came out.
type Verdict string

// Only Fail stops the daemon from working, or from keeping a promise.
const (
	OK   Verdict = "ok"
	Warn Verdict = "warn"
	Fail Verdict = "FAIL"
)

// Finding is the outcome of one check.
type Finding struct {
	Verdict Verdict
	Subject string
	Detail  string
	Remedy  string // empty if nothing needs doing
}

// Options say what to check.
type Options struct {
	Config       *config.Config
	OpenStore    func() (store.Store, error)
	RemoveStrays bool
	Report       func(Finding) // called as each check ends
}

type checkup struct{ Options }

// Run makes every check that it can. It removes nothing of a daemon's unless asked to.
func Run(ctx context.Context, opts Options) {
	if c := (&checkup{opts}); opts.Config.Runtime == config.RuntimeKubernetes {
		c.onKubernetes(ctx)
	} else {
		c.onDocker(ctx)
	}
}

func (c *checkup) onDocker(ctx context.Context) {
	var engine docker.EngineInfo
	runtime, err := docker.New(docker.Options{Deployment: c.Config.Deployment})
	if err == nil {
		defer runtime.Close()
		engine, err = within(ctx, checkTimeout, runtime.Engine)
	}
	if err != nil {
		c.Report(Finding{
			Fail, "engine", err.Error(),
			"Start Docker and make sure that this user may use it, or set DOCKER_HOST. The limits, images and strays were not checked.",
		})
		c.checkGuest("")
		c.checkCheckpoints(ctx)
		c.checkStore(ctx)
		return
	}
	c.Report(Finding{Verdict: OK, Subject: "engine", Detail: fmt.Sprintf("Docker %s on %s, with %d CPUs and %s",
		engine.Version, engine.Architecture, engine.CPUs, units.BytesSize(float64(engine.Memory)))})
	for _, f := range limitFindings(engine, c.Config) {
		c.Report(f)
	}
	c.checkGuest(engine.Architecture)
	c.checkImages(ctx)
	c.checkCheckpoints(ctx)
	c.checkStrays(ctx, runtime)
}

func within[T any](ctx context.Context, timeout time.Duration, call func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return call(ctx)
}
