# Webhooks in and out, on local nodes. See docs/integrations/webhooks.md and alertmanager.md.
provisioners:
  here: { cloud: local }
pools:
  workers:
    maxNodes: 10
    machines:
      - { provisioner: here, type: process }
webhooks:
  ci: { kind: standard, pool: workers, secret: { env: CI_WEBHOOK_SECRET } }
  alerts: { kind: alertmanager, pool: workers, secret: { env: ALERTS_TOKEN }, nodes: 2 }
notifications:
  scheduler:
    url: http://127.0.0.1:9000/muster
    secret: { env: NOTIFY_SECRET }
    events: [node.registered, node.draining, node.terminated]
