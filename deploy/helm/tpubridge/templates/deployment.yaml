{{- $auth := .Values.auth }}
{{- $secrets := dict "tokens" $auth.tokenSecret "tls" $auth.tlsSecret "client-ca" $auth.clientCaSecret }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "tpubridge.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "tpubridge.selector" . | nindent 6 }}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  template:
    metadata:
      labels:
        {{- include "tpubridge.labels" . | nindent 8 }}
      annotations:
        {{- $scrape := dict "prometheus.io/scrape" "true" "prometheus.io/port" (toString .Values.listen.metricsPort) }}
        {{- merge dict .Values.podAnnotations $scrape | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "tpubridge.name" . }}
      automountServiceAccountToken: false
      # Links would set TPUBRIDGE_* variables of their own.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds 20 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "tpubridge.selector" . | nindent 14 }}
      containers:
        - name: tpubridge
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [serve]
          workingDir: /run/tpubridge
          env:
            {{- range $flag, $value := merge (include "tpubridge.settings" . | fromYaml) .Values.settings }}
            - name: TPUBRIDGE_{{ $flag | upper | replace "-" "_" }}
              {{- /* toJson keeps a large number out of scientific notation. */}}
              value: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}
            {{- end }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with .Values.cache.credentialsSecret }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          ports:
            - {name: grpc, containerPort: {{ .Values.listen.port }}}
            - {name: metrics, containerPort: {{ .Values.listen.metricsPort }}}
          # gRPC probes can't speak TLS, so they use the metrics port.
          startupProbe:
            grpc: {port: {{ .Values.listen.metricsPort }}}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            grpc: {port: {{ .Values.listen.metricsPort }}, service: tpubridge.v1.BridgeService}
            timeoutSeconds: 5
          livenessProbe:
            grpc: {port: {{ .Values.listen.metricsPort }}}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # The Service takes a moment to stop sending connections here.
            preStop:
              sleep: {seconds: 5}
          resources: {{ toJson .Values.resources }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: cache, mountPath: /run/tpubridge/cache}
            {{- range $volume, $secret := $secrets }}
            {{- if $secret }}
            - {name: {{ $volume }}, mountPath: /run/tpubridge/{{ $volume }}, readOnly: true}
            {{- end }}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: cache, emptyDir: {}}
        {{- range $volume, $secret := $secrets }}
        {{- if $secret }}
        - name: {{ $volume }}
          secret: {secretName: {{ quote $secret }}, defaultMode: 288} # 0440
        {{- end }}
        {{- end }}
