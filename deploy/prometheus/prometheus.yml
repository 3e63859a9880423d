# What to add to your Prometheus. These targets are the admin ports that the Compose file publishes.
rule_files: [alerts.yml]

scrape_configs:
  # The alerts know tooltap by this name.
  - job_name: tooltap
    scrape_interval: 15s
    metrics_path: /metrics
    authorization:
      credentials_file: /etc/prometheus/tooltap-admin-token
    static_configs:
      - targets: ["127.0.0.1:7421", "127.0.0.1:7422"]
