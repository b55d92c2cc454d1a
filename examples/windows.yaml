# Windows build agents on AWS. See docs/windows.md.
cluster: ci
server:
  publicUrl: https://muster.example.org
provisioners:
  aws-east:
    cloud: aws
    region: us-east-1
    image: resolve:ssm:/aws/service/ami-windows-latest/Windows_Server-2022-English-Full-Base
    subnets: [subnet-0123456789abcdef0]
pools:
  windows:
    os: windows
    maxNodes: 10
    registrationTimeout: 30m      # Windows starts slowly, and this boot has a reboot in it
    idleTimeout: 20m
    machines:
      - { provisioner: aws-east, type: m6i.xlarge }
    sharedFs:                     # appears as C:\shared
      uri: //files.example.org/builds
      type: cifs
      opts: domain=example,username=ci,credentials=share-password
      destination: /shared
    bootstrap:
      credentials:
        share-password: { env: SHARE_PASSWORD }
        depot-token: { env: DEPOT_TOKEN }
      steps:
        - name: containers
          run: Install-WindowsFeature Containers
          reboot: true
        - name: install-worker
          run: |
            & "$env:MUSTER_SHARED_FS\install-worker.exe" --token-file "$env:MUSTER_CREDENTIALS\depot-token"
      busyCheck: |
        if (Get-Process job-runner -ErrorAction SilentlyContinue) { exit 0 }
        exit 1
      onDrain: |
        & $env:MUSTER_WAIT_IDLE
        Stop-Service worker
