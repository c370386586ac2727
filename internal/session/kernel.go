package session

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/kernelboxd/kernelboxd/internal/guest"
	"github.com/kernelboxd/kernelboxd/internal/store"
	"github.com/kernelboxd/kernelboxd/jupyterproto"
	"github.com/kernelboxd/kernelboxd/kernel"
)

const (
	// mainKernel is the guest's name for the kernel that holds a session's variables.
	mainKernel = "main"
	// answerTimeout is how long a guest, or a kernel with no cell, may keep us waiting.
	answerTimeout  = 20 * time.Second
	kernelAttempts = 3
)

var errStuck = errors.New("the kernel does not answer")

// liveKernel returns the connection to the kernel, or nil if there is none.
func (b *sandbox) liveKernel() *kernel.Kernel {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.kernel == nil || b.kernel.Err() != nil {
		return nil
	}
	return b.kernel
}

func (b *sandbox) setKernel(k *kernel.Kernel) {
	b.mu.Lock()
	old := b.kernel
	b.kernel = k
	b.mu.Unlock()
	if old != nil {
		old.Close()
	}
}

func (b *sandbox) connectKernel(ctx context.Context, id string, process guest.Kernel) (*kernel.Kernel, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, answerTimeout, errStuck)
	defer cancel()
	config := kernel.Config{
		Key: []byte(process.Key),
		Dial: func(ctx context.Context, channel jupyterproto.Channel) (net.Conn, error) {
			return b.guest.DialKernel(ctx, id, string(channel))
		},
	}
	if id == mainKernel { // the session follows no other
		config.OnMessage = func(channel jupyterproto.Channel, msg *jupyterproto.Message, claimed bool) {
			if s := b.owner.Load(); s != nil {
				s.onKernelMessage(channel, msg, claimed)
			}
		}
	}
	return kernel.Connect(ctx, config)
}

func (b *sandbox) startFirstKernel(ctx context.Context, profile *Profile, env map[string]string) (run string, err error) {
	process, err := b.guest.EnsureKernel(ctx, mainKernel, overlay(profile.Env, env))
	if err != nil {
		return "", err
	}
	k, err := b.connectKernel(ctx, mainKernel, process)
	if err != nil {
		return "", err
	}
	b.setKernel(k)
	if err := prepare(ctx, k, nil, profile.Startup); err != nil {
		return "", fmt.Errorf("run the start-up code of the profile %q: %w", profile.Name, err)
	}
	return process.Run, nil
}

func (b *sandbox) killKernel(ctx context.Context, reason guest.StopReason) error {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	defer b.setKernel(nil)
	return b.guest.KillKernel(ctx, mainKernel, reason)
}

// kernelOf returns the session's kernel, with no cell running in it. If the
// last one has died, it notes the loss and starts another. Only the running
// job may call it.
func (s *session) kernelOf(ctx context.Context, box *sandbox) (*kernel.Kernel, error) {
	if k := box.liveKernel(); k != nil {
		return k, nil
	}
	defer box.guest.Watch()()
	var err error
	for range kernelAttempts {
		var k *kernel.Kernel
		if k, err = s.reachKernel(ctx, box); err == nil {
			box.setKernel(k)
			s.announceKernel()
			return k, nil
		}
		if ctx.Err() != nil || !box.connected() || !errors.Is(err, ErrSandbox) {
			break
		}
	}
	return nil, err
}

func (s *session) reachKernel(ctx context.Context, box *sandbox) (*kernel.Kernel, error) {
	record := s.snapshot()
	if record.Sandbox == nil || record.Sandbox.ID != box.id {
		return nil, ErrExpired
	}
	profile := s.manager.profile(record.Profile)
	process, err := s.idleProcess(ctx, box, overlay(profile.Env, record.Env))
	if err != nil {
		return nil, sandboxError("start its kernel", err)
	}
	s.mu.Lock()
	outlived := process.Run == s.lostRun
	s.mu.Unlock()
	if outlived { // its kill never arrived, and the model has been told that its variables are gone
		return nil, sandboxError("replace its kernel", errors.Join(errStuck, box.killKernel(ctx, guest.StopRestart)))
	}
	known := record.Sandbox.KernelRun
	if process.Run != known {
		s.noteLoss(known, exitCause(process.LastExit, known, record.Sandbox.Limits))
	}
	k, err := box.connectKernel(ctx, mainKernel, process)
	if err != nil {
		if ctx.Err() == nil && box.connected() {
			// A kernel that cannot be reached is of no use, whatever it holds.
			s.noteLoss(process.Run, causeUnresponsive)
			err = errors.Join(err, box.killKernel(ctx, guest.StopRestart))
		}
		return nil, sandboxError("reach its kernel", err)
	}
	if process.Run != known {
		if err := s.adoptKernel(ctx, box, k, process.Run, profile); err != nil {
			k.Close()
			return nil, err
		}
	}
	return k, nil
}

