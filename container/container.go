// Package container describes a sandbox to the runtime that makes it. Each
// subpackage is one runtime.
//
// A runtime only creates, dials, lists and removes sandboxes. All else travels
// over the one stream that it dials.
package container

import (
	"errors"
	"fmt"
	"math"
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

// Validate refuses limits that no sandbox could start under. To an engine, zero means no limit at all.
func (l Limits) Validate() error {
	if l.Memory < 6<<20 || !(l.CPUs >= 0.01) || l.PIDs <= 0 || l.Disk <= 0 {
		return fmt.Errorf("sandbox limits %+v: want at least 6 MiB of memory, 0.01 CPUs, 1 pid and 1 byte of disk", l)
	}
	return nil
}

// Threads is how many a numerical library should start. It would count the
// host's cores, not the sandbox's share, and its threads count against the pid limit.
func (l Limits) Threads() int64 { return max(1, min(int64(math.Ceil(l.CPUs)), l.PIDs/16)) }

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
	Isolation string   // an OCI runtime such as "runsc", or a RuntimeClass; empty is the engine's default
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
