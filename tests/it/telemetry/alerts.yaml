# Tests for `promtool test rules`. In each, one pool is in trouble, one only for a moment, and one never.
rule_files: [../../../charts/hostpool/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      # The leader changes half way.
      - {series: 'hostpool_pool_sink_degraded_pods{pool="a/ill", pod="x"}', values: 0 1 1 1 stale}
      - {series: 'hostpool_pool_sink_degraded_pods{pool="a/ill", pod="y"}', values: _ _ _ _ 1 1 1}
      - {series: 'hostpool_pool_sink_degraded_pods{pool="a/brief"}', values: 0 1 1 0 1 1 1}
      - {series: 'hostpool_pool_sink_degraded_pods{pool="a/well"}', values: 0x6}
    alert_rule_test:
      - {alertname: HostpoolSinkDegraded, eval_time: 5m}
      - alertname: HostpoolSinkDegraded
        eval_time: 6m
        exp_alerts:
          - exp_labels: {pool: a/ill, severity: warning}
            exp_annotations:
              summary: The event sink of a/ill refuses events.
              description: Runs go on, and their events wait. `hostpool events status` has the sink's answer.

  - interval: 1m
    input_series:
      - {series: 'hostpool_pool_dead_letters{pool="a/ill"}', values: 0 0 3x40}
      - {series: 'hostpool_pool_dead_letters{pool="a/brief"}', values: 0 2 0x40}
      - {series: 'hostpool_pool_dead_letters{pool="a/shrinking"}', values: 9 9 4x40}
    alert_rule_test:
      - alertname: HostpoolDeadLettersGrowing
        eval_time: 3m
        exp_alerts:
          - exp_labels: {pool: a/ill, severity: warning}
            exp_annotations:
              summary: Pool a/ill is giving up on events.
              description: It has 3 dead letters. Repair the receiver, then run `hostpool events replay`.
      - {alertname: HostpoolDeadLettersGrowing, eval_time: 35m}

  - interval: 1m
    input_series:
      - {series: 'hostpool_pool_unserved_runs{pool="a/ill"}', values: 41x6}
      - {series: 'hostpool_pool_unserved_runs{pool="a/brief"}', values: 5 5 0x4}
      - {series: 'hostpool_pool_unserved_runs{pool="a/well"}', values: 0x6}
    alert_rule_test:
      - {alertname: HostpoolUnservedRuns, eval_time: 1m}
      - alertname: HostpoolUnservedRuns
        eval_time: 6m
        exp_alerts:
          - exp_labels: {pool: a/ill, severity: critical}
            exp_annotations:
              summary: Nothing can execute some open runs of a/ill.
              description: 41 runs are on versions that no revision serves. `hostpool pool why` lists them.

  - interval: 1m
    input_series:
      - {series: 'hostpool_pool_stalled{pool="a/ill"}', values: 1x6}
      - {series: 'hostpool_pool_stalled{pool="a/brief"}', values: 1 1 0x4}
      - {series: 'hostpool_pool_stalled{pool="a/well"}', values: 0x6}
    alert_rule_test:
      - {alertname: HostpoolRolloutStalled, eval_time: 1m}
      - alertname: HostpoolRolloutStalled
        eval_time: 6m
        exp_alerts:
          - exp_labels: {pool: a/ill, severity: warning}
            exp_annotations:
              summary: Pool a/ill cannot reach its spec.
              description: Its current revision, if it has one, goes on serving. `hostpool pool why` has the reason.

  - interval: 1m
    input_series:
      - {series: 'hostpool_pool_backlog_age_seconds{pool="a/ill"}', values: 0+60x12}
      - {series: 'hostpool_pool_backlog_age_seconds{pool="a/brief"}', values: 0+60x8 0x3}
      - {series: 'hostpool_pool_backlog_age_seconds{pool="a/well"}', values: 200x12}
    alert_rule_test:
      - {alertname: HostpoolBacklogAgeing, eval_time: 8m}
      - alertname: HostpoolBacklogAgeing
        eval_time: 12m
        exp_alerts:
          - exp_labels: {pool: a/ill, severity: warning}
            exp_annotations:
              summary: Jobs of a/ill wait too long for a slot.
              description: The oldest has waited 12m 0s. Add replicas or slots.

  - interval: 1m
    input_series:
      - {series: 'hostpool_pool_database_reachable{pool="a/ill"}', values: 0x6}
      - {series: 'hostpool_pool_database_reachable{pool="a/brief"}', values: 0 0 1x4}
      - {series: 'hostpool_pool_database_reachable{pool="a/well"}', values: 1x6}
    alert_rule_test:
      - {alertname: HostpoolDatabaseUnreachable, eval_time: 1m}
      - alertname: HostpoolDatabaseUnreachable
        eval_time: 6m
        exp_alerts:
          - exp_labels: {pool: a/ill, severity: critical}
            exp_annotations:
              summary: The operator cannot read the database of a/ill.
              description: Nothing is scaled, promoted or retired meanwhile. `hostpool pool why` has the cause.

  - interval: 1m
    input_series:
      - {series: 'hostpool_operator_leader{pod="x"}', values: 1x6 stale}
      - {series: 'hostpool_operator_leader{pod="y"}', values: 0x13}
    alert_rule_test:
      - {alertname: HostpoolNoOperator, eval_time: 11m}
      - alertname: HostpoolNoOperator
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No hostpool operator is leading, or none is scraped.
              description: Workers go on, but pools are not scaled or rolled out, and their alerts cannot fire.

  - interval: 1m
    input_series:
      - {series: 'hostpool_pool_disconnected_pods{pool="a/ill"}', values: 2x6}
      - {series: 'hostpool_pool_disconnected_pods{pool="a/brief"}', values: 2 2 0x4}
      - {series: 'hostpool_pool_disconnected_pods{pool="a/well"}', values: 0x6}
    alert_rule_test:
      - {alertname: HostpoolWorkersDisconnected, eval_time: 1m}
      - alertname: HostpoolWorkersDisconnected
        eval_time: 6m
        exp_alerts:
          - exp_labels: {pool: a/ill, severity: critical}
            exp_annotations:
              summary: Workers of a/ill do not reach the database.
              description: 2 pods are ready but execute nothing. Their logs have the cause.

  - interval: 1m
    input_series:
      - {series: 'hostpool_pool_revision_broken{pool="a/ill"}', values: 1x6}
      - {series: 'hostpool_pool_revision_broken{pool="a/brief"}', values: 1 1 0x4}
      - {series: 'hostpool_pool_revision_broken{pool="a/well"}', values: 0x6}
    alert_rule_test:
      - {alertname: HostpoolRevisionBroken, eval_time: 1m}
      - alertname: HostpoolRevisionBroken
        eval_time: 6m
        exp_alerts:
          - exp_labels: {pool: a/ill, severity: critical}
            exp_annotations:
              summary: A revision of a/ill cannot execute its runs.
              description: Its pods cannot start, or their image's tag has moved. `hostpool pool why` has the cause.

  - interval: 1m
    input_series:
      - {series: 'hostpool_runs_total{pool="a/p", workflow="ill", status="failed"}', values: 0+10x12}
      - {series: 'hostpool_runs_total{pool="a/p", workflow="ill", status="completed"}', values: 0+10x12}
      - {series: 'hostpool_runs_total{pool="a/p", workflow="quiet", status="failed"}', values: 0 1 2x10}
      - {series: 'hostpool_runs_total{pool="a/p", workflow="well", status="failed"}', values: 0+10x12}
      - {series: 'hostpool_runs_total{pool="a/p", workflow="well", status="completed"}', values: 0+90x12}
    alert_rule_test:
      - {alertname: HostpoolRunsFailing, eval_time: 1m}
      - alertname: HostpoolRunsFailing
        eval_time: 6m
        exp_alerts:
          - exp_labels: {pool: a/p, workflow: ill, severity: critical}
            exp_annotations:
              summary: Runs of ill are failing.
              description: 50% of those that ended in the last 10 minutes failed.
