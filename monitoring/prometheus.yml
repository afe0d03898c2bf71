# Scrapes a redis_exporter that was started with `-script exporter.lua`. Run one exporter for each
# server, replicas included, and list them all under `targets`.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: cacheshield
    static_configs:
      - targets: ["127.0.0.1:9121"]
    # redis_script_values{key="cacheshield_reads_total;state=hit"} becomes
    # cacheshield_reads_total{state="hit"}. The exporter's own metrics pass unchanged.
    metric_relabel_configs:
      - source_labels: [__name__, key]
        regex: redis_script_values;(cacheshield_\w+)(;.*)?
        target_label: __name__
      - source_labels: [__name__, key]
        regex: cacheshield_\w+;\w+;state=(.*)
        target_label: state
      - source_labels: [__name__, key]
        regex: cacheshield_\w+;\w+;le=(.*)
        target_label: le
      - source_labels: [__name__, key]
        regex: cacheshield_\w+;\w+;limit=(.*)
        target_label: limit
      - source_labels: [__name__]
        regex: cacheshield_\w+
        target_label: key
        replacement: ""
      # Newer exporters label each value with its script's file name.
      - source_labels: [__name__]
        regex: cacheshield_\w+
        target_label: filename
        replacement: ""
