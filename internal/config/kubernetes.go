package config

// The values of Config.Runtime.
const (
	RuntimeDocker     = "docker"
	RuntimeKubernetes = "kubernetes"
)

// The values of Kubernetes.NetworkPolicy.
const (
	NetworkPolicyEnforced   = "enforced"
	NetworkPolicyUnenforced = "unenforced"
)

// Kubernetes says where and how sandboxes run as pods.
type Kubernetes struct {
	Kubeconfig       string // an absolute path, or empty
	Namespace        string // empty leaves the choice to the kubeconfig
	NodeSelector     map[string]string
	Tolerations      []string // each KEY[=VALUE][:EFFECT]
	ImagePullSecrets []string
	MemoryRequest    int64
	CPURequest       float64
	NetworkPolicy    string
}

var kubernetesSettings = []setting[Config]{
	{
		declaration{name: "kubeconfig", path: true, usage: "the kubeconfig `file` (default: the pod's service account, else as for kubectl)"},
		func(c *Config) target { return one(&c.Kubernetes.Kubeconfig, optional(absolutePath)) },
	},
	{
		declaration{name: "kube-namespace", usage: "the `namespace` of sandbox pods (default: that of the kubeconfig or the daemon's pod)"},
		func(c *Config) target { return one(&c.Kubernetes.Namespace, optional(word)) },
	},
	{
		declaration{name: "kube-node-selector", list: true, pairs: true, usage: "a `key=value` label that a sandbox's node must have"},
		func(c *Config) target { return pairs(&c.Kubernetes.NodeSelector) },
	},
	{
		declaration{name: "kube-toleration", list: true, usage: "a `taint` that sandbox pods tolerate: KEY[=VALUE][:EFFECT]"},
		func(c *Config) target { return many(&c.Kubernetes.Tolerations, word) },
	},
	{
		declaration{name: "kube-image-pull-secret", list: true, usage: "a `secret` with which sandbox images are pulled"},
		func(c *Config) target { return many(&c.Kubernetes.ImagePullSecrets, word) },
	},
	{
		declaration{name: "kube-memory-request", def: "200m", usage: "the `size` of memory that a sandbox pod requests, up to its limit"},
		func(c *Config) target { return one(&c.Kubernetes.MemoryRequest, size(mib)) },
	},
	{
		declaration{name: "kube-cpu-request", def: "0.05", usage: "the `number` of CPUs that a sandbox pod requests, up to its limit"},
		func(c *Config) target { return one(&c.Kubernetes.CPURequest, decimal(0.001)) },
	},
	{
		declaration{name: "kube-network-policy", def: NetworkPolicyEnforced, usage: "the `state` of NetworkPolicy that the daemon accepts: enforced, or unenforced to serve though sandboxes reach the network"},
		func(c *Config) target {
			return one(&c.Kubernetes.NetworkPolicy, choice(NetworkPolicyEnforced, NetworkPolicyUnenforced))
		},
	},
}
