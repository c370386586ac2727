apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "kernelboxd.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  # A replica that cannot start must not hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "kernelboxd.selector" . | nindent 6 }}
