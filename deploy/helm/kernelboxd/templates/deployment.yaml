{{- $scheme := include "kernelboxd.scheme" . }}
{{- $dataVolume := include "kernelboxd.needsDataVolume" . }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "kernelboxd.metadata" . | nindent 2 }}
spec:
  replicas: {{ int .Values.replicas }}
  selector:
    matchLabels: {{- include "kernelboxd.selector" . | nindent 6 }}
  strategy:
    {{- if $dataVolume }}
    type: Recreate # one daemon at a time may have the volume
    {{- else }}
    type: RollingUpdate
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
    {{- end }}
  template:
    metadata:
      labels:
        {{- include "kernelboxd.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations:
        checksum/config: {{ include "kernelboxd.config" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      enableServiceLinks: false
      # The pause before the signal, the drain, and the time to hand the sessions over.
      terminationGracePeriodSeconds: {{ add 3 .Values.drainSeconds 45 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "kernelboxd.selector" . | nindent 14 }}
      containers:
        - name: kernelboxd
          image: {{ quote .Values.image }}
          env:
            - name: KERNELBOX_CONFIG
              value: /etc/kernelboxd/kernelboxd.yaml
            - name: KERNELBOX_LISTEN
              value: {{ ternary "[::]:8080" "0.0.0.0:8080" .Values.ipv6 | quote }}
            - name: POD_IP
              valueFrom: { fieldRef: { fieldPath: status.podIP } }
            - name: KERNELBOX_ADVERTISE_URL
              value: {{ $scheme }}://{{ ternary "[$(POD_IP)]" "$(POD_IP)" .Values.ipv6 }}:8080
            - name: KERNELBOX_API_KEY
              valueFrom: { secretKeyRef: { name: {{ quote .Values.apiKey.secret }}, key: {{ quote .Values.apiKey.key }} } }
            {{- with .Values.redis.secret }}
            - name: KERNELBOX_REDIS_URL
              valueFrom: { secretKeyRef: { name: {{ quote . }}, key: {{ quote $.Values.redis.key }} } }
            {{- end }}
            {{- with $secret := .Values.checkpoints.secret }}
            {{- range list "AWS_ACCESS_KEY_ID" "AWS_SECRET_ACCESS_KEY" }}
            - name: {{ . }}
              valueFrom: { secretKeyRef: { name: {{ quote $secret }}, key: {{ . }} } }
            {{- end }}
            {{- end }}
            {{- with .Values.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - { name: api, containerPort: 8080 }
            - { name: policy-check, containerPort: 7481 }
          # Before it answers, the daemon checks the NetworkPolicy, for which a node may have to pull the sandbox image.
          startupProbe:
            httpGet: { path: /readyz, port: api, scheme: {{ upper $scheme }} }
            periodSeconds: 1
            timeoutSeconds: 10
            failureThreshold: 600
          livenessProbe:
            httpGet: { path: /healthz, port: api, scheme: {{ upper $scheme }} }
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
            terminationGracePeriodSeconds: 5 # a daemon that hangs will not drain
          # Not /readyz: an outage of Redis would empty the Service, though live sessions can go on.
          readinessProbe:
            httpGet: { path: /healthz, port: api, scheme: {{ upper $scheme }} }
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 5
          lifecycle:
            # Lets the Service stop sending calls here before they are refused.
            preStop: { sleep: { seconds: 3 } }
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/kernelboxd, readOnly: true }
            - { name: data, mountPath: /var/lib/kernelboxd }
            {{- if .Values.checkpoints.claim }}
            - { name: checkpoints, mountPath: /var/lib/checkpoints }
            {{- end }}
            {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: config
          projected:
            defaultMode: 0440
            sources:
              - configMap: { name: {{ .Release.Name | quote }} }
              {{- with .Values.tls.secret }}
              - secret:
                  name: {{ quote . }}
                  items:
                    - { key: tls.crt, path: tls/tls.crt }
                    - { key: tls.key, path: tls/tls.key }
                    {{- with $.Values.tls.caKey }}
                    - { key: {{ quote . }}, path: tls/ca.crt }
                    {{- end }}
              {{- end }}
              {{- range $name, $tenant := .Values.tenants }}
              - secret:
                  name: {{ quote $tenant.secret }}
                  items: [{ key: keys, path: {{ printf "tenants/%s" $name | quote }} }]
              {{- end }}
        - name: data
          {{- if $dataVolume }}
          persistentVolumeClaim: { claimName: {{ .Release.Name | quote }} }
          {{- else }}
          emptyDir: { sizeLimit: 16Mi }
          {{- end }}
        {{- with .Values.checkpoints.claim }}
        - name: checkpoints
          persistentVolumeClaim: { claimName: {{ quote . }} }
        {{- end }}
        {{- with .Values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
