apiVersion: v1
kind: ConfigMap
metadata: {{- include "sparkish.metadata" . | nindent 2 }}
data:
  config.yaml: |
    {{- include "sparkish.config" . | nindent 4 }}
