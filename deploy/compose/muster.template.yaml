# After a change, run `muster config reload`. A restart alone changes nothing.
cluster: muster
server:
  listen: 0.0.0.0:8443
  grpcListen: 0.0.0.0:50051
  publicUrl: https://PUBLIC_HOST:8443
  tls: { certFile: /run/secrets/server.pem, keyFile: /run/secrets/server-key.pem }
database: { file: /run/secrets/database-url }
secretKey: { file: /run/secrets/secret-key }
auth:
  tokens:
    - { name: admin, role: admin, token: { file: /run/secrets/admin-token } }
bootstrap:
  # Nodes trust this before they join.
  caBundle: { file: /run/secrets/ca.pem }

# `muster init --cloud NAME -` prints these two keys for a cloud. Its credentials go in private/cloud.env.
provisioners: {}
pools: {}
