# `critical` means that agents' calls fail or records are lost; `warning`, that the experiment needs a look.
groups:
  - name: tooltap
    rules:
      - alert: TooltapDown
        expr: up{job="tooltap"} == 0 or absent(up{job="tooltap"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: A replica does not answer, or none is scraped.

      # Readiness stays up in this case, so nothing else tells of it.
      - alert: TooltapStateStoreDown
        expr: tooltap_state_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Valkey is out of reach, and calls that need run state are refused.

      - alert: TooltapStateErrors
        expr: increase(tooltap_state_errors_total[5m]) > 0 unless tooltap_state_up == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Valkey is reached, but requests to it keep failing. It may be full.

      - alert: TooltapRecordsLost
        expr: increase(tooltap_trace_lost_total[10m]) > 0
        labels: { severity: critical }
        annotations:
          summary: Records could not be kept, so some runs are incomplete.

      # A busy replica always has a little waiting.
      - alert: TooltapTraceBacklog
        expr: tooltap_trace_backlog_bytes > 16 * 1024 * 1024
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Records are piling up in the spool. PostgreSQL is down or slow.

      - alert: TooltapProxyErrors
        expr: >
          sum by (job, instance) (rate(tooltap_calls_total{status="proxy_error"}[5m]))
          / sum by (job, instance) (rate(tooltap_calls_total[5m])) > 0.01
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: tooltap itself fails over 1% of calls.

      - alert: TooltapUpstreamErrors
        expr: >
          sum by (job, instance) (rate(tooltap_calls_total{status="upstream_error"}[5m]))
          / sum by (job, instance) (rate(tooltap_calls_total[5m])) > 0.05
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: The tool server fails over 5% of calls.

      - alert: TooltapFaults
        expr: increase(tooltap_faults_total[10m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Treatments keep falling short. The trace says where.

      - alert: TooltapAtLimit
        expr: increase(tooltap_refused_total[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Requests keep meeting the limit on {{ $labels.limit }}.

      - alert: TooltapReloadFailed
        expr: increase(tooltap_reloads_total{outcome="failed"}[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: A new policy was refused, and the old one is still in force.

      # They differ for a while in every rollout.
      - alert: TooltapPoliciesDiffer
        expr: count by (job, experiment) (count by (job, experiment, hash) (tooltap_policy == 1)) > 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Replicas start new runs of {{ $labels.experiment }} under different policies.

      - alert: TooltapPaused
        expr: tooltap_paused == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: Experimental treatment has been paused for an hour.
