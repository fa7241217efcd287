global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: fewsight
    dns_sd_configs: # an address for each replica
      - {names: [fewsight], type: A, port: 8000, refresh_interval: 10s}
