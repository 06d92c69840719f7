# A Grafana dashboard. templates/grafana-dashboard.yaml converts it to JSON.
uid: sparkish
title: Sparkish
tags: [sparkish]
schemaVersion: 39
time: {from: now-24h, to: now}
refresh: 1m
graphTooltip: 1
templating:
  list:
    - {name: datasource, label: Data source, type: datasource, query: prometheus}
    - &variable
      name: release
      label: Release
      type: query
      datasource: &datasource {type: prometheus, uid: "${datasource}"}
      query: label_values(sparkish_leader, sparkish_release)
      refresh: 2
      multi: true
      includeAll: true
      # Also matches the series of a scrape without the ServiceMonitor, which lack the label.
      allValue: .*
      current: {text: All, value: $__all}
    - <<: *variable
      name: namespace
      label: Namespace
      query: label_values(sparkish_apps{sparkish_release=~"$release"}, namespace)
panels:
  - id: 1
    title: Leaders
    description: One per release. Without a leader, no app starts.
    type: stat
    datasource: *datasource
    gridPos: {x: 0, "y": 0, w: 6, h: 4}
    fieldConfig:
      defaults:
        thresholds: {mode: absolute, steps: [{color: red, value: null}, {color: green, value: 1}]}
    targets:
      - {refId: A, instant: true, expr: 'sum(sparkish_leader{sparkish_release=~"$release"}) or vector(0)'}
  - id: 2
    title: Running apps
    type: stat
    datasource: *datasource
    gridPos: {x: 6, "y": 0, w: 6, h: 4}
    fieldConfig:
      defaults: {color: &neutralColor {mode: fixed, fixedColor: text}, noValue: "0"}
    targets:
      - refId: A
        instant: true
        expr: sum(sparkish_apps{sparkish_release=~"$release", namespace=~"$namespace", state="Running"})
  - id: 3
    title: Longest current wait
    description: Of the apps whose script has not started.
    type: stat
    datasource: *datasource
    gridPos: {x: 12, "y": 0, w: 6, h: 4}
    fieldConfig:
      defaults: {color: *neutralColor, unit: s, noValue: none}
    targets:
      - refId: A
        instant: true
        expr: time() - min(sparkish_waiting_since_timestamp_seconds{sparkish_release=~"$release", namespace=~"$namespace"})
  - id: 4
    title: Schedules whose latest run failed
    type: stat
    datasource: *datasource
    gridPos: {x: 18, "y": 0, w: 6, h: 4}
    fieldConfig:
      defaults:
        noValue: "0"
        thresholds: {mode: absolute, steps: [{color: green, value: null}, {color: red, value: 1}]}
    targets:
      - refId: A
        instant: true
        expr: sum(sparkish_schedule_last_run_failed{sparkish_release=~"$release", namespace=~"$namespace"})
  - id: 5
    title: Unfinished apps
    type: timeseries
    datasource: *datasource
    gridPos: {x: 0, "y": 4, w: 12, h: 8}
    fieldConfig: &stackedCounts
      defaults: {min: 0, decimals: 0, custom: {fillOpacity: 30, stacking: {mode: normal}}}
    targets:
      - refId: A
        legendFormat: "{{state}}"
        expr: sum by (state) (sparkish_apps{sparkish_release=~"$release", namespace=~"$namespace", state!~"Complete|Failed"})
  - id: 6
    title: Finished apps
    type: timeseries
    datasource: *datasource
    gridPos: {x: 12, "y": 4, w: 12, h: 8}
    interval: 5m
    fieldConfig:
      defaults: {min: 0, decimals: 0, custom: {drawStyle: bars, fillOpacity: 80, stacking: {mode: normal}}}
    targets:
      - refId: A
        legendFormat: "{{reason}}"
        # increase() would miss the first app of each series. A new or reset series counts in full.
        expr: |-
          sum by (reason) (
            last_over_time(sparkish_apps_finished_total{sparkish_release=~"$release", namespace=~"$namespace"}[$__interval])
              - last_over_time(sparkish_apps_finished_total[1h] offset $__interval) >= 0
            or last_over_time(sparkish_apps_finished_total{sparkish_release=~"$release", namespace=~"$namespace"}[$__interval])
          )
  - id: 7
    title: Executors
    type: timeseries
    datasource: *datasource
    gridPos: {x: 0, "y": 12, w: 8, h: 8}
    fieldConfig: *stackedCounts
    targets:
      - refId: A
        legendFormat: "{{namespace}}"
        expr: sum by (namespace) (sparkish_executors{sparkish_release=~"$release", namespace=~"$namespace"})
  - id: 8
    title: Tasks by locality
    type: timeseries
    datasource: *datasource
    gridPos: {x: 8, "y": 12, w: 8, h: 8}
    fieldConfig: {defaults: {min: 0, unit: ops}}
    targets:
      - refId: A
        legendFormat: "{{locality}}"
        expr: sum by (locality) (rate(sparkish_tasks_total{sparkish_release=~"$release", namespace=~"$namespace"}[$__rate_interval]))
  - id: 9
    title: Shuffle, cache and node data reads
    type: timeseries
    datasource: *datasource
    gridPos: {x: 16, "y": 12, w: 8, h: 8}
    fieldConfig: {defaults: {min: 0, unit: Bps}}
    targets:
      - refId: A
        legendFormat: "{{distance}}"
        expr: sum by (distance) (rate(sparkish_read_bytes_total{sparkish_release=~"$release", namespace=~"$namespace"}[$__rate_interval]))
  - id: 10
    title: Time since each schedule's last success
    type: timeseries
    datasource: *datasource
    gridPos: {x: 0, "y": 20, w: 12, h: 8}
    fieldConfig: {defaults: {min: 0, unit: s}}
    targets:
      - refId: A
        legendFormat: "{{namespace}}/{{schedule}}"
        expr: time() - max by (namespace, schedule) (sparkish_schedule_last_success_timestamp_seconds{sparkish_release=~"$release", namespace=~"$namespace"})
  - id: 11
    title: Start time, 95th percentile
    description: From an attempt's creation to its script's start, over the last hour and all namespaces.
    type: timeseries
    datasource: *datasource
    gridPos: {x: 12, "y": 20, w: 12, h: 8}
    fieldConfig: {defaults: {min: 0, unit: s}}
    targets:
      - refId: A
        legendFormat: p95
        expr: histogram_quantile(0.95, sum by (le) (rate(sparkish_start_seconds_bucket{sparkish_release=~"$release"}[1h])))
  - id: 15
    title: CPU cores of apps
    description: Apps whose image does not measure its usage count only as requested.
    type: timeseries
    datasource: *datasource
    gridPos: {x: 0, "y": 28, w: 12, h: 8}
    # An idle app adds to the counters once a minute.
    interval: 2m
    fieldConfig: {defaults: {min: 0}}
    targets:
      - refId: A
        legendFormat: "{{role}} requested"
        expr: sum by (role) (rate(sparkish_requested_core_seconds_total{sparkish_release=~"$release", namespace=~"$namespace"}[$__rate_interval]))
      - refId: B
        legendFormat: "{{role}} used"
        expr: sum by (role) (rate(sparkish_used_core_seconds_total{sparkish_release=~"$release", namespace=~"$namespace"}[$__rate_interval]))
  - id: 16
    title: CPU utilization
    description: Used out of requested core-seconds, over the last hour.
    type: timeseries
    datasource: *datasource
    gridPos: {x: 12, "y": 28, w: 12, h: 8}
    fieldConfig: &ratios {defaults: {min: 0, unit: percentunit}}
    targets:
      - refId: A
        legendFormat: "{{namespace}}"
        expr: |-
          sum by (namespace) (rate(sparkish_used_core_seconds_total{sparkish_release=~"$release", namespace=~"$namespace"}[1h]))
            / sum by (namespace) (rate(sparkish_requested_core_seconds_total{sparkish_release=~"$release", namespace=~"$namespace", measured="true"}[1h]))
  - id: 17
    title: Peak memory out of the limit
    description: The mean of the apps that finished in the last hour.
    type: timeseries
    datasource: *datasource
    gridPos: {x: 0, "y": 36, w: 12, h: 8}
    fieldConfig: *ratios
    targets:
      - refId: A
        legendFormat: "{{namespace}} {{role}}"
        expr: |-
          sum by (namespace, role) (rate(sparkish_peak_memory_ratio_sum{sparkish_release=~"$release", namespace=~"$namespace"}[1h]))
            / sum by (namespace, role) (rate(sparkish_peak_memory_ratio_count{sparkish_release=~"$release", namespace=~"$namespace"}[1h]))
  - id: 18
    title: Peak scratch space of a pod
    description: The mean of the apps that finished in the last hour.
    type: timeseries
    datasource: *datasource
    gridPos: {x: 12, "y": 36, w: 12, h: 8}
    fieldConfig: {defaults: {min: 0, unit: bytes}}
    targets:
      - refId: A
        legendFormat: "{{namespace}} {{role}}"
        expr: |-
          sum by (namespace, role) (rate(sparkish_peak_scratch_bytes_sum{sparkish_release=~"$release", namespace=~"$namespace"}[1h]))
            / sum by (namespace, role) (rate(sparkish_peak_scratch_bytes_count{sparkish_release=~"$release", namespace=~"$namespace"}[1h]))
  - id: 12
    title: Reconcile errors
    type: timeseries
    datasource: *datasource
    gridPos: {x: 0, "y": 44, w: 8, h: 8}
    fieldConfig: {defaults: {min: 0, unit: ops}}
    targets:
      - refId: A
        legendFormat: errors
        expr: sum(rate(sparkish_failed_passes_total{sparkish_release=~"$release"}[$__rate_interval]))
  - id: 13
    title: Operator CPU cores
    type: timeseries
    datasource: *datasource
    gridPos: {x: 8, "y": 44, w: 8, h: 8}
    fieldConfig: {defaults: {min: 0}}
    targets:
      - refId: A
        legendFormat: "{{instance}}"
        # Other programs export process_* too.
        expr: rate(process_cpu_seconds_total[$__rate_interval]) and on (job, instance) sparkish_leader{sparkish_release=~"$release"}
  - id: 14
    title: Operator memory
    type: timeseries
    datasource: *datasource
    gridPos: {x: 16, "y": 44, w: 8, h: 8}
    fieldConfig: {defaults: {min: 0, unit: bytes}}
    targets:
      - refId: A
        legendFormat: "{{instance}}"
        expr: process_resident_memory_bytes and on (job, instance) sparkish_leader{sparkish_release=~"$release"}
