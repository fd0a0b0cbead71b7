global:
  scrape_interval: 15s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: liverecall
    dns_sd_configs:
      - { names: [worker, trainer], type: A, port: 9100 }
