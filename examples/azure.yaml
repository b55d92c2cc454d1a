# Azure VMs with an Azure Files share. docs/clouds/azure.md lists the keys and permissions.
cluster: lab
server:
  # Where nodes reach Muster: a proxy that ends TLS, in front of 127.0.0.1:8080.
  publicUrl: https://muster.example.org

provisioners:
  azure-west:
    cloud: azure
    subscription: 00000000-0000-0000-0000-000000000000
    resourceGroup: muster
    region: westeurope
    zones: [1, 2, 3]
    # The image needs an NFS client to mount the share.
    image: microsoft-dsvm:ubuntu-hpc:2204:latest
    subnet: muster-vnet/nodes
    sshPublicKey: { file: id_ed25519.pub }
    rootDisk: { size: 64Gi, type: Premium_LRS }
    sharedFs:
      uri: "myaccount.file.core.windows.net:/myaccount/share"
      type: nfs
      opts: vers=4,minorversion=1,sec=sys
      destination: /shared

pools:
  cpu:
    maxNodes: 50
    machines:
      - { provisioner: azure-west, type: Standard_D4s_v5, market: spot }
      - { provisioner: azure-west, type: Standard_D4s_v5 }
  mpi:
    maxNodes: 16
    machines:
      - provisioner: azure-west
        type: Standard_HB120rs_v3
        zones: [1]
        # az ppg create --resource-group muster --name close
        placement: close
        networkInterfaces: [{ accelerated: true }]
        # InfiniBand joins only the VMs of one scale set or availability set. This is an empty, flexible scale set.
        extra:
          virtualMachineScaleSet:
            id: /subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/muster/providers/Microsoft.Compute/virtualMachineScaleSets/mpi
  windows:
    maxNodes: 10
    os: windows
    sharedFs: none
    machines:
      - provisioner: azure-west
        type: Standard_D4s_v5
        image: MicrosoftWindowsServer:WindowsServer:2022-datacenter-g2:latest
        rootDisk: { size: 128Gi }
