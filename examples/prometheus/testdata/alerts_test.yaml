rule_files: [../alerts.yaml]
evaluation_interval: 1m
tests:
  - name: new dead letters alert, and old ones do not
    interval: 1m
    input_series:
      - series: 'drover_dead_lettered_total{job="j", instance="a", drover_consumer="ours"}'
        values: 0x10 1x30
      - series: 'drover_dead_letter_depth{job="j", instance="a", drover_consumer="native"}'
        values: 0x10 1x30
      - series: 'drover_dead_lettered_total{job="j", instance="a", drover_consumer="old"}'
        values: 7x40
      - series: 'drover_dead_letter_depth{job="j", instance="a", drover_consumer="old"}'
        values: 7x40
    alert_rule_test:
      - alertname: DroverDeadLettersGrowing
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: j, drover_consumer: ours, severity: warning}
            exp_annotations: {summary: "ours has new dead letters. `drover dlq list` shows why."}
          - exp_labels: {job: j, drover_consumer: native, severity: warning}
            exp_annotations: {summary: "native has new dead letters. `drover dlq list` shows why."}
      - alertname: DroverDeadLettersGrowing
        eval_time: 30m

  - name: stranded messages
    interval: 1m
    input_series:
      - series: 'drover_stranded_total{job="j", instance="a", drover_consumer="stuck"}'
        values: 0x5 1x10
      - series: 'drover_stranded_total{job="j", instance="a", drover_consumer="fine"}'
        values: 0x15
    alert_rule_test:
      - alertname: DroverMessagesStranded
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: j, drover_consumer: stuck, severity: warning}
            exp_annotations: {summary: "stuck has failed messages and no dead-letter queue that it may use."}

  - name: the wait counts one backlog against all workers
    interval: 1m
    input_series:
      - series: 'drover_backlog{job="j", instance="a", drover_consumer="slow"}'
        values: 500x20
      - series: 'drover_outcomes_total{job="j", instance="a", drover_consumer="slow", drover_outcome="done"}'
        values: 0+60x20
      - series: 'drover_backlog{job="j", instance="a", drover_consumer="stalled"}'
        values: 1x20
      - series: 'drover_outcomes_total{job="j", instance="a", drover_consumer="stalled", drover_outcome="done"}'
        values: 0x20
      - series: 'drover_backlog{job="j", instance="a", drover_consumer="idle"}'
        values: 0x20
      - series: 'drover_outcomes_total{job="j", instance="a", drover_consumer="idle", drover_outcome="done"}'
        values: 0x20
      - series: 'drover_backlog{job="j", instance="a", drover_consumer="shared"}'
        values: 500x20
      - series: 'drover_outcomes_total{job="j", instance="a", drover_consumer="shared", drover_outcome="done"}'
        values: 0+60x20
      - series: 'drover_backlog{job="j", instance="b", drover_consumer="shared"}'
        values: 500x20
      - series: 'drover_outcomes_total{job="j", instance="b", drover_consumer="shared", drover_outcome="done"}'
        values: 0+60x20
    alert_rule_test:
      - alertname: DroverWaitTooLong
        eval_time: 5m
      - alertname: DroverWaitTooLong
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: j, drover_consumer: slow, severity: warning}
            exp_annotations: {summary: "slow needs over 5 minutes to work through its backlog."}
          - exp_labels: {job: j, drover_consumer: stalled, severity: warning}
            exp_annotations: {summary: "stalled needs over 5 minutes to work through its backlog."}

  - name: a breaker that stays open
    interval: 1m
    input_series:
      - series: 'drover_breaker_open{job="j", instance="a", drover_consumer="outage"}'
        values: 0 1 1 1 1
      - series: 'drover_breaker_open{job="j", instance="a", drover_consumer="blip"}'
        values: 0 0 0 0 1
    alert_rule_test:
      - alertname: DroverBreakerOpen
        eval_time: 4m
        exp_alerts:
          - exp_labels: {job: j, drover_consumer: outage, severity: critical}
            exp_annotations: {summary: "Every message of outage is failing, so only probes run."}

  - name: down means that no worker consumes, and that nobody paused it
    interval: 1m
    input_series:
      - series: 'drover_ready{job="j", instance="a", drover_consumer="down"}'
        values: 0x20
      - series: 'drover_paused{job="j", instance="a", drover_consumer="down"}'
        values: 0x20
      - series: 'drover_ready{job="j", instance="a", drover_consumer="gone"}'
        values: 1 1 stale
      - series: 'drover_ready{job="j", instance="a", drover_consumer="resting"}'
        values: 0x20
      - series: 'drover_paused{job="j", instance="a", drover_consumer="resting"}'
        values: 1x20
      - series: 'drover_ready{job="j", instance="a", drover_consumer="half"}'
        values: 0x20
      - series: 'drover_paused{job="j", instance="a", drover_consumer="half"}'
        values: 0x20
      - series: 'drover_ready{job="j", instance="b", drover_consumer="half"}'
        values: 1x20
      - series: 'drover_paused{job="j", instance="b", drover_consumer="half"}'
        values: 0x20
    alert_rule_test:
      - alertname: DroverConsumerDown
        eval_time: 4m
      - alertname: DroverConsumerDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: j, drover_consumer: down, severity: critical}
            exp_annotations: {summary: "No worker is consuming down. /readyz says why."}
          - exp_labels: {job: j, drover_consumer: gone, severity: critical}
            exp_annotations: {summary: "No worker is consuming gone. /readyz says why."}

  - name: a refused config that is not mended
    interval: 1m
    input_series:
      - series: 'drover_reload_failing{job="j", instance="a"}'
        values: 0 1x10
      - series: 'drover_reload_failing{job="j", instance="b"}'
        values: 0 1 0x10
    alert_rule_test:
      - alertname: DroverReloadFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: j, instance: a, severity: warning}
            exp_annotations: {summary: "a refused a config change and runs the old config. Its log says why."}
