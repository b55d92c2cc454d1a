{{- define "muster.name" -}}
{{- ternary .Release.Name (printf "%s-muster" .Release.Name) (contains "muster" .Release.Name) -}}
{{- end -}}

{{- define "muster.selector" -}}
app.kubernetes.io/name: muster
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "muster.metadata" -}}
name: {{ include "muster.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "muster.selector" . | nindent 2 }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end -}}

{{/* Empty unless the Cluster Autoscaler is served. */}}
{{- define "muster.autoscalerPort" -}}
{{- dig "kubernetes" "autoscaler" "listen" "" .Values.config | toString | splitList ":" | last -}}
{{- end -}}

{{/* Defaults are set whole: merged as values are, { env: A } over { file: B } would keep both. */}}
{{- define "muster.config" -}}
{{- $admin := dict "name" "admin" "role" "admin" "token" (dict "file" "admin-token") -}}
{{- $config := dict "database" (dict "file" "database-url") "secretKey" (dict "file" "secret-key") "auth" (dict "tokens" (list $admin)) -}}
{{- range $key, $value := deepCopy .Values.config -}}
  {{- $_ := set $config $key $value -}}
{{- end -}}
{{- if not (kindIs "map" $config.database) -}}
  {{- fail "config.database must refer to a secret that holds a postgres:// URL. Leave it out, and put the URL in the key database-url of existingSecret" -}}
{{- end -}}
{{- $server := $config.server | default dict -}}
{{- range $key, $address := dict "listen" "0.0.0.0:8080" "grpcListen" "0.0.0.0:50051" -}}
  {{- if ne (get $server $key | default $address | toString) $address -}}
    {{- fail (printf "config.server.%s is set by the chart. Leave it out, and choose ports under service" $key) -}}
  {{- end -}}
  {{- $_ := set $server $key $address -}}
{{- end -}}
{{- set $config "server" $server | toYaml -}}
{{- end -}}
