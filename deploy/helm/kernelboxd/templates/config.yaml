apiVersion: v1
kind: ConfigMap
metadata: {{- include "kernelboxd.metadata" . | nindent 2 }}
data:
  kernelboxd.yaml: | {{- include "kernelboxd.config" . | nindent 4 }}
