# For `promtool test rules`. In each case the server `sick` must alert and the others must not.
rule_files:
  - alerts.yml
evaluation_interval: 1m

tests:
  - name: the hit ratio falls from 90% to 50%
    interval: 1m
    input_series:
      - { series: 'cacheshield_reads_total{instance="sick",state="hit"}', values: 0+900x60 54500+500x30 }
      - { series: 'cacheshield_reads_total{instance="sick",state="miss"}', values: 0+100x60 6500+500x30 }
      - { series: 'cacheshield_reads_total{instance="always-low",state="hit"}', values: 0+300x91 }
      - { series: 'cacheshield_reads_total{instance="always-low",state="miss"}', values: 0+700x91 }
      - { series: 'cacheshield_reads_total{instance="serves-stale",state="hit"}', values: 0+900x60 54000+0x30 }
      - { series: 'cacheshield_reads_total{instance="serves-stale",state="stale"}', values: 0+0x60 900+900x30 }
      - { series: 'cacheshield_reads_total{instance="idle",state="hit"}', values: 0+9x60 540+0x30 }
      - { series: 'cacheshield_reads_total{instance="idle",state="miss"}', values: 0+1x91 }
    alert_rule_test:
      - { eval_time: 60m, alertname: CacheshieldHitRatioFalling }
      - eval_time: 80m
        alertname: CacheshieldHitRatioFalling
        exp_alerts:
          - exp_labels: { instance: sick, severity: warning }
            exp_annotations:
              summary: The hit ratio on sick fell to 50%.
              description: Look for a flush, a failover, evictions or a change in key names.

  - name: a fifth of the loads fail
    interval: 1m
    input_series:
      - { series: 'cacheshield_grants_total{instance="sick"}', values: 0+100x20 }
      - { series: 'cacheshield_backoffs_total{instance="sick"}', values: 0+20x20 }
      - { series: 'cacheshield_grants_total{instance="well"}', values: 0+100x20 }
      - { series: 'cacheshield_backoffs_total{instance="well"}', values: 0+1x20 }
      - { series: 'cacheshield_grants_total{instance="idle"}', values: 0+0x20 }
      - { series: 'cacheshield_backoffs_total{instance="idle"}', values: 0+0x20 }
    alert_rule_test:
      - { eval_time: 3m, alertname: CacheshieldLoadsFailing }
      - eval_time: 15m
        alertname: CacheshieldLoadsFailing
        exp_alerts:
          - exp_labels: { instance: sick, severity: critical }
            exp_annotations:
              summary: 20% of the loads on sick fail.
              description: Loaders are releasing their leases with BACKOFF. CACHE.LOADS FAILED names their keys.

  - name: half of the loads never finish
    interval: 1m
    input_series:
      - { series: 'cacheshield_grants_total{instance="sick"}', values: 0+100x20 }
      - { series: 'cacheshield_overruns_total{instance="sick"}', values: 0+50x20 }
      - { series: 'cacheshield_grants_total{instance="deployed"}', values: 0+100x20 }
      - { series: 'cacheshield_overruns_total{instance="deployed"}', values: 0+0x11 8+0x8 }
      - { series: 'cacheshield_grants_total{instance="quiet-and-deployed"}', values: 0+2x20 }
      - { series: 'cacheshield_overruns_total{instance="quiet-and-deployed"}', values: 0+0x11 1+0x8 }
    alert_rule_test:
      - eval_time: 15m
        alertname: CacheshieldOriginHung
        exp_alerts:
          - exp_labels: { instance: sick, severity: critical }
            exp_annotations:
              summary: 50% of the loads on sick run out of time.
              description: The origin hangs, or is slower than its callers allow. CACHE.LOADS RUNNING and CACHE.LOADS SLOW name their keys.

  - name: a busy site's threads all hang for an hour and a half
    interval: 1m
    input_series:
      - { series: 'cacheshield_fills_total{instance="sick"}', values: 0+6000x10 60000+0x89 66000+6000x19 }
      - { series: 'cacheshield_overruns_total{instance="sick"}', values: 0+0x10 17+0x109 }
      - { series: 'cacheshield_primary{instance="sick"}', values: 1+0x120 }
      - { series: 'cacheshield_fills_total{instance="deployed"}', values: 0+6000x120 }
      - { series: 'cacheshield_overruns_total{instance="deployed"}', values: 0+0x10 17+0x109 }
      - { series: 'cacheshield_primary{instance="deployed"}', values: 1+0x120 }
      - { series: 'cacheshield_fills_total{instance="quiet"}', values: 0+1x10 10+0x109 }
      - { series: 'cacheshield_overruns_total{instance="quiet"}', values: 0+0x10 1+0x109 }
      - { series: 'cacheshield_primary{instance="quiet"}', values: 1+0x120 }
      - { series: 'cacheshield_fills_total{instance="demoted"}', values: 0+6000x10 60000+0x109 }
      - { series: 'cacheshield_overruns_total{instance="demoted"}', values: 0+0x10 17+0x109 }
      - { series: 'cacheshield_primary{instance="demoted"}', values: 1+0x10 0+0x109 }
      - { series: 'cacheshield_fills_total{instance="idle-later"}', values: 0+6000x20 120000+0x99 }
      - { series: 'cacheshield_overruns_total{instance="idle-later"}', values: 0+0x10 17+0x109 }
      - { series: 'cacheshield_primary{instance="idle-later"}', values: 1+0x120 }
    alert_rule_test:
      - eval_time: 25m
        alertname: CacheshieldLoadsStopped
        exp_alerts: &stopped
          - exp_labels: { instance: sick, severity: critical }
            exp_annotations:
              summary: Loads on sick overran, and none has finished since.
              description: The application's threads may all be stuck in the origin. CACHE.LOADS SLOW names their keys.
      - { eval_time: 100m, alertname: CacheshieldLoadsStopped, exp_alerts: *stopped }
      - { eval_time: 102m, alertname: CacheshieldLoadsStopped }

  - name: a limit stays full
    interval: 1m
    input_series:
      - { series: 'cacheshield_limit_refused_total{instance="sick"}', values: 0+600x20 }
      - { series: 'cacheshield_limit_refused_total{instance="warming-up"}', values: 0+6000x2 12000+0x17 }
    alert_rule_test:
      - eval_time: 15m
        alertname: CacheshieldLimitFull
        exp_alerts:
          - exp_labels: { instance: sick, severity: warning }
            exp_annotations:
              summary: A LIMIT on sick holds back 10 loads a second.
              description: The origin is at the bound that callers set. The dashboard shows which name is full, and CACHE.LOADS RUNNING which keys fill it.

  - name: a guard stays bypassed
    interval: 1m
    input_series:
      - { series: 'cacheshield_guard_bypasses_total{instance="sick"}', values: 0+5x20 }
      - { series: 'cacheshield_guard_bypasses_total{instance="rebuilt"}', values: 0+500x2 1000+0x17 }
    alert_rule_test:
      - eval_time: 15m
        alertname: CacheshieldGuardBypassed
        exp_alerts:
          - exp_labels: { instance: sick, severity: warning }
            exp_annotations:
              summary: A guard on sick lets every id through.
              description: Its filter is missing or not trusted. CACHE.INFO on the filter says why. Rebuild it.

  - name: one internal error
    interval: 1m
    input_series:
      - { series: 'cacheshield_panics_total{instance="sick"}', values: 0+0x5 1+0x5 }
      - { series: 'cacheshield_panics_total{instance="well"}', values: 0+0x11 }
    alert_rule_test:
      - eval_time: 7m
        alertname: CacheshieldInternalError
        exp_alerts:
          - exp_labels: { instance: sick, severity: critical }
            exp_annotations:
              summary: The module on sick caught an internal error.
              description: The server's log has the message. Please report it.

  - name: an exporter runs without the script
    interval: 1m
    input_series:
      - { series: 'up{job="cacheshield",instance="sick"}', values: 1+0x10 }
      - { series: 'up{job="cacheshield",instance="well"}', values: 1+0x10 }
      - { series: 'cacheshield_grants_total{job="cacheshield",instance="well"}', values: 0+1x10 }
    alert_rule_test:
      - eval_time: 8m
        alertname: CacheshieldMetricsMissing
        exp_alerts:
          - exp_labels: { job: cacheshield, instance: sick, severity: warning }
            exp_annotations:
              summary: sick reports no Cacheshield metrics.
              description: The exporter or its server is down, the module isn't loaded, or the exporter can't run exporter.lua.
