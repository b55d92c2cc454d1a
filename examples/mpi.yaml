# yaml-language-server: $schema=../schema/muster.schema.json
#
# Nodes for tightly coupled MPI jobs, on EC2 with EFA. The ids are placeholders. docs/gangs.md explains it.
#
#   muster scale mpi --add 8 --gang --wait
cluster: lab
server:
  # Where nodes reach Muster: a proxy that ends TLS, in front of 127.0.0.1:8080.
  publicUrl: https://muster.example.org

provisioners:
  aws-ohio:
    cloud: aws
    region: us-east-2
    # An image with the EFA driver, libfabric, Open MPI and an NFS client.
    image: ami-0123456789abcdef0
    subnets: [subnet-0123456789abcdef0]
    # EFA needs a group that lets all traffic in from, and out to, itself.
    securityGroups: [sg-0123456789abcdef0]
    networkInterfaces: [{ type: efa }]
    # aws ec2 create-placement-group --group-name mpi --strategy cluster
    # Such a group lives in one zone, so a fallback to another zone needs a group of its own.
    placement: mpi
    sharedFs:
      uri: "fs-0123456789abcdef0.efs.us-east-2.amazonaws.com:/"
      type: nfs4
      opts: nfsvers=4.1,hard,timeo=600,retrans=2,noresvport
      destination: /shared

pools:
  mpi:
    maxNodes: 32
    machines:
      - { provisioner: aws-ohio, type: hpc6a.48xlarge }
      - provisioner: aws-ohio
        type: c6in.32xlarge
        subnets: [subnet-0123456789abcdef1]
        placement: mpi-spare
        extra: { CpuOptions: { CoreCount: 64, ThreadsPerCore: 1 } }
    bootstrap:
      env:
        # The etc folder of the image's Open MPI.
        OPEN_MPI_ETC: /opt/amazon/openmpi/etc
      steps:
        # Without it, a job would fall back to TCP and only seem slow.
        - name: check-efa
          run: /opt/amazon/efa/bin/fi_info -p efa
        # Open MPI tries every interface that is up. Bridges such as docker0 and virbr0 have the same address on every
        # node, so a rank that dials one reaches its own node, and the job hangs. Naming the one real interface also
        # keeps out bridges that are made later.
        - name: pin-open-mpi
          run: |
            nic=$(ip -4 route show default | sed -n 's/.* dev \([^ ]*\).*/\1/p' | head -n 1)
            test -n "$nic"
            # The file may not end with a line end: Debian's doesn't.
            printf '\n%s = %s\n' btl_tcp_if_include "$nic" oob_tcp_if_include "$nic" \
              >>"$OPEN_MPI_ETC/openmpi-mca-params.conf"
      # mpirun starts orted (Open MPI 4) or prted (Open MPI 5) on the other nodes.
      busyCheck: pgrep -x 'mpirun|orted|prterun|prted'
