# Alerts with the label `scale: workers` hold nodes while they fire.
route:
  receiver: people
  routes:
    - receiver: muster
      matchers: ['scale="workers"']
      group_wait: 0s
      group_interval: 30s
      repeat_interval: 1h
receivers:
  - name: people
  - name: muster
    webhook_configs:
      - url: http://127.0.0.1:8080/v1/webhooks/alerts
        send_resolved: true
        http_config:
          authorization:
            credentials_file: /etc/prometheus/muster-token
