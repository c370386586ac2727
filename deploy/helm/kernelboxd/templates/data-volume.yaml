{{- if include "kernelboxd.needsDataVolume" . }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "kernelboxd.metadata" . | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.dataVolume.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: { storage: {{ quote .Values.dataVolume.size }} }
{{- end }}
