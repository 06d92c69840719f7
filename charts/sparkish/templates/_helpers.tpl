{{/* Valid as a Service name, which must start with a letter and contain no dot. */}}
{{- define "sparkish.name" -}}
{{- $name := .Release.Name | replace "." "-" -}}
{{- hasPrefix "sparkish" $name | ternary $name (printf "sparkish-%s" $name) -}}
{{- end }}

{{/* For objects outside the release's namespace, where two releases with the same name must not collide. */}}
{{- define "sparkish.globalName" -}}
{{ include "sparkish.name" . }}.{{ .Release.Namespace }}
{{- end }}

{{- define "sparkish.selector" -}}
app.kubernetes.io/name: sparkish
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "sparkish.labels" -}}
{{ include "sparkish.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Not empty with more than one replica. */}}
{{- define "sparkish.hasElection" -}}
{{- if gt (int .Values.replicas) 1 }}true{{ end -}}
{{- end }}

{{/* Not pod anti-affinity, for which GKE Autopilot requires a request of half a core. */}}
{{- define "sparkish.defaultSpread" -}}
{{- range $topologyKey := list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
- topologyKey: {{ $topologyKey }}
  maxSkew: 1
  whenUnsatisfiable: ScheduleAnyway
  labelSelector:
    matchLabels: {{- include "sparkish.selector" $ | nindent 6 }}
  {{- /* Ignores the pods that a rolling update is replacing. */}}
  matchLabelKeys: [pod-template-hash]
{{- end }}
{{- end }}

{{/* The operator's connections already use mutual TLS, and app pods are outside the mesh by default. */}}
{{- define "sparkish.podLabels" -}}
{{- $meshOptOut := dict "sidecar.istio.io/inject" "false" "istio.io/dataplane-mode" "none" -}}
{{- $labels := include "sparkish.labels" . | fromYaml -}}
{{- if include "sparkish.hasElection" . }}{{ $_ := set $labels "sparkish.io/leader" "false" }}{{ end -}}
{{ merge $labels .Values.podLabels $meshOptOut | toYaml }}
{{- end }}

{{- define "sparkish.metadata" -}}
name: {{ include "sparkish.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "sparkish.labels" . | nindent 2 }}
{{- end }}

{{/* Takes a list of the image's values and the chart. */}}
{{- define "sparkish.image" -}}
{{ (first .).repository }}:{{ (first .).tag | default (last .).AppVersion }}
{{- end }}

{{- define "sparkish.config" -}}
namespace: {{ .Release.Namespace | quote }}
authoritySecret: {{ include "sparkish.name" . }}-authority
address: {{ include "sparkish.name" . }}.{{ .Release.Namespace }}.svc:7077
namespaces: {{ toJson .Values.namespaces }}
executorImage: {{ include "sparkish.image" (list .Values.executorImage .Chart) | quote }}
{{- with .Values.executorImage.pullPolicy }}
imagePullPolicy: {{ . }}
{{- end }}
hostLabel: {{ .Values.topology.hostLabel | quote }}
rackLabel: {{ .Values.topology.rackLabel | quote }}
{{- /* `helm upgrade --reuse-values` omits the values that the previous chart lacked. */}}
{{- if hasKey .Values "maxPlaceholderPods" }}
maxPlaceholderPods: {{ int .Values.maxPlaceholderPods }}
{{- end }}
{{- if include "sparkish.hasElection" . }}
leaderElection:
  leaseName: {{ include "sparkish.name" . }}
  podSelector: app.kubernetes.io/name=sparkish,app.kubernetes.io/instance={{ .Release.Name }}
  {{- with (.Values.leaderElection).leaseDurationSeconds }}
  leaseDurationSeconds: {{ int . }}
  {{- end }}
{{- end }}
{{- with (.Values.history).location }}
history:
  location: {{ regexReplaceAll "/+$" . "" | quote }}
  endpoint: {{ $.Values.history.endpoint | default "" | quote }}
  secretName: {{ $.Values.history.secretName | default "" | quote }}
{{- end }}
podDefaults: {{- toYaml .Values.appDefaults | nindent 2 }}
{{- end }}

{{/* Not empty if the CRD is absent or belongs to this release. Helm refuses to adopt any other. */}}
{{- define "sparkish.ownsCrd" -}}
{{- if .Values.crd.install -}}
{{- $crd := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "sparkishapps.sparkish.io" -}}
{{- $name := dig "metadata" "annotations" "meta.helm.sh/release-name" "" $crd -}}
{{- $namespace := dig "metadata" "annotations" "meta.helm.sh/release-namespace" "" $crd -}}
{{- if or (not $crd) (and (eq $name .Release.Name) (eq $namespace .Release.Namespace)) }}true{{ end -}}
{{- end -}}
{{- end }}
