{{- if .Values.rbac.aggregate }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "sparkish.globalName" . }}.view
  labels:
    {{- include "sparkish.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [sparkish.io]
    resources: [sparkishapps, sparkishapps/status, sparkishapps/scale, scheduledsparkishapps, scheduledsparkishapps/status]
    verbs: [get, list, watch]
---
# Kubernetes aggregates `view` into `edit`, and `edit` into `admin`. Only the operator writes status.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "sparkish.globalName" . }}.edit
  labels:
    {{- include "sparkish.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  # The operator creates a schedule's apps, so the right to write schedules includes the right to run apps.
  - apiGroups: [sparkish.io]
    resources: [sparkishapps, scheduledsparkishapps]
    verbs: [create, update, patch, delete, deletecollection]
  - {apiGroups: [sparkish.io], resources: [sparkishapps/scale], verbs: [update, patch]}
{{- end }}
