# yaml-language-server: $schema=../schema/muster.schema.json
#
# One service over five clouds, with caps in nodes and in money. The ids and prices are placeholders.
#
#   muster config validate --config examples/multi-cloud.yaml
#   muster doctor --config examples/multi-cloud.yaml
cluster: lab

server:
  listen: 0.0.0.0:8443
  grpcListen: 0.0.0.0:50051
  publicUrl: https://muster.example.org:8443
  tls: { certFile: tls/server.pem, keyFile: tls/server-key.pem }

database: { env: MUSTER_DATABASE_URL }
secretKey: { env: MUSTER_SECRET_KEY }

auth:
  tokens:
    - { name: ops, role: admin, token: { env: MUSTER_ADMIN_TOKEN } }
    - { name: batch, role: scheduler, token: { env: SCHEDULER_TOKEN }, pools: [cpu, gpu] }
    - { name: prometheus, role: viewer, token: { file: tokens/prometheus } }

limits: { maxNodes: 500, maxCostPerHour: 400 }

bootstrap:
  caBundle: { file: tls/ca.pem }
  credentials:
    depot-token: { env: DEPOT_TOKEN }
  steps:
    - name: install-worker
      run: install-worker --name "$MUSTER_NODE_NAME" --token-file "$MUSTER_CREDENTIALS/depot-token"
  # Exit 0 while the node has work, and 1 when it has none.
  busyCheck: pgrep -u batch

provisioners:
  aws-east:
    cloud: aws
    region: us-east-1
    image: ami-0123456789abcdef0
    subnets: [subnet-0a, subnet-0b]
    rootDisk: { size: 100Gi }
    sharedFs:
      uri: "fs-01.efs.us-east-1.amazonaws.com:/"
      type: nfs4
      opts: nfsvers=4.1,hard
      destination: /shared
    maxGpus: 16
    tags: { team: research }

  azure-west:
    cloud: azure
    subscription: 00000000-0000-0000-0000-000000000000
    resourceGroup: muster
    region: westeurope
    image: Canonical:ubuntu-24_04-lts:server:latest
    subnet: muster-vnet/nodes
    sshPublicKey: { file: keys/id_ed25519.pub }

  gcp-central:
    cloud: gcp
    project: my-project
    zones: [us-central1-a, us-central1-b]
    image: projects/debian-cloud/global/images/family/debian-12
    subnet: default
    sharedFs: none
    auth: { keyFile: keys/service-account.json }

  oci-ashburn:
    cloud: oci
    region: us-ashburn-1
    compartment: ocid1.compartment.oc1..example
    availabilityDomains: ["Uocm:US-ASHBURN-AD-1"]
    image: ocid1.image.oc1.iad.example
    subnet: ocid1.subnet.oc1.iad.example
    sharedFs: none

  ovh-gra:
    cloud: ovh
    project: 0123456789abcdef0123456789abcdef
    region: GRA11
    image: Ubuntu 24.04
    auth:
      clientId: { env: OVH_CLIENT_ID }
      clientSecret: { env: OVH_CLIENT_SECRET }

pools:
  # Work that needs no shared filesystem runs wherever it is cheapest.
  cpu:
    maxNodes: 200
    maxCostPerHour: 30
    strategy: cheapest
    idleTimeout: 10m
    sharedFs: none
    reserved: { cpu: 0.25, memory: 512Mi }
    machines:
      - { provisioner: aws-east, type: m6i.large, market: spot }
      - { provisioner: azure-west, type: Standard_D2s_v5 }
      - { provisioner: gcp-central, type: e2-standard-2, costPerHour: 0.067 }
      - { provisioner: oci-ashburn, type: VM.Standard.E4.Flex, cpu: 2, memory: 8Gi, costPerHour: 0.037 }
      - { provisioner: ovh-gra, type: b3-8, costPerHour: 0.05 }

  # Spot first, and on-demand when there is none.
  gpu:
    maxNodes: 8
    idleTimeout: 5m
    maxAge: 7d
    onDrift: replace
    labels: { accelerator: l4 }
    machines:
      - { provisioner: aws-east, type: g6.xlarge, market: spot, image: ami-0fedcba9876543210 }
      - { provisioner: aws-east, type: g6.xlarge, image: ami-0fedcba9876543210 }
