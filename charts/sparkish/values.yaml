# No image is published: `scripts/push-images REGISTRY` builds both and pushes them to yours.
image:
  repository: sparkish-operator
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent

# The image of apps that do not set spec.image.
executorImage:
  repository: sparkish-executor
  tag: ""
  # For all app pods. Empty selects Kubernetes' default.
  pullPolicy: ""

# For the operator's image. Apps take theirs from appDefaults or their own spec.
imagePullSecrets: []

# The namespaces in which apps may run. Empty means all; otherwise the operator has permissions only in these.
namespaces: []

crd:
  # A CRD that this release did not install is never modified.
  install: true

rbac:
  # Aggregates permissions into the default roles: `edit` and `admin` can run apps, and `view` can read them.
  aggregate: true

# The node labels that give an executor's host and rack.
topology:
  hostLabel: kubernetes.io/hostname
  rackLabel: topology.kubernetes.io/zone

# Defaults for the pod-wide fields of every app: env, envFrom, serviceAccount, imagePullSecrets,
# nodeSelector, tolerations, volumes, volumeMounts, priorityClassName, podLabels, podAnnotations,
# podSecurityContext and securityContext (of the main container).
appDefaults: {}

# Keeps every app's driver log and event log after the app is gone. See docs/history.md.
history:
  # An s3://, gs:// or abfss:// URL, or the path of a volume in appDefaults. Empty keeps no history.
  location: ""
  # The URL of an S3-compatible server.
  endpoint: ""
  # A Secret in each app's namespace, with variables such as AWS_ACCESS_KEY_ID for the upload alone.
  # If it is unset or missing, the upload uses the driver's environment and workload identity.
  secretName: ""

# The maximum number of pending placeholder pods, which show the demand of queued apps to a node autoscaler.
# 0 disables them. See docs/operations.md#admission-and-queueing.
maxPlaceholderPods: 500

networkPolicy:
  # Allows ingress to port 7077 only from app pods, and to the metrics port only from metricsFrom.
  enabled: true
  # NetworkPolicy peers. Empty allows every pod in the cluster.
  metricsFrom: []

metrics:
  # For the Prometheus operator. The pod also has prometheus.io annotations.
  serviceMonitor: {enabled: false, labels: {}}
  # Alerts, which need serviceMonitor. See docs/install.md#alerts-and-dashboard.
  prometheusRule:
    enabled: false
    # Of the PrometheusRule, for Prometheus' ruleSelector.
    labels: {}
    # Of every alert, for Alertmanager's routes.
    alertLabels: {}
    disabledAlerts: []
    # The thresholds of SparkishAppWaitingTooLong and SparkishScheduleLate.
    maxWaitSeconds: 3600
    maxScheduleDelaySeconds: 900
  # A ConfigMap for Grafana's dashboard sidecar. `labels` are added to `grafana_dashboard: "1"`.
  grafanaDashboard: {enabled: false, labels: {}, annotations: {}}

# With more than one, the replicas elect a leader. See docs/install.md#high-availability.
replicas: 1
leaderElection:
  # A standby replaces a failed leader after this time. A leader that cannot renew stops after 80% of it.
  leaseDurationSeconds: 10
podDisruptionBudget:
  # With more than one replica, allows the eviction of one at a time.
  enabled: true

# The remaining values apply to the operator's pods.
resources:
  requests: {cpu: 50m, memory: 192Mi}
  limits: {memory: 1Gi}
# runAsUser is not set, so that a platform may assign the UID.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
# These override the defaults that keep the pod out of Istio and Linkerd: see docs/install.md#service-meshes.
podAnnotations: {}
podLabels: {}
priorityClassName: ""
# Added to `kubernetes.io/os: linux`.
nodeSelector: {}
affinity: {}
# If empty, replicas prefer different nodes and zones.
topologySpreadConstraints: []
# A replica is evicted from a lost node after 10 s.
tolerations:
  - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 10}
  - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 10}
