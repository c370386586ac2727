package kubernetes

import (
	"errors"
	"math"
	"strconv"
	"strings"

	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kernelboxd/kernelboxd/container"
	"github.com/kernelboxd/kernelboxd/internal/guest/tlsdoor"
)

// Operators' network policies select pods by the first two labels.
const (
	labelDeployment = "kernelboxd.deployment"
	labelRole       = "kernelboxd.role"
	labelSandbox    = "kernelboxd.sandbox"
	labelProbe      = "kernelboxd.probe"

	roleSandbox = "sandbox"
	roleControl = "control"

	annotationStore   = "kernelboxd.store"
	annotationReplica = "kernelboxd.replica"
)

const (
	guestPath = "/usr/local/bin/kernelbox-guest"
	user      = 1000

	filesVolume = "files"
	seedRoot    = "/mnt"
	// diskSlack is how far past twice its limit a sandbox gets before it is evicted.
	// A fast writer overshoots by some hundred megabytes before its guest stops it.
	diskSlack   = 512 << 20
	diskRequest = 64 << 20
	// The kubelet would evict a pod whose full tmpfs, rounded up to pages, is over its size.
	largestPage = 64 << 10
)

// folders hold a session's files. They share an emptyDir, which outlasts the container.
var folders = []string{"/workspace", "/home/user", "/large_tool_results", "/conversation_history"}

// A tmpfs counts as memory. Together these stay under half of it, so that full
// ones leave room to start a kernel.
var scratch = []struct {
	name, path string
	divisor    int64
}{{"tmp", "/tmp", 4}, {"shm", "/dev/shm", 8}, {"run", "/run/kernelbox", 64}}

func (r *Runtime) podName(id string) string { return "kernelboxd-" + r.opts.Deployment + "-" + id }

func (r *Runtime) selector(also string) string {
	return labelDeployment + "=" + r.opts.Deployment + "," + also
}

func checkSpec(spec container.Spec) error {
	if err := spec.Limits.Validate(); err != nil {
		return err
	}
	if spec.Secret == "" {
		return errors.New("a sandbox on Kubernetes needs a secret")
	}
	return checkID(spec.ID)
}

// pod passes the "restricted" Pod Security level.
func (r *Runtime) pod(spec container.Spec) *core.Pod {
	pod := &core.Pod{
		ObjectMeta: meta.ObjectMeta{
			Name:        r.podName(spec.ID),
			Labels:      map[string]string{labelDeployment: r.opts.Deployment, labelRole: roleSandbox, labelSandbox: spec.ID},
			Annotations: map[string]string{annotationStore: spec.Origin.Store, annotationReplica: spec.Origin.Replica},
		},
		Spec: core.PodSpec{
			InitContainers:                []core.Container{r.seeder(spec)},
			Containers:                    []core.Container{r.guest(spec)},
			Volumes:                       volumes(spec.Limits),
			RestartPolicy:                 core.RestartPolicyAlways,
			TerminationGracePeriodSeconds: new(int64(1)), // The guest ignores SIGTERM.
			AutomountServiceAccountToken:  new(false),
			EnableServiceLinks:            new(false),
			Hostname:                      "sandbox",
			// Lookups fail at once, where the network policy would make them hang. The proxy resolves names.
			DNSPolicy:    core.DNSNone,
			DNSConfig:    &core.PodDNSConfig{Nameservers: []string{"127.0.0.1"}},
			NodeSelector: r.opts.NodeSelector,
			Tolerations:  r.tolerations,
			SecurityContext: &core.PodSecurityContext{
				RunAsUser:      new(int64(user)),
				RunAsGroup:     new(int64(user)),
				RunAsNonRoot:   new(true),
				SeccompProfile: &core.SeccompProfile{Type: core.SeccompProfileTypeRuntimeDefault},
			},
		},
	}
	if spec.Isolation != "" {
		pod.Spec.RuntimeClassName = &spec.Isolation
	}
	for _, name := range r.opts.ImagePullSecrets {
		pod.Spec.ImagePullSecrets = append(pod.Spec.ImagePullSecrets, core.LocalObjectReference{Name: name})
	}
	return pod
}

