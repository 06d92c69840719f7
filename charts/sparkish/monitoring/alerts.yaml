# Prometheus alerting rules by name. templates/prometheus-rule.yaml substitutes the upper-case variables.
# Every expression aggregates over pods, so that an alert has the same labels under any leader.

SparkishOperatorDown:
  # The Service selects only the leader, so without one there is no target whose `up` could be 0.
  expr: absent(sparkish_leader{$RELEASE} == 1)
  for: 5m
  labels: {severity: critical, namespace: $NAMESPACE}
  annotations:
    summary: The Sparkish operator is down or has no leader.
    description: No app, executor or scheduled run starts. Check the operator's pods and their logs.

SparkishReconcileErrors:
  # A failed reconcile is retried within 15 s, so a persistent error occurs in every window.
  expr: sum(rate(sparkish_failed_passes_total{$RELEASE}[5m])) * 60 > 1
  for: 15m
  labels: {severity: warning, namespace: $NAMESPACE}
  annotations:
    summary: The Sparkish operator's reconciles keep failing.
    description: '{{ $value | printf "%.0f" }} reconciles fail per minute. The operator''s log has the errors.'

SparkishAppsFailing:
  # The failed apps of 30 minutes, if they are at least 3 and outnumber the complete ones. increase() would
  # miss the first app of each series, whose first sample is 1. A new or reset series counts in full.
  expr: |-
    sum by (namespace) (
      last_over_time(sparkish_apps_finished_total{$RELEASE, reason!~"Succeeded|Killed"}[30m])
        - last_over_time(sparkish_apps_finished_total{$RELEASE}[1h] offset 30m) >= 0
      or last_over_time(sparkish_apps_finished_total{$RELEASE, reason!~"Succeeded|Killed"}[30m])
    ) >= 3 > (
      sum by (namespace) (
        last_over_time(sparkish_apps_finished_total{$RELEASE, reason="Succeeded"}[30m])
          - last_over_time(sparkish_apps_finished_total{$RELEASE}[1h] offset 30m) >= 0
        or last_over_time(sparkish_apps_finished_total{$RELEASE, reason="Succeeded"}[30m])
      )
      or 0 * sum by (namespace) (last_over_time(sparkish_apps_finished_total{$RELEASE}[30m]))
    )
  labels: {severity: warning}
  annotations:
    summary: Most Sparkish apps of a namespace fail.
    description: >-
      {{ $value }} apps failed in 30 minutes. See `kubectl get sparkishapps -n {{ $labels.namespace }} -o wide`.

SparkishAppWaitingTooLong:
  expr: |-
    time() - min by (namespace) (sparkish_waiting_since_timestamp_seconds{$RELEASE}) > $MAX_WAIT_SECONDS
  labels: {severity: warning}
  annotations:
    summary: A Sparkish app has not started.
    description: >-
      An app has waited for {{ $value | humanizeDuration }}.
      See `kubectl get sparkishapps -n {{ $labels.namespace }} -o wide`.

SparkishScheduleLate:
  expr: |-
    time() - max by (namespace, schedule) (sparkish_schedule_next_run_timestamp_seconds{$RELEASE})
      > $MAX_SCHEDULE_DELAY_SECONDS
  labels: {severity: warning}
  annotations:
    summary: A scheduled Sparkish run has not started.
    description: >-
      The run was due {{ $value | humanizeDuration }} ago.
      See `kubectl describe scheduledsparkishapp -n {{ $labels.namespace }} {{ $labels.schedule }}`.

SparkishScheduleNotReady:
  expr: max by (namespace, schedule) (sparkish_schedule_ready{$RELEASE}) == 0
  for: 5m
  labels: {severity: warning}
  annotations:
    summary: A Sparkish schedule cannot create its runs.
    description: See `kubectl describe scheduledsparkishapp -n {{ $labels.namespace }} {{ $labels.schedule }}`.

SparkishScheduleFailing:
  # The range keeps the alert from resolving and firing again while the operator restarts.
  # A suspended schedule has no next run, which could resolve the alert.
  expr: |-
    max by (namespace, schedule) (last_over_time(sparkish_schedule_last_run_failed{$RELEASE}[5m])) == 1
    and on (namespace, schedule) last_over_time(sparkish_schedule_next_run_timestamp_seconds{$RELEASE}[5m])
  labels: {severity: warning}
  annotations:
    summary: The latest run of a Sparkish schedule failed.
    description: >-
      See `kubectl get sparkishapps -n {{ $labels.namespace }} -l sparkish.io/schedule-name={{ $labels.schedule }} -o wide`.
