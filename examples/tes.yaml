# Workers for Funnel, and for Cromwell through it. docs/integrations/tes.md lists the keys.
cluster: lab
server:
  publicUrl: https://muster.example.org

tes:
  funnel:
    url: https://funnel.example.org
    auth: { username: muster, password: { env: FUNNEL_PASSWORD } }

bootstrap:
  credentials:
    funnel-config: { file: funnel-node.yaml }
  steps:
    # The image has Docker and Funnel. The node's file sets Worker.WorkDir to /var/lib/funnel/work.
    - name: start-funnel
      run: |
        install -D -m 600 "$MUSTER_CREDENTIALS/funnel-config" /etc/funnel/node.yaml
        mkdir -p /var/lib/funnel/work
        systemd-run --unit funnel-node funnel node run --config /etc/funnel/node.yaml
  # A task has a folder there from before its inputs are fetched until its outputs are stored.
  busyCheck: tasks=$(ls /var/lib/funnel/work) || exit 2; test -n "$tasks"
  # On SIGHUP, Funnel's node finishes its tasks and takes no more. The tasks' own processes must not get the signal.
  onDrain: systemctl kill --kill-who=main --signal=SIGHUP funnel-node

provisioners:
  aws-east:
    cloud: aws
    region: us-east-1
    image: ami-0123456789abcdef0
    subnets: [subnet-0123456789abcdef0, subnet-0123456789abcdef1]
    rootDisk: { size: 500Gi, type: gp3, encrypted: true }

pools:
  standard:
    maxNodes: 50
    idleTimeout: 5m
    reserved: { memory: 2Gi, disk: 20Gi }
    machines:
      - { provisioner: aws-east, type: m6i.2xlarge, market: spot }
      - { provisioner: aws-east, type: m6i.2xlarge }
  # For tasks that are retried with more memory.
  high-memory:
    maxNodes: 5
    idleTimeout: 5m
    reserved: { memory: 6Gi, disk: 20Gi }
    machines:
      - { provisioner: aws-east, type: r6i.8xlarge }
