{{- /* Refuses values that could not work, or would lose sessions or show secrets. */}}
{{- with .Values }}

{{- if not .image }}{{ fail "image is required: the daemon's image, from scripts/daemon-image.sh" }}{{ end }}
{{- if not .sandboxes.image }}{{ fail "sandboxes.image is required: an image from `kernelboxd image build`" }}{{ end }}
{{- if not .apiKey.secret }}{{ fail "apiKey.secret is required: the name of a Secret that holds the operator's key" }}{{ end }}

{{- if gt (int .replicas) 1 }}
  {{- if not .redis.secret }}
    {{- fail "more than one replica needs redis.secret, or each would have sessions of its own" }}
  {{- end }}
  {{- if not (or .checkpoints.url .checkpoints.claim) }}
    {{- fail "more than one replica needs checkpoints.url or checkpoints.claim, or none could restore what another saved" }}
  {{- end }}
{{- end }}
{{- if and .checkpoints.url .checkpoints.claim }}{{ fail "set checkpoints.url or checkpoints.claim, not both" }}{{ end }}

{{- if eq (include "kernelboxd.sandboxNamespace" $) $.Release.Namespace }}
  {{- fail "sandboxes.namespace must differ from the release's: whoever may create pods in a namespace can read its Secrets" }}
{{- end }}

{{- $instead := dict
  "api-key" "apiKey.secret" "redis-url" "redis.secret" "checkpoint-store" "checkpoints" "tls-cert" "tls.secret" "tls-key" "tls.secret"
  "drain-timeout" "drainSeconds" "image" "sandboxes.image" "kube-namespace" "sandboxes.namespace"
  "kube-network-policy" "sandboxes.networkPolicy" "kube-image-pull-secret" "sandboxes.imagePullSecrets"
  "profiles" "profiles" "tenants" "tenants" "listen" "service.port" "data-dir" "dataVolume"
  "runtime" "" "deployment" "" "advertise-url" "" "kubeconfig" ""
}}
{{- range $key, $_ := .settings }}
  {{- $name := replace "_" "-" $key }}
  {{- if hasKey $instead $name }}
    {{- $advice := get $instead $name }}
    {{- fail (printf "settings.%s is the chart's to set%s" $key (ternary "" (printf "; use %s" $advice) (empty $advice))) }}
  {{- end }}
{{- end }}

{{- range $name, $tenant := .tenants }}
  {{- if or (not $tenant.secret) (hasKey $tenant "keys") }}
    {{- fail (printf "tenants.%s must name the Secret that holds its keys under `secret`, and list no keys" $name) }}
  {{- end }}
{{- end }}

{{- end }}
