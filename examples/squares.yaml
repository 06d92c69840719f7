# The smallest app: the sum of the squares below 1,000.
apiVersion: sparkish.io/v1alpha1
kind: SparkishApp
metadata:
  name: squares
spec:
  source: |
    from sparkish import SparkContext

    print(SparkContext().range(1000).map(lambda x: x * x).sum())
