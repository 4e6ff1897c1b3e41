# Scrapes the example. From this directory:
#   go run . &
#   prometheus --config.file=prometheus.yml --web.listen-address=127.0.0.1:9090 --storage.tsdb.path="$(mktemp -d)"
global:
  scrape_interval: 1s
  evaluation_interval: 1s
rule_files: [../alerts.yml]
scrape_configs:
  - job_name: shop
    static_configs:
      - targets: ["127.0.0.1:2112"]
