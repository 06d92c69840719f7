# Dynamic allocation, a scratch volume, ports, monitoring and spark.kubernetes.* keys.
apiVersion: sparkoperator.k8s.io/v1beta2
kind: SparkApplication
metadata:
  name: elastic
spec:
  type: Python
  mode: cluster
  sparkVersion: 3.1.1
  image: gcr.io/spark-operator/spark-py:v3.1.1
  mainApplicationFile: local:///opt/jobs/elastic.py
  sparkConf:
    spark.kubernetes.executor.secretKeyRef.PASSWORD: database:reader
    spark.kubernetes.executor.secrets.database: /mnt/database
    spark.kubernetes.executor.node.selector.kubernetes.io/hostname: node3
    spark.kubernetes.driver.volumes.emptyDir.cache.mount.path: /mnt/cache
  dynamicAllocation:
    enabled: true
    initialExecutors: 1
    minExecutors: 1
    maxExecutors: 3
  monitoring:
    exposeDriverMetrics: true
    exposeExecutorMetrics: true
    prometheus: {jmxExporterJar: /prometheus/jmx_prometheus_javaagent.jar, port: 8090}
  volumes:
    - name: jobs
      configMap: {name: jobs}
    - name: spark-local-dir-1
      emptyDir: {sizeLimit: 1Gi}
  driver:
    coreRequest: 50m
    memory: 512m
    ports:
      - {name: progress, containerPort: 8090, protocol: TCP}
    volumeMounts:
      - {name: jobs, mountPath: /opt/jobs}
  executor:
    coreRequest: 100m
    memory: 512m
    ports:
      - {name: profiler, containerPort: 8091, protocol: TCP}
    env:
      - {name: POD_NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
    volumeMounts:
      - {name: spark-local-dir-1, mountPath: /mnt/spill}
