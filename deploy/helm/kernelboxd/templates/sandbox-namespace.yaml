{{- if .Values.sandboxes.createNamespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ include "kernelboxd.sandboxNamespace" . | quote }}
  labels:
    {{- include "kernelboxd.labels" . | nindent 4 }}
    pod-security.kubernetes.io/enforce: restricted
{{- end }}
{{- with .Values.sandboxes.quota }}
---
apiVersion: v1
kind: ResourceQuota
metadata: {{- include "kernelboxd.sandboxMetadata" $ | nindent 2 }}
spec:
  hard: {{ toJson . }}
{{- end }}
