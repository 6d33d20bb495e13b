# Every worker reports the same depth for its queue, so depths take max, and
# what each worker counts for itself takes sum.
groups:
  - name: drover
    rules:
      # The depth also shows what the broker itself dead-lettered. The counter
      # still works where the login may not read the depth.
      - alert: DroverDeadLettersGrowing
        expr: |
          sum by (job, drover_consumer) (increase(drover_dead_lettered_total[10m])) > 0
          or max by (job, drover_consumer) (delta(drover_dead_letter_depth[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.drover_consumer }} has new dead letters. `drover dlq list` shows why."

      - alert: DroverMessagesStranded
        expr: sum by (job, drover_consumer) (increase(drover_stranded_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.drover_consumer }} has failed messages and no dead-letter queue that it may use."

      # Backlog over throughput needs no timestamps on messages, and is +Inf
      # when nothing finishes at all.
      - alert: DroverWaitTooLong
        expr: |
          max by (job, drover_consumer) (drover_backlog)
          / sum by (job, drover_consumer) (rate(drover_outcomes_total{drover_outcome=~"done|duplicate|dead"}[5m]))
          > 300
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.drover_consumer }} needs over 5 minutes to work through its backlog."

      - alert: DroverBreakerOpen
        expr: max by (job, drover_consumer) (drover_breaker_open) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Every message of {{ $labels.drover_consumer }} is failing, so only probes run."

      # The second line catches a consumer whose workers have all gone.
      - alert: DroverConsumerDown
        expr: |
          max by (job, drover_consumer) (drover_ready + drover_paused) == 0
          or (max by (job, drover_consumer) (last_over_time(drover_ready[1d])) unless max by (job, drover_consumer) (drover_ready))
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No worker is consuming {{ $labels.drover_consumer }}. /readyz says why."

      - alert: DroverReloadFailing
        expr: drover_reload_failing == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused a config change and runs the old config. Its log says why."
