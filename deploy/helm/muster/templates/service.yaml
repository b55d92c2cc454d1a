apiVersion: v1
kind: Service
metadata:
  {{- include "muster.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "muster.selector" . | nindent 4 }}
  ports:
    - { name: http, port: {{ .Values.service.httpPort }}, targetPort: http }
    - { name: grpc, port: {{ .Values.service.grpcPort }}, targetPort: grpc }
    {{- with include "muster.autoscalerPort" . }}
    - { name: autoscaler, port: {{ . }}, targetPort: autoscaler }
    {{- end }}
