version: v2
clean: true
inputs:
  - directory: proto
    paths: [proto/muster, proto/grpc, proto/clusterautoscaler]
plugins:
  - local: [node, node_modules/@bufbuild/protoc-gen-es/bin/protoc-gen-es]
    out: src/api/grpc/gen
    opt: [target=ts, import_extension=js]
