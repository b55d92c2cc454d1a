# Compute Engine with a Filestore share. docs/clouds/gcp.md lists the keys and permissions.
cluster: lab
server:
  # Where nodes reach Muster: a proxy that ends TLS, in front of 127.0.0.1:8080.
  publicUrl: https://muster.example.org

provisioners:
  gcp-central:
    cloud: gcp
    project: my-project
    zones: [us-central1-a, us-central1-b]
    # The image needs an NFS client to mount the share.
    image: projects/cloud-hpc-image-public/global/images/family/hpc-rocky-linux-8
    subnet: default
    # A service account without roles, so that each node can prove who it is.
    identity: muster-node@my-project.iam.gserviceaccount.com
    rootDisk: { size: 50Gi, type: pd-balanced }
    sharedFs: { uri: "10.0.0.2:/share", type: nfs, opts: "vers=3,hard", destination: /shared }

bootstrap:
  attestation: required

pools:
  cpu:
    maxNodes: 50
    machines:
      - { provisioner: gcp-central, type: n2-standard-4, market: spot }
      - { provisioner: gcp-central, type: n2-standard-4 }
  gpu:
    maxNodes: 4
    machines:
      - provisioner: gcp-central
        type: n1-standard-8
        accelerators: [{ type: nvidia-tesla-t4, count: 1 }]
  mpi:
    maxNodes: 16
    machines:
      - provisioner: gcp-central
        type: c2-standard-60
        # gcloud compute resource-policies create group-placement close --collocation collocated --region us-central1
        placement: close
        networkInterfaces: [{ type: gvnic }]
        extra:
          instanceProperties:
            networkPerformanceConfig: { totalEgressBandwidthTier: TIER_1 }
