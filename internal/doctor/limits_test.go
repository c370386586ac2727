package doctor

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kernelboxd/kernelboxd/container"
	"github.com/kernelboxd/kernelboxd/container/docker"
	"github.com/kernelboxd/kernelboxd/internal/config"
)

// The command's tests use the real engine. These cover engines unlike it.
func TestEachShortfallIsNamedWithARemedy(t *testing.T) {
	for _, tc := range []struct {
		subject string
		verdict Verdict
		spoil   func(*docker.EngineInfo, *config.Config)
	}{
		{"memory limit", Fail, func(e *docker.EngineInfo, _ *config.Config) { e.MemoryLimit = false }},
		{"swap limit", Warn, func(e *docker.EngineInfo, _ *config.Config) { e.SwapLimit = false }},
		{"pid limit", Fail, func(e *docker.EngineInfo, _ *config.Config) { e.PIDsLimit = false }},
		{"cpu limit", Fail, func(e *docker.EngineInfo, _ *config.Config) { e.CPULimit = false }},
		{"seccomp", Fail, func(e *docker.EngineInfo, _ *config.Config) { e.Seccomp = false }},
		{"profile web", Fail, func(e *docker.EngineInfo, _ *config.Config) { e.Runtimes = []string{"runc"} }},
		{"profile web", Warn, func(e *docker.EngineInfo, _ *config.Config) { e.Memory = 1 << 29 }},
		{"disk limit", Warn, func(_ *docker.EngineInfo, c *config.Config) { c.VolumeDriver = "local" }},
	} {
		engine := docker.EngineInfo{
			Memory: 8 << 30, MemoryLimit: true, SwapLimit: true, PIDsLimit: true, CPULimit: true, Seccomp: true, Runtimes: []string{"runsc"},
		}
		cfg := &config.Config{
			VolumeDriver: "quotas",
			Profiles:     map[string]config.Profile{"web": {Isolation: "runsc", Limits: container.Limits{Memory: 1 << 30}}},
		}
		tc.spoil(&engine, cfg)

		shortfalls := map[string]Verdict{}
		for _, f := range limitFindings(engine, cfg) {
			if f.Verdict != OK {
				shortfalls[f.Subject] = f.Verdict
				assert.NotEmpty(t, f.Remedy, f.Subject)
			}
		}
		assert.Equal(t, map[string]Verdict{tc.subject: tc.verdict}, shortfalls)
	}
}
