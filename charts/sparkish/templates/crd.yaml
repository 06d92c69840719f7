{{- /* A template, because Helm never upgrades the files in a chart's crds/ directory. */}}
{{- if include "sparkish.ownsCrd" . }}
{{ .Files.Get "files/sparkishapps.yaml" | fromYaml | toYaml }}
{{- /* It embeds the app's schema, so one release upgrades both. Helm refuses to adopt one that kubectl applied. */}}
{{- $crd := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "scheduledsparkishapps.sparkish.io" }}
{{- $annotations := dig "metadata" "annotations" dict $crd }}
{{- $owner := list (get $annotations "meta.helm.sh/release-name") (get $annotations "meta.helm.sh/release-namespace") }}
{{- if or (not $crd) (deepEqual $owner (list .Release.Name .Release.Namespace)) }}
---
{{ .Files.Get "files/scheduledsparkishapps.yaml" | fromYaml | toYaml }}
{{- end }}
{{- end }}
