apiVersion: v1
kind: Service
metadata:
  {{- include "kernelboxd.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "kernelboxd.selector" . | nindent 4 }}
  ports:
    - name: {{ include "kernelboxd.scheme" . }}
      port: {{ int .Values.service.port }}
      targetPort: api
