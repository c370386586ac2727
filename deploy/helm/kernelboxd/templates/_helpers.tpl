{{- define "kernelboxd.sandboxNamespace" -}}
{{ .Values.sandboxes.namespace | default (printf "%s-sandboxes" .Release.Name) }}
{{- end }}

{{- define "kernelboxd.selector" -}}
app.kubernetes.io/name: kernelboxd
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "kernelboxd.labels" -}}
{{ include "kernelboxd.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* The metadata of an object beside the daemon. */}}
{{- define "kernelboxd.metadata" -}}
name: {{ .Release.Name | quote }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "kernelboxd.labels" . | nindent 2 }}
{{- end }}

{{/* That of one among the sandboxes. */}}
{{- define "kernelboxd.sandboxMetadata" -}}
name: {{ .Release.Name | quote }}
namespace: {{ include "kernelboxd.sandboxNamespace" . | quote }}
labels: {{- include "kernelboxd.labels" . | nindent 2 }}
{{- end }}

{{/* Not empty if sessions or checkpoints have no other place. */}}
{{- define "kernelboxd.needsDataVolume" -}}
{{ if not (and .Values.redis.secret (or .Values.checkpoints.url .Values.checkpoints.claim)) }}yes{{ end }}
{{- end }}

{{- define "kernelboxd.scheme" -}}
{{ if .Values.tls.secret }}https{{ else }}http{{ end }}
{{- end }}
