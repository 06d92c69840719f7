# Runs an app every night. Each run is a SparkishApp of its own, and keeps its status and log.
# `sparkish trigger nightly` starts an extra run now.
apiVersion: sparkish.io/v1alpha1
kind: ScheduledSparkishApp
metadata:
  name: nightly
spec:
  schedule: "0 2 * * *"
  timeZone: Europe/Berlin
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 14400
  failedRunsHistoryLimit: 3
  appTemplate:
    spec:
      executor: {instances: 1, cores: 500m}
      source: |
        import os
        from datetime import datetime

        from pyspark import SparkContext

        day = datetime.fromisoformat(os.environ["SPARKISH_SCHEDULED_TIME"]).date()
        with SparkContext() as sc:
            print(day, "total:", sc.range(1_000_000).sum())
