package docker

import (
	"fmt"
	"math"

	api "github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"

	"github.com/kernelboxd/kernelboxd/container"
)

const (
	labelDeployment = "kernelboxd.deployment"
	labelSandbox    = "kernelboxd.sandbox"
	labelStore      = "kernelboxd.store"
	labelReplica    = "kernelboxd.replica"

	guestPath = "/usr/local/bin/kernelbox-guest"
	user      = "1000:1000"
	hostname  = "sandbox"
	openFiles = 4096 // Linux's default hard limit, which an engine may be unable to raise
)

// folders hold a session's files. Each is a volume, so it outlasts the container.
var folders = []struct{ name, path string }{
	{"workspace", "/workspace"},
	{"home", "/home/user"},
	{"results", "/large_tool_results"},
	{"history", "/conversation_history"},
}

func (r *Runtime) containerName(id string) string {
	return "kernelboxd-" + r.opts.Deployment + "-" + id
}

func (r *Runtime) volumeName(id, folder string) string {
	return r.containerName(id) + "-" + folder
}

func (r *Runtime) labels(spec container.Spec) map[string]string {
	return map[string]string{
		labelDeployment: r.opts.Deployment,
		labelSandbox:    spec.ID,
		labelStore:      spec.Origin.Store,
		labelReplica:    spec.Origin.Replica,
	}
}

func checkSpec(spec container.Spec) error {
	if err := spec.Limits.Validate(); err != nil {
		return err
	}
	return checkID(spec.ID)
}

func (r *Runtime) config(spec container.Spec) *api.Config {
	threads := spec.Limits.Threads()
	return &api.Config{
		Image:      spec.Image,
		Entrypoint: []string{guestPath},
		Cmd:        append([]string{"serve"}, spec.GuestArgs...),
		User:       user,
		Hostname:   hostname,
		Labels:     r.labels(spec),
		Env: []string{
			fmt.Sprintf("OMP_NUM_THREADS=%d", threads),
			fmt.Sprintf("OPENBLAS_NUM_THREADS=%d", threads),
		},
	}
}

// hostConfig is the hardening. It keeps to API 1.41, since an engine silently
// ignores the fields that it is too old for.
func (r *Runtime) hostConfig(spec container.Spec) *api.HostConfig {
	// A tmpfs counts as memory. Together these stay under half of it, so that
	// full ones leave room to start a kernel.
	memory := spec.Limits.Memory
	return &api.HostConfig{
		Runtime:        spec.Isolation,
		ReadonlyRootfs: true,
		CapDrop:        []string{"ALL"},
		SecurityOpt:    []string{"no-new-privileges"},
		NetworkMode:    "none",
		ExtraHosts:     []string{hostname + ":127.0.0.1"},
		IpcMode:        api.IPCModePrivate,
		Init:           new(false), // The guest must be PID 1, whatever the engine's default.
		RestartPolicy:  api.RestartPolicy{Name: api.RestartPolicyDisabled},
		LogConfig:      api.LogConfig{Type: "json-file", Config: map[string]string{"max-size": "1m", "max-file": "1"}},
		Resources:      resources(spec.Limits),
		Mounts:         r.volumes(spec),
		ShmSize:        memory / 8,
		Tmpfs: map[string]string{
			"/tmp":           tmpfs(memory/4, "exec,mode=1777"),
			"/run/kernelbox": tmpfs(memory/64, "noexec,mode=700,uid=1000,gid=1000"),
		},
	}
}

// tmpfs bounds inodes too, since an empty file takes memory and no space.
func tmpfs(size int64, options string) string {
	return fmt.Sprintf("rw,nosuid,nodev,%s,size=%d,nr_inodes=%d", options, size, size/4096)
}

func resources(l container.Limits) api.Resources {
	return api.Resources{
		Memory:     l.Memory,
		MemorySwap: l.Memory,
		NanoCPUs:   int64(math.Round(l.CPUs * 1e9)),
		PidsLimit:  &l.PIDs,
		Ulimits: []*api.Ulimit{
			{Name: "fsize", Soft: l.Disk, Hard: l.Disk},
			{Name: "nofile", Soft: openFiles, Hard: openFiles},
			{Name: "core", Soft: 0, Hard: 0},
		},
	}
}

// volumes has the engine make any that are missing along with the container,
// which saves a call for each.
func (r *Runtime) volumes(spec container.Spec) []mount.Mount {
	options := &mount.VolumeOptions{
		Labels:       r.labels(spec),
		DriverConfig: &mount.Driver{Name: r.opts.VolumeDriver, Options: r.opts.VolumeOptions},
	}
	mounts := make([]mount.Mount, len(folders))
	for i, f := range folders {
		mounts[i] = mount.Mount{Type: mount.TypeVolume, Source: r.volumeName(spec.ID, f.name), Target: f.path, VolumeOptions: options}
	}
	return mounts
}
