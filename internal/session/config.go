// Package session gives each thread id a lasting sandbox, and runs its cells in
// the order they arrive.
//
// A replica holds a session in memory exactly while it holds the session's
// lease: during a request, and for as long as the session has a sandbox. Four
// things guard a session, and are taken in this order:
//
//   - its queue, for whatever needs the kernel to itself;
//   - its life lock, while its sandbox is made, repaired or removed;
//   - its saving lock, while a checkpoint is taken, loaded or collected;
//   - its write lock, while its record is saved.
package session

import (
	"context"
	"io"
	"log/slog"
	"time"

	"github.com/kernelboxd/kernelboxd/container"
	"github.com/kernelboxd/kernelboxd/format"
	"github.com/kernelboxd/kernelboxd/internal/checkpoint"
	"github.com/kernelboxd/kernelboxd/internal/egress"
	"github.com/kernelboxd/kernelboxd/internal/store"
)

// Runtime makes sandboxes. Its errors wrap those of package container.
type Runtime interface {
	Ping(ctx context.Context) error
	Create(ctx context.Context, spec container.Spec) error
	Dial(ctx context.Context, id, secret string) (io.ReadWriteCloser, error)
	Revive(ctx context.Context, spec container.Spec) error // keeps the files
	Remove(ctx context.Context, id string) error           // nil if already gone
	List(ctx context.Context) ([]container.Info, error)
	DiskUsage(ctx context.Context) (map[string]int64, error)
}

// Config is what a [Manager] is made from.
type Config struct {
	Runtime  Runtime
	Store    store.Store
	Replica  store.Replica
	Proxy    *egress.Proxy
	Profiles map[string]*Profile
	Observer Observer
	Log      *slog.Logger

	Checkpoints        *checkpoint.Store // nil turns them off
	CheckpointDelay    time.Duration     // how long a session is quiet before it is saved
	MaxCheckpoints     int               // of one session
	MaxCheckpointBytes int64

	OutputLimits format.Limits
	MaxSessions  int           // live sandboxes on this replica
	MaxBoots     int           // sandboxes that start at once for callers; 0 is two for each core
	MaxQueue     int           // waiting calls in one session
	DialPatience time.Duration // how long a dial may wait for the runtime to learn that a sandbox has died
	QueueTimeout time.Duration
	MaxTimeout   time.Duration
	IdleTTL      time.Duration // unless the session sets its own
	Retention    time.Duration // 0 is for ever
	LeaseTTL     time.Duration
	ReapInterval time.Duration
}

// Profile is a kind of sandbox that the operator offers.
type Profile struct {
	Name string
	// Image makes sure that the engine has the image, and returns a reference
	// that changes when the image does.
	Image     func(context.Context) (string, error)
	Limits    container.Limits
	Isolation string
	Egress    egress.Policy
	Env       map[string]string // under the session's own
	Startup   string            // Python that each new kernel runs first
	Pool      int
}

// Tenant is a caller, whose sessions no other can see.
type Tenant struct {
	Name     string
	Quota    int      // live sessions; 0 is no quota
	Profiles []string // those it may use; the first is its default
}
