# Counts words, with executors in every zone. Arguments name the input; without any, it reads
# the sources of Python's standard library, which every pod has.
apiVersion: sparkish.io/v1alpha1
kind: SparkishApp
metadata:
  name: wordcount
spec:
  source: |
    import sys
    import sysconfig
    from operator import add

    from sparkish import SparkContext

    paths = sys.argv[1:] or [sysconfig.get_path("stdlib") + "/*.py"]

    with SparkContext() as sc:
        words = sc.textFile(",".join(paths)).flatMap(str.split)
        counts = words.map(lambda word: (word, 1)).reduceByKey(add, sc.defaultParallelism).cache()
        print(f"{counts.values().sum()} words, {counts.count()} distinct")
        for word, count in counts.takeOrdered(10, key=lambda pair: (-pair[1], pair[0])):
            print(count, word)
  executor:
    instances: 2
    template:
      spec:
        topologySpreadConstraints:
          - maxSkew: 1
            topologyKey: topology.kubernetes.io/zone
            whenUnsatisfiable: ScheduleAnyway
            labelSelector:
              matchLabels:
                sparkish.io/role: executor
                sparkish.io/app-name: wordcount
