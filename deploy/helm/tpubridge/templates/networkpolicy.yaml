{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "tpubridge.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "tpubridge.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - from: {{ toJson .Values.networkPolicy.clients }}
      ports: [{port: {{ .Values.listen.port }}}]
    - from: {{ toJson .Values.networkPolicy.monitors }}
      ports: [{port: {{ .Values.listen.metricsPort }}}]
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- if .Values.cache.url }}
    - ports: [{port: 443}]
    {{- end }}
    {{- with .Values.networkPolicy.egress }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}
