version: v2
modules:
  - path: proto
lint:
  use: [STANDARD]
  # The service is named Provisioner, and its calls answer with shared resources such as Node and Pool.
  except: [SERVICE_SUFFIX, RPC_RESPONSE_STANDARD_NAME, RPC_REQUEST_RESPONSE_UNIQUE]
  # These names are fixed by gRPC and by the Cluster Autoscaler.
  ignore: [proto/grpc, proto/clusterautoscaler]
breaking:
  use: [WIRE_JSON]
