# Three hosts that you own are filled first, and the rest of the pool goes to AWS. See docs/clouds/ssh.md.
cluster: lab
server:
  publicUrl: https://muster.example.org
provisioners:
  rack:
    cloud: ssh
    user: muster                  # root, or a user with sudo and no password
    auth: { privateKey: { env: RACK_SSH_KEY } }
    maxNodes: 3                   # as many as there are hosts, so that the fourth node goes straight to AWS
    hosts:                        # each hostKey is the host's /etc/ssh/ssh_host_ed25519_key.pub
      - address: node1.example.org
        hostKey: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIKZgdTQvbo4g2f2DIfaD/mDKB3aFiOKEKWStgBpkYs8h
      - address: node2.example.org
        hostKey: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIJOc+DrdAd/W4SZQL4rcR/v5TQOvysIdRszpgRUdyAuL
      - address: 192.0.2.13:2222
        hostKey: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIKCLqA8Th8wK7RWtNbDj5kQnCFtx/YI/KG/QD6jMJ1nB
  aws-east:
    cloud: aws
    region: us-east-1
    image: ami-0123456789abcdef0
    subnets: [subnet-0123456789abcdef0]
pools:
  cpu:
    maxNodes: 20
    onDrift: replace
    disruptionBudget: 1           # over own hosts and cloud nodes together
    machines:
      - { provisioner: rack, type: host }
      - { provisioner: aws-east, type: c6i.4xlarge }
    bootstrap:
      credentials:
        depot-token: { env: DEPOT_TOKEN }
      steps:
        - name: start-worker
          run: |
            install-worker --token-file "$MUSTER_CREDENTIALS/depot-token"
            systemctl enable --now worker
      busyCheck: pgrep -x job-runner
      teardown:                   # only on own hosts, and also after a boot that failed half way
        - name: stop-worker
          run: |
            if systemctl cat worker >/dev/null 2>&1; then systemctl disable --now worker; fi
            rm -rf /var/lib/worker
