apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "tpubridge.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
