{{- $values := .Values.metrics.grafanaDashboard | default dict }}
{{- if $values.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "sparkish.name" . }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  {{- $labels := merge (include "sparkish.labels" . | fromYaml) ($values.labels | default dict) (dict "grafana_dashboard" "1") }}
  labels: {{ toJson $labels }}
  annotations: {{ toJson ($values.annotations | default dict) }}
data:
  sparkish.json: {{ .Files.Get "monitoring/dashboard.yaml" | fromYaml | toJson | quote }}
{{- end }}
