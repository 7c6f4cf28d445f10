global:
  scrape_interval: 10s
scrape_configs:
  - job_name: feedlabel
    # Compose's DNS gives an address for each replica.
    dns_sd_configs:
      - { names: [worker], type: A, port: 9464 }
