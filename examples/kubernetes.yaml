# EC2 workers for a k3s cluster, sized by the Cluster Autoscaler.
# docs/integrations/kubernetes.md has the RBAC, and cluster-autoscaler.md beside it has the certificates.
cluster: lab
server:
  publicUrl: https://muster.example.org

kubernetes:
  kubeconfig: kubeconfig.yaml
  autoscaler:
    listen: 0.0.0.0:8086
    tls: { certFile: server.pem, keyFile: server.key, clientCaFile: ca.pem }

bootstrap:
  credentials:
    k3s-token: { env: K3S_TOKEN }
  steps:
    # The image has k3s installed, with its k3s-agent service disabled.
    # Start the k3s server with --disable-cloud-controller.
    # The EBS driver can't reach metadata from its pod, so it reads the instance and the region from the Node.
    - name: join-cluster
      run: |
        install -D -m 600 "$MUSTER_CREDENTIALS/k3s-token" /etc/rancher/k3s/token
        instance=$(cat /var/lib/cloud/data/instance-id)
        cat > /etc/rancher/k3s/config.yaml <<END
        server: https://k3s.example.org:6443
        token-file: /etc/rancher/k3s/token
        node-name: $MUSTER_NODE_NAME
        kubelet-arg: ["provider-id=aws:///$MUSTER_ZONE/$instance"]
        node-label: ["topology.kubernetes.io/region=us-east-1"]
        END
        systemctl enable --now k3s-agent

provisioners:
  aws-east:
    cloud: aws
    region: us-east-1
    image: ami-0123456789abcdef0
    subnets: [subnet-0123456789abcdef0, subnet-0123456789abcdef1]
    rootDisk: { size: 100Gi, type: gp3, encrypted: true }

pools:
  services:
    minNodes: 2
    maxNodes: 10
    registerOn: kubernetes
    reserved: { cpu: 0.1, memory: 1Gi, disk: 15Gi }
    # Services never end by themselves, so a node that is too old has its pods evicted.
    maxAge: 30d
    kubernetes: { evict: always }
    machines:
      - { provisioner: aws-east, type: m6i.xlarge }
  batch:
    maxNodes: 100
    registerOn: kubernetes
    reserved: { cpu: 0.1, memory: 2Gi, disk: 15Gi }
    labels: { workload: batch }
    machines:
      - { provisioner: aws-east, type: c6i.4xlarge, market: spot }
      - { provisioner: aws-east, type: c6i.4xlarge }
