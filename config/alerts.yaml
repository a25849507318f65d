# Prometheus alert rules for processes that use redfence. docs/monitoring.md explains each.
groups:
  - name: redfence
    rules:
      - alert: RedfenceNoQuorum
        expr: redfence_seats_ready < redfence_seats_needed
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} can take no lock. Run `redfence doctor`."

      - alert: RedfenceRequestsFailing
        expr: increase(redfence_acquisitions_total{outcome="no_quorum"}[1m]) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Requests from {{ $labels.instance }} find no quorum. Run `redfence doctor`."

      - alert: RedfenceLockLost
        expr: increase(redfence_losses_total{reason!~"shutdown|broken"}[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} lost a lock ({{ $labels.reason }}). Its log says which."

      - alert: RedfenceNoSpareNode
        expr: redfence_seats_ready == redfence_seats_needed < redfence_seats
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "One more failure stops all locking. Restart no node."

      - alert: RedfenceNodeNotReady
        expr: redfence_node_state{state=~"down|lost|joining"} == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.node }} is {{ $labels.state }}. Run `redfence status`."

      - alert: RedfenceNodeRefusing
        expr: increase(redfence_node_errors_total[1m]) > 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.node }} answers with errors. Run `redfence doctor`."

      - alert: RedfenceNodeSlow
        expr: redfence_node_latency_seconds > 0.02
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.node }} is slow to answer {{ $labels.instance }}."

      - alert: RedfenceClockOff
        expr: abs(redfence_node_clock_offset_seconds) > 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The clock of {{ $labels.node }} is off. Check NTP."

      - alert: RedfenceWatchdogLate
        expr: increase(redfence_watchdog_late_total[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} was paused or overloaded, and renewed a lease late."
