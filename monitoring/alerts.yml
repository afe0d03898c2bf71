groups:
  - name: cacheshield
    rules:
      # A read that is answered `pending` or `noinbox` is counted again when it gets its real answer.
      - record: instance:cacheshield_reads:rate5m
        expr: sum without (state) (rate(cacheshield_reads_total{state!~"pending|noinbox"}[5m]))

      # Stale values and negative entries spare the origin just as hits do.
      - record: instance:cacheshield_hit_ratio:rate5m
        expr: >
          sum without (state) (rate(cacheshield_reads_total{state=~"hit|stale|null"}[5m]))
          / (instance:cacheshield_reads:rate5m > 0)

      # The yardstick is the server's own past, since a good ratio differs from one workload to the next.
      - alert: CacheshieldHitRatioFalling
        expr: >
          instance:cacheshield_hit_ratio:rate5m
            < 0.8 * avg_over_time(instance:cacheshield_hit_ratio:rate5m[6h] offset 15m)
          and instance:cacheshield_reads:rate5m > 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The hit ratio on {{ $labels.instance }} fell to {{ $value | humanizePercentage }}.
          description: Look for a flush, a failover, evictions or a change in key names.

      - alert: CacheshieldLoadsFailing
        expr: rate(cacheshield_backoffs_total[5m]) / rate(cacheshield_grants_total[5m]) > 0.05
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of the loads on {{ $labels.instance }} fail."
          description: Loaders are releasing their leases with BACKOFF. CACHE.LOADS FAILED names their keys.

      # A hung origin fails no load, so the alert above stays silent. Overruns must come more than once,
      # since one killed process or one failover can end a large share of a quiet server's loads.
      - alert: CacheshieldOriginHung
        expr: rate(cacheshield_overruns_total[5m]) / rate(cacheshield_grants_total[5m]) > 0.05 and changes(cacheshield_overruns_total[5m]) > 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of the loads on {{ $labels.instance }} run out of time."
          description: The origin hangs, or is slower than its callers allow. CACHE.LOADS RUNNING and CACHE.LOADS SLOW name their keys.

      # Once hung loaders have taken every thread, no load starts, and the share above fades. This alert then
      # keeps itself firing until the next fill. A primary that was demoted has overruns and no fills too.
      - alert: CacheshieldLoadsStopped
        expr: >
          cacheshield_primary == 1
          and on (job, instance) (
            increase(cacheshield_overruns_total[5m]) > 0 and rate(cacheshield_fills_total[1h]) > 0.1
            or ALERTS{alertname="CacheshieldLoadsStopped", alertstate="firing"}
          )
          unless increase(cacheshield_fills_total[2m]) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: Loads on {{ $labels.instance }} overran, and none has finished since.
          description: The application's threads may all be stuck in the origin. CACHE.LOADS SLOW names their keys.

      - alert: CacheshieldLimitFull
        expr: rate(cacheshield_limit_refused_total[5m]) > 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: A LIMIT on {{ $labels.instance }} holds back {{ $value | humanize }} loads a second.
          description: The origin is at the bound that callers set. The dashboard shows which name is full, and CACHE.LOADS RUNNING which keys fill it.

      - alert: CacheshieldGuardBypassed
        expr: rate(cacheshield_guard_bypasses_total[5m]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: A guard on {{ $labels.instance }} lets every id through.
          description: Its filter is missing or not trusted. CACHE.INFO on the filter says why. Rebuild it.

      - alert: CacheshieldInternalError
        expr: increase(cacheshield_panics_total[15m]) > 0
        labels:
          severity: critical
        annotations:
          summary: The module on {{ $labels.instance }} caught an internal error.
          description: The server's log has the message. Please report it.

      # Without this one, a lost script or module would silence every alert above.
      - alert: CacheshieldMetricsMissing
        expr: up{job="cacheshield"} unless on (job, instance) cacheshield_grants_total
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} reports no Cacheshield metrics."
          description: The exporter or its server is down, the module isn't loaded, or the exporter can't run exporter.lua.
