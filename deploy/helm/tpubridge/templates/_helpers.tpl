{{/* Short enough to take the suffix "-headless". */}}
{{- define "tpubridge.name" -}}
{{- $name := ternary .Release.Name (printf "%s-tpubridge" .Release.Name) (contains "tpubridge" .Release.Name) -}}
{{- $name | trunc 54 | trimSuffix "-" -}}
{{- end -}}

{{- define "tpubridge.selector" -}}
app.kubernetes.io/name: tpubridge
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "tpubridge.labels" -}}
{{ include "tpubridge.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "tpubridge.metadata" -}}
name: {{ include "tpubridge.name" . }}
labels:
  {{- include "tpubridge.labels" . | nindent 2 }}
{{- end -}}

{{/* The flags of `tpubridge serve`. Paths are relative to the container's workingDir. */}}
{{- define "tpubridge.settings" -}}
{{- $auth := .Values.auth -}}
{{- if and $auth.clientCaSecret (not $auth.tlsSecret) -}}
{{- fail "auth.clientCaSecret needs auth.tlsSecret" -}}
{{- end -}}
{{- if not (or $auth.tokenSecret $auth.clientCaSecret $auth.insecure) -}}
{{- fail "set auth.tokenSecret or auth.clientCaSecret, or serve anyone with auth.insecure" -}}
{{- end -}}
listen: {{ printf "%s:%d" .Values.listen.host (int .Values.listen.port) | quote }}
metrics: {{ printf "%s:%d" .Values.listen.host (int .Values.listen.metricsPort) | quote }}
workers: {{ .Values.workers }}
worker-memory: {{ .Values.workerMemory | quote }}
drain-timeout: {{ int .Values.drainSeconds }}s
cache: {{ .Values.cache.url | default "cache" | quote }}
cache-size: {{ .Values.cache.size | quote }}
cache-memory: {{ .Values.cache.memory | quote }}
insecure: {{ $auth.insecure }}
{{- with .Values.warm }}
warm: {{ join "," . | quote }}
{{- end }}
{{- if $auth.tokenSecret }}
token-file: tokens/tokens
{{- end }}
{{- if $auth.tlsSecret }}
tls-cert: tls/tls.crt
tls-key: tls/tls.key
{{- end }}
{{- if $auth.clientCaSecret }}
tls-client-ca: client-ca/ca.crt
{{- end }}
{{- end -}}
