apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "muster.metadata" . | nindent 2 }}
data:
  muster.yaml: |
    {{- include "muster.config" . | nindent 4 }}
