# Variables, Secrets and security contexts, which differ between the roles.
apiVersion: sparkoperator.k8s.io/v1beta2
kind: SparkApplication
metadata:
  name: credentials
spec:
  type: Python
  mode: cluster
  sparkVersion: 3.5.3
  image: apache/spark:3.5.3
  mainApplicationFile: local:///opt/jobs/credentials.py
  arguments: [--region=$(REGION)]
  volumes:
    - name: jobs
      configMap: {name: jobs}
    - name: unused
      persistentVolumeClaim: {claimName: does-not-exist}
  driver:
    coreRequest: 50m
    memory: 512m
    securityContext: {runAsUser: 185, runAsGroup: 185}
    volumeMounts:
      - {name: jobs, mountPath: /opt/jobs}
    envSecretKeyRefs:
      PASSWORD: {name: database, key: writer}
    env:
      - {name: REGION, value: eu-west}
      - {name: URL, value: "db://$(PASSWORD)@$(REGION)/$$(literal)"}
    envFrom:
      - configMapRef: {name: settings}
    secrets:
      - {name: cloud.key, path: /mnt/cloud, secretType: GCPServiceAccount}
  executor:
    coreRequest: 100m
    memory: 512m
    securityContext: {runAsUser: 186, runAsGroup: 187}
    envSecretKeyRefs:
      PASSWORD: {name: database, key: reader}
    env:
      - {name: REGION, value: eu-west}
      - {name: URL, value: "db://$(PASSWORD)@$(REGION)/$$(literal)"}
    envFrom:
      - {prefix: TASK_, configMapRef: {name: settings}}
    secrets:
      - {name: database, path: /mnt/database, secretType: Generic}
