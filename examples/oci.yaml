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

# Oracle's images admit only SSH, so slurmd and MPI can't be reached until the subnet is let in. The subnet's security
# list must allow it too. The firewall is not reloaded or flushed: its other rules keep the iSCSI boot volume attached.
bootstrap:
  env: { SUBNET: 10.0.0.0/24 }
  steps:
    - name: open-subnet
      run: |
        if firewall-cmd --state >/dev/null 2>&1; then  # Oracle Linux
          firewall-cmd --zone=trusted --add-source="$SUBNET"
          firewall-cmd --zone=trusted --add-source="$SUBNET" --permanent
        elif [ -f /etc/iptables/rules.v4 ]; then       # Ubuntu
          iptables -I INPUT -s "$SUBNET" -j ACCEPT
          sed -i "0,/^-A INPUT/s||-A INPUT -s $SUBNET -j ACCEPT\n&|" /etc/iptables/rules.v4
        fi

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
