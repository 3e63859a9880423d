# promtool test rules alerts_test.yml. Each case has a series that must fire, beside one that must not.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a replica is down, and another was only restarted
    interval: 1m
    input_series:
      - { series: 'up{job="tooltap",instance="a"}', values: 0+0x10 }
      - { series: 'up{job="tooltap",instance="b"}', values: 1 1 1 1 0 0 1x4 }
    alert_rule_test:
      - alertname: TooltapDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, job: tooltap, instance: a }
            exp_annotations:
              summary: A replica does not answer, or none is scraped.

  - name: nothing is scraped
    interval: 1m
    input_series:
      - { series: 'up{job="other"}', values: 1x10 }
    alert_rule_test:
      - alertname: TooltapDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, job: tooltap }
            exp_annotations:
              summary: A replica does not answer, or none is scraped.

  - name: Valkey is down for one replica
    interval: 1m
    input_series:
      - { series: 'tooltap_state_up{job="tooltap",instance="a"}', values: 0+0x10 }
      - { series: 'tooltap_state_up{job="tooltap",instance="b"}', values: 1x10 }
    alert_rule_test:
      - alertname: TooltapStateStoreDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, job: tooltap, instance: a }
            exp_annotations:
              summary: Valkey is out of reach, and calls that need run state are refused.

  - name: errors count only while Valkey is reached
    interval: 1m
    input_series:
      - { series: 'tooltap_state_errors_total{job="tooltap",instance="a"}', values: 0+1x20 }
      - { series: 'tooltap_state_up{job="tooltap",instance="a"}', values: 1x20 }
      - { series: 'tooltap_state_errors_total{job="tooltap",instance="b"}', values: 0+1x20 }
      - { series: 'tooltap_state_up{job="tooltap",instance="b"}', values: 0+0x20 }
    alert_rule_test:
      - alertname: TooltapStateErrors
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, job: tooltap, instance: a }
            exp_annotations:
              summary: Valkey is reached, but requests to it keep failing. It may be full.

  - name: one new loss counts, and old ones do not
    interval: 1m
    input_series:
      - { series: 'tooltap_trace_lost_total{job="tooltap",instance="a"}', values: 0 0 0 1x5 }
      - { series: 'tooltap_trace_lost_total{job="tooltap",instance="b"}', values: 7x8 }
    alert_rule_test:
      - alertname: TooltapRecordsLost
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, job: tooltap, instance: a }
            exp_annotations:
              summary: Records could not be kept, so some runs are incomplete.

  - name: a spool grows, and another is only busy
    interval: 1m
    input_series:
      - { series: 'tooltap_trace_backlog_bytes{job="tooltap",instance="a"}', values: 0+10000000x20 }
      - { series: 'tooltap_trace_backlog_bytes{job="tooltap",instance="b"}', values: 500000x20 }
    alert_rule_test:
      - alertname: TooltapTraceBacklog
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, job: tooltap, instance: a }
            exp_annotations:
              summary: Records are piling up in the spool. PostgreSQL is down or slow.

  - name: proxy_error is a share of all calls
    interval: 1m
    input_series:
      - { series: 'tooltap_calls_total{job="tooltap",instance="a",status="ok"}', values: 0+980x20 }
      - { series: 'tooltap_calls_total{job="tooltap",instance="a",status="proxy_error"}', values: 0+20x20 }
      - { series: 'tooltap_calls_total{job="tooltap",instance="b",status="ok"}', values: 0+995x20 }
      - { series: 'tooltap_calls_total{job="tooltap",instance="b",status="proxy_error"}', values: 0+5x20 }
    alert_rule_test:
      - alertname: TooltapProxyErrors
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: critical, job: tooltap, instance: a }
            exp_annotations:
              summary: tooltap itself fails over 1% of calls.

  - name: upstream_error is a share of all calls
    interval: 1m
    input_series:
      - { series: 'tooltap_calls_total{job="tooltap",instance="a",status="ok"}', values: 0+920x20 }
      - { series: 'tooltap_calls_total{job="tooltap",instance="a",status="upstream_error"}', values: 0+80x20 }
      - { series: 'tooltap_calls_total{job="tooltap",instance="b",status="ok"}', values: 0+970x20 }
      - { series: 'tooltap_calls_total{job="tooltap",instance="b",status="upstream_error"}', values: 0+30x20 }
    alert_rule_test:
      - alertname: TooltapUpstreamErrors
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: critical, job: tooltap, instance: a }
            exp_annotations:
              summary: The tool server fails over 5% of calls.

  - name: faults go on, or were only one
    interval: 1m
    input_series:
      - { series: 'tooltap_faults_total{job="tooltap",instance="a"}', values: 0+1x30 }
      - { series: 'tooltap_faults_total{job="tooltap",instance="b"}', values: 0+0x14 1x15 }
    alert_rule_test:
      - alertname: TooltapFaults
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, job: tooltap, instance: a }
            exp_annotations:
              summary: Treatments keep falling short. The trace says where.

  - name: a limit is met again and again, or once
    interval: 1m
    input_series:
      - { series: 'tooltap_refused_total{job="tooltap",instance="a",limit="runs"}', values: 0+1x20 }
      - { series: 'tooltap_refused_total{job="tooltap",instance="a",limit="depth"}', values: 0+0x11 1x8 }
    alert_rule_test:
      - alertname: TooltapAtLimit
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, job: tooltap, instance: a, limit: runs }
            exp_annotations:
              summary: Requests keep meeting the limit on runs.

  - name: only a failed reload counts
    interval: 1m
    input_series:
      - { series: 'tooltap_reloads_total{job="tooltap",instance="a",outcome="failed"}', values: 0 0 1x5 }
      - { series: 'tooltap_reloads_total{job="tooltap",instance="b",outcome="ok"}', values: 0 0 1x5 }
    alert_rule_test:
      - alertname: TooltapReloadFailed
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, job: tooltap, instance: a, outcome: failed }
            exp_annotations:
              summary: A new policy was refused, and the old one is still in force.

  - name: replicas differ on one experiment, and agree on another
    interval: 1m
    input_series:
      - { series: 'tooltap_policy{job="tooltap",instance="a",experiment="x",hash="1"}', values: 1x40 }
      - { series: 'tooltap_policy{job="tooltap",instance="b",experiment="x",hash="2"}', values: 1x40 }
      - { series: 'tooltap_policy{job="tooltap",instance="c",experiment="y",hash="3"}', values: 1x40 }
      - { series: 'tooltap_policy{job="tooltap",instance="d",experiment="y",hash="3"}', values: 1x40 }
    alert_rule_test:
      - alertname: TooltapPoliciesDiffer
        eval_time: 35m
        exp_alerts:
          - exp_labels: { severity: warning, job: tooltap, experiment: x }
            exp_annotations:
              summary: Replicas start new runs of x under different policies.

  - name: a pause is long, or has just begun
    interval: 1m
    input_series:
      - { series: 'tooltap_paused{job="tooltap",instance="a"}', values: 1x70 }
      - { series: 'tooltap_paused{job="tooltap",instance="b"}', values: 0+0x40 1x29 }
    alert_rule_test:
      - alertname: TooltapPaused
        eval_time: 65m
        exp_alerts:
          - exp_labels: { severity: warning, job: tooltap, instance: a }
            exp_annotations:
              summary: Experimental treatment has been paused for an hour.
