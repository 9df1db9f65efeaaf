# See docs/monitoring.md. Paths are relative to this file.
global:
  scrape_interval: 10s

scrape_configs:
  - job_name: crowdwatch
    static_configs:
      - targets: ["127.0.0.1:8080"]
    # For a console with users and TLS, give the name in its certificate as the target, and add:
    # scheme: https
    # basic_auth: {username: prometheus, password_file: console-password}
    # tls_config: {ca_file: console-ca.pem}

  # Only for Ray's Metrics tab. This file must then be in the folder that RAY_METRICS_OUTPUT_ROOT names.
  - job_name: ray
    authorization:
      credentials_file: ray-home/.ray/auth_token
    file_sd_configs:
      - files: [ray-home/ray/prom_metrics_service_discovery.json]
        refresh_interval: 10s
