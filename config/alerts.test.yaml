# promtool test rules config/alerts.test.yaml
#
# All is well for ten minutes, and then everything goes wrong.
rule_files: [alerts.yaml]
tests:
  - interval: 30s
    input_series:
      - { series: 'redfence_seats{namespace="a"}', values: 5x60 }
      - { series: 'redfence_seats_needed{namespace="a"}', values: 3x60 }
      - { series: 'redfence_seats_ready{namespace="a"}', values: 5x20 2x40 }
      - { series: 'redfence_seats{namespace="b"}', values: 5x60 }
      - { series: 'redfence_seats_needed{namespace="b"}', values: 3x60 }
      - { series: 'redfence_seats_ready{namespace="b"}', values: 4x20 3x40 }
      - { series: 'redfence_seats{namespace="single"}', values: 1x60 }
      - { series: 'redfence_seats_needed{namespace="single"}', values: 1x60 }
      - { series: 'redfence_seats_ready{namespace="single"}', values: 1x60 }
      - { series: 'redfence_acquisitions_total{outcome="busy"}', values: 0+1x60 }
      - { series: 'redfence_acquisitions_total{outcome="no_quorum"}', values: 0x20 1+1x40 }
      - { series: 'redfence_losses_total{reason="shutdown"}', values: 0+1x60 }
      - { series: 'redfence_losses_total{reason="not_renewed"}', values: 0x48 1x12 }
      - { series: 'redfence_node_state{state="ready"}', values: 1x20 0x40 }
      - { series: 'redfence_node_state{state="down"}', values: 0x20 1x40 }
      - { series: redfence_node_errors_total, values: 0x20 1+1x40 }
      - { series: redfence_node_latency_seconds, values: 0.001x20 0.1x40 }
      - { series: redfence_node_clock_offset_seconds, values: 0x20 -5x40 }
      - { series: redfence_watchdog_late_total, values: 0x20 1+1x40 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 10m, exp_samples: [] }
      - expr: count by (alertname, namespace) (ALERTS{alertstate="firing"})
        eval_time: 26m
        exp_samples:
          - { labels: '{alertname="RedfenceNoQuorum", namespace="a"}', value: 1 }
          - { labels: '{alertname="RedfenceNoSpareNode", namespace="b"}', value: 1 }
          - { labels: '{alertname="RedfenceRequestsFailing"}', value: 1 }
          - { labels: '{alertname="RedfenceLockLost"}', value: 1 }
          - { labels: '{alertname="RedfenceNodeNotReady"}', value: 1 }
          - { labels: '{alertname="RedfenceNodeRefusing"}', value: 1 }
          - { labels: '{alertname="RedfenceNodeSlow"}', value: 1 }
          - { labels: '{alertname="RedfenceClockOff"}', value: 1 }
          - { labels: '{alertname="RedfenceWatchdogLate"}', value: 1 }