// idleProcess starts the kernel if need be, and waits out a cell that no job follows.
func (s *session) idleProcess(ctx context.Context, box *sandbox, env map[string]string) (guest.Kernel, error) {
	ctx, cancel := context.WithTimeout(ctx, s.manager.config.MaxTimeout+answerTimeout)
	defer cancel()
	ensure := func() (guest.Kernel, error) {
		ctx, cancel := context.WithTimeout(ctx, bootTimeout)
		defer cancel()
		return box.guest.EnsureKernel(ctx, mainKernel, env)
	}
	process, err := ensure()
	if err != nil || process.Cell == "" {
		return process, err
	}
	if _, err := box.guest.AwaitCell(ctx, mainKernel, process.Cell); err != nil {
		return process, err
	}
	return ensure()
}

// adoptKernel makes a new kernel the session's. The record says so before any
// cell runs, or a daemon that died next would not know that state had been there.
func (s *session) adoptKernel(ctx context.Context, box *sandbox, k *kernel.Kernel, run string, profile *Profile) error {
	// The session's own files can break the start-up code now. That must not lock it out.
	if err := prepare(ctx, k, nil, profile.Startup); err != nil {
		if ctx.Err() != nil || k.Err() != nil {
			return sandboxError("run the start-up code", err)
		}
		s.remark(fmt.Sprintf("The start-up code failed in the new kernel: %.300s.", err))
	}
	if err := s.recoverVariables(ctx, box, k); err != nil {
		return err
	}
	s.mu.Lock()
	if record := &s.record; record.Sandbox != nil {
		record.Sandbox = withKernelRun(record.Sandbox, run)
		record.Generation++
		s.saveSoonLocked()
	}
	s.mu.Unlock()
	if err := s.flush(ctx); errors.Is(err, ErrMoved) {
		return err
	}
	return nil // a store that is down is told later
}

func withKernelRun(sandbox *store.Sandbox, run string) *store.Sandbox {
	changed := *sandbox
	changed.KernelRun = run
	return &changed
}

// warmUpLocked starts a new kernel ahead of the call that will need it.
func (s *session) warmUpLocked() {
	if len(s.queue.waiting) == 0 {
		s.startKernelLocked("")
	}
}

// startKernelLocked queues a job that leaves the session with a kernel. deadRun,
// if set, is one that has exited, though its connection may not show that yet.
func (s *session) startKernelLocked(deadRun string) {
	j := s.newJob(func(j *job) error {
		box, err := s.existing(j.ctx)
		if err != nil {
			return err
		}
		if sandbox := s.snapshot().Sandbox; deadRun != "" && sandbox != nil && sandbox.KernelRun == deadRun {
			box.setKernel(nil)
		}
		_, err = s.kernelOf(j.ctx, box)
		return err
	})
	j.warmsUp = true
	_ = s.enqueueLocked(j, false) // a refusal only makes the next call slower
}

// prepare sets environment variables in the kernel and then runs code, outside the history.
func prepare(ctx context.Context, k *kernel.Kernel, env map[string]string, code string) error {
	if len(env) == 0 && code == "" {
		return nil
	}
	ctx, cancel := context.WithTimeoutCause(ctx, bootTimeout, errStuck)
	defer cancel()
	return askLauncher(ctx, k, map[string]any{"op": "prepare", "env": overlay(env), "code": code}, &struct{}{})
}

// launcherError is in the kernel's words, which may quote a user's code or data.
type launcherError string

func (e launcherError) Error() string { return string(e) }

// Redacted stands for those words in a log.
func (launcherError) Redacted() string { return "the kernel reported an error" }

// askLauncher makes a request that our launcher adds to the Jupyter protocol.
func askLauncher(ctx context.Context, k *kernel.Kernel, request, answer any) error {
	msg, err := k.NewMessage("kernelbox_request", rand.Text(), nil, request)
	if err != nil {
		return err
	}
	call, err := k.Start(ctx, msg, nil)
	if err != nil {
		return err
	}
	defer call.Close()
	reply, err := call.Wait(ctx)
	if err != nil {
		return err
	}
	var outcome jupyterproto.ExecuteReply
	if err := json.Unmarshal(reply.Content, &outcome); err != nil {
		return fmt.Errorf("read the kernel's reply: %w", err)
	}
	if outcome.Status != "ok" {
		return launcherError(fmt.Sprintf("%.500s", outcome.Value))
	}
	if err := json.Unmarshal(reply.Content, answer); err != nil {
		return fmt.Errorf("read the kernel's reply: %w", err)
	}
	return nil
}
