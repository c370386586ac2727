package config

import "github.com/kernelboxd/kernelboxd/container/kubernetes"

// KubernetesOptions returns what the Kubernetes runtime is made from.
func (c *Config) KubernetesOptions() kubernetes.Options {
	k := c.Kubernetes
	return kubernetes.Options{
		Deployment: c.Deployment, Kubeconfig: k.Kubeconfig, Namespace: k.Namespace,
		NodeSelector: k.NodeSelector, Tolerations: k.Tolerations, ImagePullSecrets: k.ImagePullSecrets,
		MemoryRequest: k.MemoryRequest, CPURequest: k.CPURequest,
	}
}
