{{- /* What follows from the values. */ -}}

{{- define "berth.image" }}
  {{- $image := .Values.image }}
  {{- required "image.repository must name an image that was built from Berth's Dockerfile" $image.repository }}
  {{- if $image.digest }}@{{ $image.digest }}{{ else }}:{{ $image.tag | default .Chart.AppVersion }}{{ end }}
{{- end }}

{{- /* The keys of the ConfigMap berth-config. Those that are not shipped can be added by hand. */ -}}
{{- define "berth.files" }}
  {{- $config := deepCopy .Values.config }}
  {{- if .Values.certManager.enabled }}
    {{- $_ := set $config "certificates" (set ($config.certificates | default dict) "managed" false) }}
  {{- end }}
  {{- $files := dict }}
  {{- with $config }}
    {{- $_ := set $files "config.yaml" (merge . (dict "rebalance" (dict "policyFile" "policy.yaml")) | toYaml) }}
  {{- end }}
  {{- with .Values.policy }}{{ $_ := set $files "policy.yaml" (toYaml .) }}{{ end }}
  {{- toYaml $files }}
{{- end }}

{{- define "berth.onHostNetwork" }}
  {{- $extender := .Values.extender }}
  {{- $extenderToo := and $extender.enabled $extender.hostNetwork }}
  {{- if or .Values.webhook.hostNetwork $extenderToo }}true{{ end }}
{{- end }}

{{- /* Helm and Argo CD learn the cluster's kinds. Plain `helm template` knows none, and its output goes to kubectl. */}}
{{- define "berth.onACluster" }}{{ if .Capabilities.APIVersions.Has "batch/v1/Job" }}true{{ end }}{{ end }}
