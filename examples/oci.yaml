# OCI Compute with a File Storage export. docs/clouds/oci.md lists the keys and the policy.
cluster: lab
server:
  # Where nodes reach Muster: a proxy that ends TLS, in front of 127.0.0.1:8080.
  publicUrl: https://muster.example.org

provisioners:
  # Without auth, credentials come from ~/.oci/config, or else from the host's instance principal.
  oci-ashburn:
    cloud: oci
    region: us-ashburn-1
    compartment: ocid1.compartment.oc1..example
    availabilityDomains: ["Uocm:US-ASHBURN-AD-1", "Uocm:US-ASHBURN-AD-2"]
    image: ocid1.image.oc1.iad.example
    subnet: ocid1.subnet.oc1.iad.example
    sharedFs: &export { uri: "10.0.0.5:/export", type: nfs, opts: "nfsvers=3,hard", destination: /shared }
  # A compute cluster lives in one availability domain.
  oci-rdma:
    cloud: oci
    region: us-ashburn-1
    compartment: ocid1.compartment.oc1..example-rdma
    availabilityDomains: ["Uocm:US-ASHBURN-AD-1"]
    image: ocid1.image.oc1.iad.example-hpc
    subnet: ocid1.subnet.oc1.iad.example
    placement: ocid1.computecluster.oc1.iad.example
    sharedFs: *export

pools:
  cpu:
    maxNodes: 50
    # cpu and memory size a flexible shape: 8 vCPUs are 4 OCPUs.
    machines:
      - { provisioner: oci-ashburn, type: VM.Standard.E4.Flex, cpu: 8, memory: 32Gi, market: spot }
      - { provisioner: oci-ashburn, type: VM.Standard.E5.Flex, cpu: 8, memory: 32Gi }
  mpi:
    maxNodes: 8
    # Bare metal is slow to boot.
    registrationTimeout: 30m
    machines:
      - { provisioner: oci-rdma, type: BM.Optimized3.36 }
