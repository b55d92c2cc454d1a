# EC2 with an EFS share. docs/clouds/aws.md lists the keys and permissions.
cluster: lab
server:
  # Where nodes reach Muster: a proxy that ends TLS, in front of 127.0.0.1:8080.
  publicUrl: https://muster.example.org

provisioners:
  aws-east:
    cloud: aws
    region: us-east-1
    # The image needs cloud-init, and an NFS client to mount the share.
    image: ami-0123456789abcdef0
    subnets: [subnet-0123456789abcdef0, subnet-0123456789abcdef1]
    securityGroups: [sg-0123456789abcdef0]
    rootDisk: { size: 50Gi, type: gp3, encrypted: true }
    tags: { team: physics }
    sharedFs:
      uri: "fs-0123456789abcdef0.efs.us-east-1.amazonaws.com:/"
      type: nfs4
      opts: nfsvers=4.1,hard,timeo=600,retrans=2,noresvport
      destination: /shared

pools:
  cpu:
    maxNodes: 50
    machines:
      - { provisioner: aws-east, type: c6i.large, market: spot }
      - { provisioner: aws-east, type: m6i.large, market: spot }
      - { provisioner: aws-east, type: c6i.large }
  gpu:
    maxNodes: 4
    machines:
      - { provisioner: aws-east, type: g5.xlarge, rootDisk: { size: 200Gi, type: gp3, encrypted: true } }
  mpi:
    maxNodes: 16
    machines:
      - provisioner: aws-east
        type: c5n.18xlarge
        # aws ec2 create-placement-group --group-name close --strategy cluster
        placement: close
        # A cluster placement group lives in one zone.
        subnets: [subnet-0123456789abcdef0]
        # EFA needs a security group that lets all traffic in from, and out to, itself.
        networkInterfaces: [{ type: efa }]
        extra:
          CpuOptions: { CoreCount: 36, ThreadsPerCore: 1 }
