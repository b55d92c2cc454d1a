# yaml-language-server: $schema=../schema/muster.schema.json
#
# Runs as it is, with no account: each node is a process on this machine.
#
#   muster serve --config examples/local.yaml
#   muster scale workers --add 2 --wait --config examples/local.yaml
cluster: demo

provisioners:
  here:
    cloud: local

pools:
  workers:
    maxNodes: 8
    idleTimeout: 10m
    machines:
      - { provisioner: here, type: process, cpu: 2, memory: 4Gi, costPerHour: 0.05 }
    bootstrap:
      env:
        QUEUE: default
      steps:
        - name: greet
          run: |
            echo "$MUSTER_NODE_NAME serves the queue $QUEUE"
            echo "in the pool $MUSTER_POOL"
      # Exit 0 while the node has work, and 1 when it has none. These nodes never have any.
      busyCheck: exit 1
