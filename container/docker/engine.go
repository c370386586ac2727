package docker

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/kernelboxd/kernelboxd/internal/dockerapi"
)

// EngineInfo describes the engine and its machine.
type EngineInfo struct {
	Version      string
	Architecture string // as Go names it, such as "amd64"
	Memory       int64  // bytes
	CPUs         int

	// Whether the engine enforces each limit. It accepts, and ignores, some
	// that it cannot.
	MemoryLimit, SwapLimit, PIDsLimit, CPULimit bool

	Seccomp  bool     // whether containers get a seccomp filter
	Runtimes []string // the values that Spec.Isolation may have
}

// Engine asks the engine about itself.
func (r *Runtime) Engine(ctx context.Context) (EngineInfo, error) {
	info, err := r.engine.Info(ctx)
	if err != nil {
		return EngineInfo{}, dockerapi.Wrap("ask about the engine", err)
	}
	r.cpus.Store(int64(info.NCPU))
	return EngineInfo{
		Version:      info.ServerVersion,
		Architecture: strings.NewReplacer("x86_64", "amd64", "aarch64", "arm64").Replace(info.Architecture),
		Memory:       info.MemTotal,
		CPUs:         info.NCPU,
		MemoryLimit:  info.MemoryLimit,
		SwapLimit:    info.SwapLimit,
		PIDsLimit:    info.PidsLimit,
		CPULimit:     info.CPUCfsQuota && info.CPUCfsPeriod,
		Seccomp:      slices.ContainsFunc(info.SecurityOptions, isSeccompFilter),
		Runtimes:     slices.Sorted(maps.Keys(info.Runtimes)),
	}, nil
}

func isSeccompFilter(option string) bool {
	return strings.HasPrefix(option, "name=seccomp") && !strings.HasSuffix(option, "profile=unconfined")
}

// clampCPUs lowers a limit to the engine's count, above which it would be refused.
func (r *Runtime) clampCPUs(ctx context.Context, cpus float64) (float64, error) {
	if cpus > 1 && r.cpus.Load() == 0 {
		if _, err := r.Engine(ctx); err != nil {
			return 0, err
		}
	}
	return min(cpus, float64(max(1, r.cpus.Load()))), nil
}