func (r *Runtime) container(name string, spec container.Spec, args ...string) core.Container {
	for i, arg := range args {
		args[i] = strings.ReplaceAll(arg, "$", "$$") // or the kubelet would expand $(NAME)
	}
	return core.Container{
		Name:            name,
		Image:           spec.Image,
		ImagePullPolicy: core.PullIfNotPresent, // A restart must not depend on the registry.
		Command:         []string{guestPath},
		Args:            args,
		WorkingDir:      "/", // A cell can lock the user out of /workspace.
		Resources: core.ResourceRequirements{
			Requests: amounts(min(r.opts.MemoryRequest, spec.Limits.Memory), min(r.opts.CPURequest, spec.Limits.CPUs), diskRequest),
			// Without a limit on storage, a namespace's default could evict the pod below the guest's limit.
			Limits: amounts(spec.Limits.Memory, spec.Limits.CPUs, volumeSize(spec.Limits)),
		},
		SecurityContext: &core.SecurityContext{
			AllowPrivilegeEscalation: new(false),
			ReadOnlyRootFilesystem:   new(true),
			Capabilities:             &core.Capabilities{Drop: []core.Capability{"ALL"}},
		},
	}
}

func amounts(memory int64, cpus float64, disk int64) core.ResourceList {
	return core.ResourceList{
		core.ResourceEphemeralStorage: *resource.NewQuantity(disk, resource.BinarySI),
		core.ResourceMemory:           *resource.NewQuantity(memory, resource.BinarySI),
		core.ResourceCPU:              *resource.NewMilliQuantity(int64(math.Round(cpus*1000)), resource.DecimalSI),
	}
}

// seeder makes the session's folders, so that they are the user's and hold what the image has there.
func (r *Runtime) seeder(spec container.Spec) core.Container {
	c := r.container("seed", spec, "seed", seedRoot)
	c.VolumeMounts = []core.VolumeMount{{Name: filesVolume, MountPath: seedRoot}}
	c.TerminationMessagePolicy = core.TerminationMessageFallbackToLogsOnError
	return c
}

func (r *Runtime) guest(spec container.Spec) core.Container {
	c := r.container("guest", spec, append([]string{"pod", strconv.FormatInt(spec.Limits.Disk, 10)}, spec.GuestArgs...)...)
	threads := strconv.FormatInt(spec.Limits.Threads(), 10)
	c.Env = []core.EnvVar{
		{Name: tlsdoor.KeysVariable, Value: tlsdoor.GuestKeys(spec.Secret)},
		{Name: "OMP_NUM_THREADS", Value: threads},
		{Name: "OPENBLAS_NUM_THREADS", Value: threads},
	}
	c.Ports = []core.ContainerPort{{Name: "guest", ContainerPort: tlsdoor.Port}}
	// This is a file on the node that anyone may write to, so it goes where the user cannot reach.
	c.TerminationMessagePath = "/root/termination-log"
	// Only the kubelet can restart a guest that does not hear the daemon ask.
	c.LivenessProbe = &core.Probe{
		ProbeHandler:  core.ProbeHandler{HTTPGet: &core.HTTPGetAction{Port: intstr.FromInt32(tlsdoor.Port)}},
		PeriodSeconds: 10, TimeoutSeconds: 10, FailureThreshold: 6,
	}
	for _, folder := range folders {
		c.VolumeMounts = append(c.VolumeMounts, core.VolumeMount{Name: filesVolume, MountPath: folder, SubPath: folder[1:]})
	}
	for _, s := range scratch {
		c.VolumeMounts = append(c.VolumeMounts, core.VolumeMount{Name: s.name, MountPath: s.path})
	}
	return c
}

func volumeSize(limits container.Limits) int64 { return 2*limits.Disk + diskSlack }

func volumes(limits container.Limits) []core.Volume {
	emptyDir := func(name string, medium core.StorageMedium, size int64) core.Volume {
		source := &core.EmptyDirVolumeSource{Medium: medium, SizeLimit: resource.NewQuantity(size, resource.BinarySI)}
		return core.Volume{Name: name, VolumeSource: core.VolumeSource{EmptyDir: source}}
	}
	all := []core.Volume{emptyDir(filesVolume, core.StorageMediumDefault, volumeSize(limits))}
	for _, s := range scratch {
		all = append(all, emptyDir(s.name, core.StorageMediumMemory, limits.Memory/s.divisor/largestPage*largestPage))
	}
	return all
}
