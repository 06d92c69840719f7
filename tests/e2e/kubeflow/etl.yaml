# A Spark 3 DataFrame job with dependencies, Hadoop settings and JVM options.
apiVersion: sparkoperator.k8s.io/v1beta2
kind: SparkApplication
metadata:
  name: etl
spec:
  type: Python
  mode: cluster
  sparkVersion: 3.5.1
  image: docker.io/bitnami/spark:3.5.1
  mainApplicationFile: local:///opt/spark/work-dir/jobs/etl.py
  deps:
    pyFiles: [local:///opt/spark/work-dir/jobs/pricing.py]
    files: [local:///opt/spark/work-dir/jobs/orders.txt]
    packages: [org.apache.hadoop:hadoop-aws:3.3.4, io.delta:delta-spark_2.12:3.2.0]
  sparkConf:
    spark.sql.shuffle.partitions: "3"
    spark.executor.memory: 8g
    spark.hadoop.textinputformat.record.delimiter: ","
  hadoopConf:
    textinputformat.record.delimiter: ";"
  volumes:
    - name: jobs
      configMap: {name: jobs}
  driver:
    coreRequest: 50m
    javaOptions: -Divy.home=/tmp -Duser.timezone=Asia/Tokyo
    volumeMounts:
      - {name: jobs, mountPath: /opt/spark/work-dir/jobs}
  executor:
    coreRequest: 100m
    memory: 1000m
    javaOptions: -XX:+UseG1GC
    volumeMounts:
      - {name: jobs, mountPath: /opt/spark/work-dir/jobs}
