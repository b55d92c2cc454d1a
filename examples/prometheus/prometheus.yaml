rule_files:
  - alerts.yaml

scrape_configs:
  - job_name: muster
    authorization:
      # A token with the viewer role, and no `pools`.
      credentials_file: muster-token
    static_configs:
      # List every replica.
      - targets: ["127.0.0.1:8080"]
