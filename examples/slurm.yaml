# Cloud nodes for Slurm. The image has slurmd and munge installed. See docs/integrations/slurm.md.
cluster: hpc
server:
  publicUrl: https://muster.example.org
auth:
  tokens:
    - { name: ops, role: admin, token: { env: MUSTER_ADMIN_TOKEN } }
    - { name: slurm, role: scheduler, token: { env: SLURM_TOKEN }, pools: [cpu] }
provisioners:
  aws-east:
    cloud: aws
    region: us-east-1
    image: ami-0123456789abcdef0
    subnets: [subnet-0123456789abcdef0]
pools:
  cpu:
    maxNodes: 100
    slurm: { nodes: "cpu-[001-100]" }
    machines:
      - { provisioner: aws-east, type: c6i.large, cpu: 2, memory: 4Gi }
    bootstrap:
      credentials:
        munge-key: { file: munge.key }
      files:
        - { path: /etc/slurm/slurm.conf, source: { file: slurm.conf } }
      steps:
        - name: slurmd
          run: |
            install -o munge -g munge -m 400 "$MUSTER_CREDENTIALS/munge-key" /etc/munge/munge.key
            systemctl restart munge slurmd
      # Busy while it has a job, and also when the controller can't be asked.
      busyCheck: jobs=$(squeue -h -a -w "$(hostname -s)" -o %i) || exit 0; test -n "$jobs"
