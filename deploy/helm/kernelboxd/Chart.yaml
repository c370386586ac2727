apiVersion: v2
name: kernelboxd
description: A lasting, sandboxed Python for each agent conversation
type: application
version: 0.1.0
kubeVersion: ">=1.30.0-0"
