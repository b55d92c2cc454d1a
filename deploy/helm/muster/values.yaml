image:
  # Required: where you pushed the image that the Dockerfile builds.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

replicas: 2

# A Secret that you make, with the keys database-url, secret-key and admin-token.
# Each of its keys is a file beside muster.yaml, so `config` can refer to any other as { file: KEY }.
existingSecret: muster

# muster.yaml, which is kept in a ConfigMap. The chart sets server.listen and server.grpcListen,
# and fills in database, secretKey and auth where they are absent.
# A change takes effect only after `muster config reload`.
config: {}

# More variables, as in a container's spec.
env: []
envFrom: []

service:
  type: ClusterIP
  httpPort: 8080
  grpcPort: 50051
  annotations: {}

# Annotations and labels are how a pod gets a cloud identity.
serviceAccount:
  annotations: {}
podAnnotations: {}
podLabels: {}

resources:
  requests: { cpu: 250m, memory: 512Mi }

# Keep Muster off the nodes that it provisions.
nodeSelector: {}
tolerations: []
