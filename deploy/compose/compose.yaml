# Three replicas on PostgreSQL, behind one address. docs/replicas.md has the rest.
#
#   ./setup.sh muster.example.org
#   docker compose up --build --detach --wait
name: muster

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: muster
      POSTGRES_PASSWORD_FILE: /run/secrets/postgres-password
    secrets: [postgres-password]
    volumes:
      - ledger:/var/lib/postgresql/data
    networks: [database]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=muster]
      interval: 5s
      start_period: 1m

  muster:
    build: ../..
    command: [serve]
    restart: unless-stopped
    init: true
    deploy:
      replicas: 3
    environment:
      MUSTER_CONFIG: /etc/muster/muster.yaml
    # The clouds' credentials, for the { env: NAME } of the configuration.
    env_file: [private/cloud.env]
    secrets: [database-url, secret-key, admin-token, ca.pem, server.pem, server-key.pem]
    volumes:
      # A folder, because an editor replaces a file, and a mounted file would stay the old one.
      - ./config:/etc/muster:ro
    networks: [default, database]
    depends_on:
      postgres: { condition: service_healthy }
    # Time for the cloud calls in flight to be answered.
    stop_grace_period: 30s
    healthcheck:
      test:
        - CMD
        - node
        - --eval
        - >-
          https.get('https://127.0.0.1:8443/readyz', { ca: fs.readFileSync('/run/secrets/ca.pem') },
          (answer) => process.exit(answer.statusCode === 200 ? 0 : 1))
      interval: 10s
      start_period: 1m

  balancer:
    image: haproxy:3.2
    restart: unless-stopped
    ports: ["8443:8443", "50051:50051"]
    secrets: [ca.pem]
    volumes:
      - ./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro
    depends_on:
      muster: { condition: service_healthy }

networks:
  database: { internal: true }

volumes:
  ledger:

secrets:
  postgres-password: { file: private/postgres-password }
  database-url: { file: private/database-url }
  secret-key: { file: private/secret-key }
  admin-token: { file: private/admin-token }
  ca.pem: { file: private/ca.pem }
  server.pem: { file: private/server.pem }
  server-key.pem: { file: private/server-key.pem }
