{{- /* The headless one lists the pods, for clients that balance calls themselves. */}}
{{- range $suffix := list "" "-headless" }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "tpubridge.name" $ }}{{ $suffix }}
  labels:
    {{- include "tpubridge.labels" $ | nindent 4 }}
spec:
  {{- if $suffix }}
  clusterIP: None
  {{- end }}
  selector:
    {{- include "tpubridge.selector" $ | nindent 4 }}
  ports:
    - name: grpc
      port: {{ $.Values.listen.port }}
      targetPort: grpc
      appProtocol: {{ if $.Values.auth.tlsSecret }}tls{{ else }}grpc{{ end }}
{{- end }}
