{{- if .Values.metrics.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- $labels := dict "labels" .Values.metrics.serviceMonitor.labels }}
  {{- merge (include "sparkish.metadata" . | fromYaml) $labels | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "sparkish.selector" . | nindent 6 }}
  endpoints:
    - port: http
      # `job` is the Service's name, which releases in different namespaces may share.
      relabelings:
        - {action: replace, targetLabel: sparkish_release, replacement: {{ include "sparkish.globalName" . | quote }}}
      {{- /* Only on request, because existing queries may select the operator's namespace. */}}
      {{- if or (.Values.metrics.prometheusRule).enabled (.Values.metrics.grafanaDashboard).enabled }}
      # Prometheus sets `namespace` to the operator's, and moves the app's to `exported_namespace`.
      metricRelabelings:
        - {action: replace, sourceLabels: [exported_namespace], regex: (.+), targetLabel: namespace}
      {{- end }}
{{- end }}
