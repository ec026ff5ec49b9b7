{{- /* The kustomize base and overlay, which files/ links to, with the values laid over them. */ -}}
{{- $folders := ternary (list "base" "extender") (list "base") .Values.extender.enabled }}
{{- range $folder := $folders }}
  {{- $kustomization := $.Files.Get (printf "files/%s/kustomization.yaml" $folder) | fromYaml }}
  {{- range $file := without $kustomization.resources "../base" }}
    {{- range $text := regexSplit "(?m)^---\\s*$" ($.Files.Get (printf "files/%s/%s" $folder $file)) -1 }}
      {{- $object := fromYaml $text }}
      {{- $context := dict "object" $object "root" $ }}
      {{- if has $object.kind (list "ConfigMap" "CustomResourceDefinition" "Deployment" "Namespace") }}
        {{- include (print "berth." $object.kind) $context }}
      {{- end }}
      {{- /* Helm keeps its record in the release's namespace, which therefore cannot be part of the release. */}}
      {{- if not (and (eq $object.kind "Namespace") (eq $object.metadata.name $.Release.Namespace) (include "berth.onACluster" $)) }}
---
{{ toYaml $object }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
