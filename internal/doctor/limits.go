package doctor

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/docker/go-units"

	"github.com/kernelboxd/kernelboxd/container/docker"
	"github.com/kernelboxd/kernelboxd/internal/config"
)

func limitFindings(engine docker.EngineInfo, cfg *config.Config) []Finding {
	const rootless = " A rootless engine needs cgroup v2, with the controller delegated to its user."
	findings := []Finding{
		enforced(engine.MemoryLimit, Finding{
			Fail, "memory limit", "not enforced: one cell can use up the machine's memory",
			"Turn the memory cgroup on, with cgroup_enable=memory on the Linux command line." + rootless,
		}),
		enforced(engine.SwapLimit, Finding{
			Warn, "swap limit", "not enforced: a sandbox at its memory limit can go on into swap",
			"Turn swap off, or put swapaccount=1 on the Linux command line.",
		}),
		enforced(engine.PIDsLimit, Finding{
			Fail, "pid limit", "not enforced: a fork bomb can stop the machine",
			"Turn the pids cgroup on." + rootless,
		}),
		enforced(engine.CPULimit, Finding{
			Fail, "cpu limit", "not enforced: one cell can take every core",
			"Use a Linux with CONFIG_CFS_BANDWIDTH and the cpu cgroup." + rootless,
		}),
		enforced(engine.Seccomp, Finding{
			Fail, "seccomp", "not enforced: code can make any system call",
			`Use an engine built with seccomp, and take "seccomp-profile": "unconfined" out of its settings.`,
		}),
		diskFinding(cfg),
	}
	for _, name := range slices.Sorted(maps.Keys(cfg.Profiles)) {
		findings = append(findings, profileFindings(engine, name, cfg.Profiles[name])...)
	}
	return findings
}

func enforced(is bool, otherwise Finding) Finding {
	if is {
		return Finding{Verdict: OK, Subject: otherwise.Subject, Detail: "enforced"}
	}
	return otherwise
}

func diskFinding(cfg *config.Config) Finding {
	if ordinary := cfg.VolumeDriver == "" || cfg.VolumeDriver == "local"; ordinary && cfg.VolumeOptions["size"] == "" {
		return Finding{
			Warn, "disk limit", "soft: use is watched, so a fast writer can pass the limit before it is stopped",
			"For a hard limit, set --volume-driver and --volume-option to a driver with quotas.",
		}
	}
	return Finding{Verdict: OK, Subject: "disk limit", Detail: "hard, if the volume driver enforces a quota, which doctor does not test; otherwise soft"}
}

func profileFindings(engine docker.EngineInfo, name string, p config.Profile) []Finding {
	var findings []Finding
	subject := "profile " + name
	if p.Isolation != "" && !slices.Contains(engine.Runtimes, p.Isolation) {
		findings = append(findings, Finding{
			Fail, subject, fmt.Sprintf("the engine has no runtime %q, only %s", p.Isolation, strings.Join(engine.Runtimes, ", ")),
			`Install it and list it under "runtimes" in the engine's daemon.json, or change isolation.`,
		})
	}
	if p.Limits.Memory > engine.Memory {
		findings = append(findings, Finding{
			Warn, subject, fmt.Sprintf("its memory limit, %s, is more than the machine has", units.BytesSize(float64(p.Limits.Memory))),
			"Lower memory, or the limit will never be reached.",
		})
	}
	return findings
}
