# Prometheus alert rules. Each has an entry in docs/runbook.md.
# `max by (pool)` keeps an alert going when another operator pod becomes the leader.
groups:
  - name: hostpool
    rules:
      - alert: HostpoolSinkDegraded
        expr: max by (pool) (hostpool_pool_sink_degraded_pods) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The event sink of {{ $labels.pool }} refuses events.
          description: Runs go on, and their events wait. `hostpool events status` has the sink's answer.

      - alert: HostpoolDeadLettersGrowing
        expr: |
          max by (pool) (hostpool_pool_dead_letters)
            > max by (pool) (min_over_time(hostpool_pool_dead_letters[30m]))
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} is giving up on events.
          description: It has {{ $value }} dead letters. Repair the receiver, then run `hostpool events replay`.

      - alert: HostpoolUnservedRuns
        expr: max by (pool) (hostpool_pool_unserved_runs) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Nothing can execute some open runs of {{ $labels.pool }}.
          description: '{{ $value }} runs are on versions that no revision serves. `hostpool pool why` lists them.'

      - alert: HostpoolRolloutStalled
        expr: max by (pool) (hostpool_pool_stalled) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} cannot reach its spec.
          description: Its current revision, if it has one, goes on serving. `hostpool pool why` has the reason.

      - alert: HostpoolBacklogAgeing
        expr: max by (pool) (hostpool_pool_backlog_age_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Jobs of {{ $labels.pool }} wait too long for a slot.
          description: The oldest has waited {{ $value | humanizeDuration }}. Add replicas or slots.

      - alert: HostpoolDatabaseUnreachable
        expr: max by (pool) (hostpool_pool_database_reachable) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The operator cannot read the database of {{ $labels.pool }}.
          description: Nothing is scaled, promoted or retired meanwhile. `hostpool pool why` has the cause.

      - alert: HostpoolWorkersDisconnected
        expr: max by (pool) (hostpool_pool_disconnected_pods) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Workers of {{ $labels.pool }} do not reach the database.
          description: '{{ $value }} pods are ready but execute nothing. Their logs have the cause.'

      - alert: HostpoolRevisionBroken
        expr: max by (pool) (hostpool_pool_revision_broken) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A revision of {{ $labels.pool }} cannot execute its runs.
          description: Its pods cannot start, or their image's tag has moved. `hostpool pool why` has the cause.

      # From the workers' metrics. A few failures in a quiet workflow are not enough.
      - alert: HostpoolRunsFailing
        expr: |
          sum by (pool, workflow) (increase(hostpool_runs_total{status="failed"}[10m]))
            / sum by (pool, workflow) (increase(hostpool_runs_total[10m])) > 0.2
          and sum by (pool, workflow) (increase(hostpool_runs_total{status="failed"}[10m])) >= 5
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Runs of {{ $labels.workflow }} are failing.
          description: '{{ $value | humanizePercentage }} of those that ended in the last 10 minutes failed.'

      # Only the leader reports on pools, so without one the alerts on its metrics are silent.
      - alert: HostpoolNoOperator
        expr: absent(hostpool_operator_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No hostpool operator is leading, or none is scraped.
          description: Workers go on, but pools are not scaled or rolled out, and their alerts cannot fire.
