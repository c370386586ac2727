{{- define "kernelboxd.daemonPeer" -}}
- namespaceSelector:
    matchLabels: { kubernetes.io/metadata.name: {{ .Release.Namespace | quote }} }
  podSelector:
    matchLabels: {{- include "kernelboxd.selector" . | nindent 6 }}
{{- end -}}

# The daemon may call a sandbox. Nothing else may, and a sandbox may call nothing, not even DNS.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "kernelboxd.sandboxMetadata" . | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep # sandboxes can outlive the release
spec:
  podSelector:
    matchLabels: { kernelboxd.deployment: {{ .Release.Name | quote }} }
  policyTypes: [Ingress, Egress]
  ingress:
    - from: {{- include "kernelboxd.daemonPeer" . | nindent 8 }}
      ports: [{ protocol: TCP, port: 31281 }]
---
# To check the policy above, the daemon has a sandbox call it, which must fail, and a control pod, which must not.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}-control
  namespace: {{ include "kernelboxd.sandboxNamespace" . | quote }}
  labels: {{- include "kernelboxd.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: { kernelboxd.deployment: {{ .Release.Name | quote }}, kernelboxd.role: control }
  policyTypes: [Egress]
  egress:
    - to: {{- include "kernelboxd.daemonPeer" . | nindent 8 }}
      ports: [{ protocol: TCP, port: 7481 }]
