apiVersion: sparkish.io/v1alpha1
kind: SparkishApp
metadata:
  name: count
spec:
  arguments: ["{{ ds }}"]
  executor: {instances: 1, cores: 100m}
  source: |
    import sys

    from pyspark import SparkContext

    print(sys.argv[1], "count:", SparkContext().range(1000).count())
