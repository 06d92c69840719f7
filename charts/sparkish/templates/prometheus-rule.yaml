{{- $values := .Values.metrics.prometheusRule | default dict }}
{{- if $values.enabled }}
{{- if not .Values.metrics.serviceMonitor.enabled }}
{{- fail "metrics.prometheusRule.enabled needs metrics.serviceMonitor.enabled, which adds the label that the alerts select" }}
{{- end }}
{{- /* `helm upgrade --reuse-values` omits the defaults that the previous chart lacked. */}}
{{- $alerts := .Files.Get "monitoring/alerts.yaml"
  | replace "$RELEASE" (printf "sparkish_release=%q" (include "sparkish.globalName" .))
  | replace "$MAX_WAIT_SECONDS" ($values.maxWaitSeconds | default 3600 | int | toString)
  | replace "$MAX_SCHEDULE_DELAY_SECONDS" ($values.maxScheduleDelaySeconds | default 900 | int | toString)
  | replace "$NAMESPACE" (quote .Release.Namespace)
  | fromYaml }}
{{- $alertNames := keys $alerts | sortAlpha }}
{{- range $values.disabledAlerts }}
{{- if not (has . $alertNames) }}
{{- fail (printf "metrics.prometheusRule.disabledAlerts has %q, which is not one of %s" . (join ", " $alertNames)) }}
{{- end }}
{{- end }}
{{- $rules := list }}
{{- range $name, $rule := $alerts }}
{{- if not (has $name ($values.disabledAlerts | default list)) }}
{{- $labels := merge (dict "sparkish_release" (include "sparkish.globalName" $)) ($values.alertLabels | default dict) }}
{{- $rules = append $rules (merge (dict "alert" $name "labels" $labels) $rule) }}
{{- end }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- merge (include "sparkish.metadata" . | fromYaml) (dict "labels" ($values.labels | default dict)) | toYaml | nindent 2 }}
spec:
  groups:
    - name: sparkish
      rules: {{- toYaml $rules | nindent 8 }}
{{- end }}
