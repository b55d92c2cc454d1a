{{- $scheme := ternary "HTTP" "HTTPS" (empty (dig "server" "tls" "" .Values.config)) -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "muster.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels:
      {{- include "muster.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "muster.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- /* After a rollout every replica has the new file, so any of them can publish it. */}}
        {{- merge (dict "checksum/config" (include "muster.config" . | sha256sum)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "muster.name" . }}
      automountServiceAccountToken: {{ dig "kubernetes" "inCluster" false .Values.config }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: 90
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "muster.selector" . | nindent 14 }}
      containers:
        - name: muster
          {{- $repository := required "Set image.repository to where you pushed Muster's image" .Values.image.repository }}
          image: {{ printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [serve]
          env: {{ prepend .Values.env (dict "name" "MUSTER_CONFIG" "value" "/etc/muster/muster.yaml") | toJson }}
          envFrom: {{ toJson .Values.envFrom }}
          ports:
            - { name: http, containerPort: 8080 }
            - { name: grpc, containerPort: 50051 }
            {{- with include "muster.autoscalerPort" . }}
            - { name: autoscaler, containerPort: {{ . }} }
            {{- end }}
          {{- /* Only readiness depends on the database: a restart would not bring it back. */}}
          startupProbe:
            httpGet: { path: /healthz, port: http, scheme: {{ $scheme }} }
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: http, scheme: {{ $scheme }} }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: http, scheme: {{ $scheme }} }
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            {{- /* Requests keep coming until every node's proxy has dropped the pod. */}}
            preStop:
              exec: { command: [sleep, '5'] }
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/muster, readOnly: true }
            - { name: home, mountPath: /var/lib/muster }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: config
          projected:
            defaultMode: 288 # 0440
            sources:
              - configMap: { name: {{ include "muster.name" . }} }
              - secret: { name: {{ quote .Values.existingSecret }} }
        - { name: home, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
