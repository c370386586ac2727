// Package container describes a sandbox to the runtime that makes it. Each
// subpackage is one runtime.
//
// A runtime only creates, dials, lists and removes sandboxes. All else travels
// over the one stream that it dials.
package container

import (
	"errors"
	"time"
)

var (
	// ErrUnavailable means that the engine did not answer. It says nothing
	// about the sandbox.
	ErrUnavailable = errors.New("the container engine is unavailable")
	// ErrGone means that the engine answered and has no such sandbox.
	ErrGone = errors.New("the sandbox is gone")
	// ErrStopped means that the sandbox exists and is not running.
	ErrStopped = errors.New("the sandbox is not running")
	// ErrOutOfMemory comes with ErrStopped, if the memory limit was the cause.
	ErrOutOfMemory = errors.New("it ran out of memory")
)

// Limits bound what one sandbox may use.
type Limits struct {
	Memory int64   `json:"memory"` // bytes; there is no swap
	CPUs   float64 `json:"cpus"`
	PIDs   int64   `json:"pids"` // processes and threads
	Disk   int64   `json:"disk"` // bytes, over all of the session's folders
}

// Origin says who made a sandbox, so that a daemon removes only its own.
type Origin struct {
	Store   string // the random id of the store that records the sandbox
	Replica string // the daemon that made it
}

// Spec is what may differ between sandboxes. The hardening is not in it,
// because it cannot be turned off.
type Spec struct {
	ID        string // lowercase hex, chosen by the caller
	Origin    Origin
	Image     string
	Limits    Limits
	Isolation string   // an OCI runtime such as "runsc"; empty is the engine's default
	Secret    string   // admits a daemon; a runtime never puts it in the sandbox
	GuestArgs []string // arguments of PID 1; a cell can read them
}

// Info describes a sandbox, or what is left of one, as the engine sees it.
type Info struct {
	ID      string
	Origin  Origin
	Created time.Time
	Running bool
}
