apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "muster.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
