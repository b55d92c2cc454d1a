# OVHcloud instances, and nodes of Managed Kubernetes. See docs/clouds/ovh.md and docs/clouds/ovh-mks.md.
cluster: lab
server:
  # Where nodes reach Muster: a proxy that ends TLS, in front of 127.0.0.1:8080.
  publicUrl: https://muster.example.org

provisioners:
  ovh-gra:
    cloud: ovh
    project: 0123456789abcdef0123456789abcdef
    region: GRA11
    image: Ubuntu 24.04
    sshKey: ops
    networkInterfaces: [{ network: backend }]
    auth:
      applicationKey: { env: OVH_APPLICATION_KEY }
      applicationSecret: { env: OVH_APPLICATION_SECRET }
      consumerKey: { env: OVH_CONSUMER_KEY }
  ovh-kube:
    cloud: ovh-mks
    project: 0123456789abcdef0123456789abcdef
    kubeId: 00000000-0000-0000-0000-000000000000
    auth:
      clientId: { env: OVH_CLIENT_ID }
      clientSecret: { env: OVH_CLIENT_SECRET }

pools:
  cpu:
    maxNodes: 20
    machines:
      # Muster reads no prices from OVHcloud. These stand for your own.
      - { provisioner: ovh-gra, type: c3-8, costPerHour: 0.1 }
      - { provisioner: ovh-gra, type: b3-16, costPerHour: 0.11 }
  kube-gpu:
    maxNodes: 4
    machines:
      - provisioner: ovh-kube
        type: l4-90
        tags: { accelerator: l4 }
        taints: [{ key: nvidia.com/gpu, effect: NoSchedule }]
