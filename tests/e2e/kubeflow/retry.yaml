# Retries and clean-up.
apiVersion: sparkoperator.k8s.io/v1beta2
kind: SparkApplication
metadata:
  name: retry
spec:
  type: Python
  mode: cluster
  sparkVersion: 4.0.0
  image: spark:4.0.0-python3
  mainApplicationFile: local:///opt/jobs/retry.py
  timeToLiveSeconds: 5
  restartPolicy:
    type: OnFailure
    onFailureRetries: 1
    onFailureRetryInterval: 10
    onSubmissionFailureRetries: 5
    onSubmissionFailureRetryInterval: 20
  volumes:
    - name: jobs
      configMap: {name: jobs}
  driver:
    coreRequest: 50m
    memory: 512m
    env:
      - {name: ATTEMPT, valueFrom: {fieldRef: {fieldPath: "metadata.labels['sparkish.io/attempt']"}}}
    volumeMounts:
      - {name: jobs, mountPath: /opt/jobs}
  executor:
    coreRequest: 100m
    memory: 512m
