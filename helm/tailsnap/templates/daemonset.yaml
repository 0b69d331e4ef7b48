apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "tailsnap.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "tailsnap.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "tailsnap.selector" . | nindent 6 }}
  updateStrategy:
    {{- toYaml .Values.updateStrategy | nindent 4 }}
  template:
    metadata:
      labels:
        {{- include "tailsnap.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      hostPID: true
      serviceAccountName: {{ include "tailsnap.name" . }}
      enableServiceLinks: false
      affinity:
        {{- include "tailsnap.affinity" . | nindent 8 }}
      {{- range $key, $value := pick .Values "imagePullSecrets" "nodeSelector" "priorityClassName" "tolerations" }}
      {{- if $value }}
      {{- dict $key $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      containers:
        - name: agent
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - agent
            - --config=/etc/tailsnap/config.yaml
            - --log-level={{ .Values.logLevel }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            {{- with .Values.otlpSecrets.headers }}
            - name: OTEL_EXPORTER_OTLP_HEADERS
              valueFrom:
                secretKeyRef:
                  name: {{ quote . }}
                  key: headers
            {{- end }}
            {{- if .Values.otlpSecrets.ca }}
            - name: OTEL_EXPORTER_OTLP_CERTIFICATE
              value: /etc/otlp/ca/ca.crt
            {{- end }}
            {{- if .Values.otlpSecrets.clientCertificate }}
            - name: OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE
              value: /etc/otlp/client/tls.crt
            - name: OTEL_EXPORTER_OTLP_CLIENT_KEY
              value: /etc/otlp/client/tls.key
            {{- end }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: metrics
              containerPort: {{ .Values.metrics.port }}
          # Patient, because a node in trouble is slow to answer and needs its tracer most.
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            {{- if .Values.privileged }}
            privileged: true
            {{- else }}
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
              add: {{ toJson .Values.capabilities }}
            seccompProfile:
              type: RuntimeDefault
            # The runtimes' own profiles keep a container out of other processes' files.
            appArmorProfile:
              type: Unconfined
            seLinuxOptions:
              type: spc_t
            {{- end }}
          volumeMounts:
            - {name: config, mountPath: /etc/tailsnap, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.spool.enabled }}
            - {name: spool, mountPath: /var/spool/tailsnap}
            {{- end }}
            {{- if .Values.otlpSecrets.ca }}
            - {name: otlp-ca, mountPath: /etc/otlp/ca, readOnly: true}
            {{- end }}
            {{- if .Values.otlpSecrets.clientCertificate }}
            - {name: otlp-client, mountPath: /etc/otlp/client, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ include "tailsnap.name" . }}
        - name: tmp
          emptyDir:
            sizeLimit: 1Gi
        {{- if .Values.spool.enabled }}
        - name: spool
          hostPath:
            path: {{ print .Values.spool.hostPath "/" (include "tailsnap.globalName" .) | clean | quote }}
            type: DirectoryOrCreate
        {{- end }}
        {{- with .Values.otlpSecrets.ca }}
        - name: otlp-ca
          secret:
            secretName: {{ quote . }}
            items: [{key: ca.crt, path: ca.crt}]
        {{- end }}
        {{- with .Values.otlpSecrets.clientCertificate }}
        - name: otlp-client
          secret:
            secretName: {{ quote . }}
            defaultMode: 256 # 0400, so that the unprivileged decoder cannot read the key
        {{- end }}
