{{/* The daemon's configuration file. */}}
{{- define "kernelboxd.config" -}}
{{- $config := dict
  "runtime" "kubernetes"
  "deployment" .Release.Name
  "drain-timeout" (printf "%ds" (int .Values.drainSeconds))
  "image" .Values.sandboxes.image
  "kube-namespace" (include "kernelboxd.sandboxNamespace" .)
  "kube-network-policy" .Values.sandboxes.networkPolicy
  "kube-image-pull-secret" .Values.sandboxes.imagePullSecrets
  "profiles" .Values.profiles
}}
{{- with .Values.checkpoints.url }}{{ $_ := set $config "checkpoint-store" . }}{{ end }}
{{- if .Values.checkpoints.claim }}{{ $_ := set $config "checkpoint-store" "/var/lib/checkpoints" }}{{ end }}
{{- if .Values.tls.secret }}
  {{- $_ := set $config "tls-cert" "/etc/kernelboxd/tls/tls.crt" }}
  {{- $_ := set $config "tls-key" "/etc/kernelboxd/tls/tls.key" }}
  {{- if .Values.tls.caKey }}{{ $_ := set $config "ca-bundle" "/etc/kernelboxd/tls/ca.crt" }}{{ end }}
{{- end }}
{{- $tenants := dict }}
{{- range $name, $tenant := .Values.tenants }}
  {{- $_ := set $tenants $name (set (omit $tenant "secret") "keys-file" (printf "/etc/kernelboxd/tenants/%s" $name)) }}
{{- end }}
{{- $_ := set $config "tenants" $tenants }}
{{- range $key, $value := .Values.settings }}{{ $_ := set $config $key $value }}{{ end }}
{{- toYaml $config }}
{{- end }}
