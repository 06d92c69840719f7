# CPU, memory, identity and placement.
apiVersion: sparkoperator.k8s.io/v1beta2
kind: SparkApplication
metadata:
  name: resources
spec:
  type: Python
  pythonVersion: "3"
  mode: cluster
  sparkVersion: 4.0.0
  image: spark:4.0.0
  imagePullPolicy: Always
  mainApplicationFile: local:///opt/jobs/resources.py
  arguments: [--date, 2026-03-01, two words]
  nodeSelector:
    topology.kubernetes.io/zone: zone-b
  restartPolicy:
    type: Never
  volumes:
    - name: jobs
      configMap: {name: jobs}
  driver:
    cores: 1
    coreRequest: 50m
    coreLimit: 1200m
    memory: 512m
    memoryOverhead: 128m
    serviceAccount: job-driver
    labels: {tier: control}
    volumeMounts:
      - {name: jobs, mountPath: /opt/jobs}
    env: &pod-facts
      - {name: POD_CPU_REQUEST, valueFrom: {resourceFieldRef: {resource: requests.cpu, divisor: 1m}}}
      - {name: POD_CPU_LIMIT, valueFrom: {resourceFieldRef: {resource: limits.cpu, divisor: 1m}}}
      - {name: POD_MEMORY, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: 1Mi}}}
      - {name: POD_ACCOUNT, valueFrom: {fieldRef: {fieldPath: spec.serviceAccountName}}}
      - {name: POD_TIER, valueFrom: {fieldRef: {fieldPath: "metadata.labels['tier']"}}}
      - {name: POD_NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
  executor:
    instances: 2
    cores: 3
    coreRequest: 100m
    coreLimit: "2"
    memory: 1g
    memoryOverhead: "256"
    serviceAccount: job-executor
    labels: {tier: compute}
    env: *pod-facts
