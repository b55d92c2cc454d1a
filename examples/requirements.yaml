# Pools that say what they need, and leave the types to Muster. docs/machines.md explains the keys.
cluster: lab
server:
  publicUrl: https://muster.example.org

provisioners:
  aws-east:
    cloud: aws
    region: us-east-1
    # Canonical's newest image, for each architecture.
    image: { os: ubuntu-24.04 }
    # Or a list of ids, or `default`.
    subnets: { tags: { tier: compute } }
  gcp-west:
    cloud: gcp
    project: my-project
    zones: [us-west1-a, us-west1-b]
    image: { os: ubuntu-24.04 }
    subnet: default
    sharedFs: none

pools:
  batch:
    maxNodes: 200
    maxCostPerHour: 60
    # Nodes are replaced, a few at a time, when a newer image comes out.
    onDrift: replace
    busyFrom: claims
    machines:
      - provisioner: aws-east
        market: [spot, on-demand]
        require:
          cpu: { min: 8, max: 64 }
          memory: { min: 16Gi }
          types: ["c*", "m*", "r*"]
          exclude: ["*-flex.*"]
  gpu:
    maxNodes: 8
    machines:
      - { provisioner: gcp-west, require: { gpu: 1, gpuModel: L4 } }
      - { provisioner: aws-east, require: { gpu: 1, gpuModel: [L4, A10G] } }
