# Scrapes two redis_exporters for each server, replicas included: your usual one, and one that was started with
# `-script exporter.lua`. A server refuses scripts while it loads its data, and an exporter whose script fails
# reports the server as down. So `redis_up` comes from the usual one alone.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: redis
    static_configs:
      - targets: ["127.0.0.1:9121"]

  - job_name: cacheshield
    static_configs:
      - targets: ["127.0.0.1:9122"]
    # redis_script_values{key="cacheshield_reads_total;state=hit"} becomes
    # cacheshield_reads_total{state="hit"}. Of the exporter's own metrics, those on the dashboard pass.
    metric_relabel_configs:
      - source_labels: [__name__]
        regex: redis_(script_values|memory_used_bytes|memory_max_bytes|evicted_keys_total)
        action: keep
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
