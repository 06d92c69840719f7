{{- /* Takes the chart's context, a name suffix, a namespace (empty for the whole cluster) and rules. */}}
{{- define "sparkish.grant" }}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" }}
{{- $name := printf "%s.%s" (include "sparkish.globalName" .root) .suffix }}
{{- $metadata := dict "name" $name "labels" (include "sparkish.labels" .root | fromYaml) }}
{{- with .namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- include (printf "sparkish.rules.%s" .suffix) .root | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "sparkish.name" .root }}, namespace: {{ .root.Release.Namespace | quote }}}
{{- end }}

{{- /* In the namespaces of apps. The operator creates each attempt's Secret, but cannot read Secrets. */}}
{{- define "sparkish.rules.apps" -}}
- {apiGroups: [sparkish.io], resources: [sparkishapps], verbs: [get, list, watch, create, delete]}
- {apiGroups: [sparkish.io], resources: [scheduledsparkishapps], verbs: [get, list, watch]}
- {apiGroups: [sparkish.io], resources: [sparkishapps/status, scheduledsparkishapps/status], verbs: [update]}
- {apiGroups: [batch], resources: [jobs], verbs: [list, watch, create, delete]}
- {apiGroups: [""], resources: [pods], verbs: [list, watch, create, patch, delete]}
- {apiGroups: [""], resources: [pods/status], verbs: [update]}
- {apiGroups: [""], resources: [pods/log], verbs: [get]}
- {apiGroups: [""], resources: [resourcequotas], verbs: [list, watch]}
- {apiGroups: [""], resources: [configmaps, secrets], verbs: [create]}
- {apiGroups: [""], resources: [events], verbs: [create, list]}
{{- end }}

{{- /* In the operator's own namespace, for its certificate authority. */}}
{{- define "sparkish.rules.authority" -}}
- {apiGroups: [""], resources: [secrets], verbs: [create]}
- {apiGroups: [""], resources: [secrets], verbs: [get], resourceNames: [{{ include "sparkish.name" . }}-authority]}
{{- end }}

{{- /* In the operator's own namespace. The leader labels its pod, so that the Service selects it. */}}
{{- define "sparkish.rules.election" -}}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ include "sparkish.name" . }}]
  verbs: [get, update]
- {apiGroups: [""], resources: [pods], verbs: [list, update]}
{{- end }}

{{- /* Nodes provide host and zone labels and drain state, and PriorityClasses order the queue.
The CRDs are read to check the revision, and whether schedules are installed. */}}
{{- define "sparkish.rules.cluster" -}}
- {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
- {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: [sparkishapps.sparkish.io, scheduledsparkishapps.sparkish.io]
  verbs: [get]
{{- end }}

apiVersion: v1
kind: ServiceAccount
metadata: {{- include "sparkish.metadata" . | nindent 2 }}
{{- include "sparkish.grant" (dict "root" . "suffix" "cluster" "namespace" "") }}
{{- include "sparkish.grant" (dict "root" . "suffix" "authority" "namespace" .Release.Namespace) }}
{{- if include "sparkish.hasElection" . }}
{{- include "sparkish.grant" (dict "root" . "suffix" "election" "namespace" .Release.Namespace) }}
{{- end }}
{{- range .Values.namespaces | default (list "") }}
{{- include "sparkish.grant" (dict "root" $ "suffix" "apps" "namespace" .) }}
{{- end }}
