{{- /* Each takes an object of the kind that it is named for, and changes it in place. */ -}}

{{- define "berth.ConfigMap" }}
  {{- $_ := merge .object.data (include "berth.files" .root | fromYaml) }}
{{- end }}

{{- /* Deleting a CRD deletes every object of its kind. */ -}}
{{- define "berth.CustomResourceDefinition" }}
  {{- $_ := merge .object.metadata (dict "annotations" (dict "helm.sh/resource-policy" "keep")) }}
{{- end }}

{{- define "berth.Namespace" }}
  {{- if and (eq .object.metadata.name "berth-system") (include "berth.onHostNetwork" .root) }}
    {{- $_ := set .object.metadata.labels "pod-security.kubernetes.io/enforce" "privileged" }}
    {{- $_ := set .object.metadata.labels "pod-security.kubernetes.io/audit" "restricted" }}
  {{- end }}
  {{- if eq .object.metadata.name "berth-holds" }}
    {{- with dig "holds" "image" "" .root.Values.config }}
      {{- $_ := set $.object.metadata "annotations" (dict "berth.dev/hold-images" .) }}
    {{- end }}
  {{- end }}
{{- end }}

{{- define "berth.Deployment" }}
  {{- $template := .object.spec.template }}
  {{- $container := first $template.spec.containers }}
  {{- $own := get .root.Values $container.name }}
  {{- $_ := set .object.spec "replicas" $own.replicas }}
  {{- $_ := set $container "resources" ($own.resources | default dict) }}
  {{- include "berth.pod" (dict "template" $template "own" $own "root" .root) }}

  {{- $files := include "berth.files" .root }}
  {{- if fromYaml $files }}
    {{- $_ := merge $template.metadata (dict "annotations" (dict "checksum/config" (sha256sum $files))) }}
  {{- end }}

  {{- if $own.port }}
    {{- if eq (int $own.port) (int $own.healthPort) }}
      {{- fail (printf "%s.port and healthPort must differ" $container.name) }}
    {{- end }}
    {{- range $container.ports }}
      {{- $_ := set . "containerPort" (ternary $own.port $own.healthPort (eq .name "https")) }}
    {{- end }}
    {{- range $variable := $container.env }}
      {{- with get (dict "BERTH_LISTEN" $own.port "BERTH_HEALTH_LISTEN" $own.healthPort) .name }}
        {{- $_ := set $variable "value" (printf "[::]:%d" (int .)) }}
      {{- end }}
    {{- end }}
  {{- end }}

  {{- if $own.hostNetwork }}
    {{- $_ := merge $template.spec (dict "hostNetwork" true "dnsPolicy" "ClusterFirstWithHostNet") }}
    {{- /* A new pod may need the very ports that an old one has. */}}
    {{- $_ := set .object.spec "strategy" (dict "rollingUpdate" (dict "maxSurge" 1 "maxUnavailable" 1)) }}
  {{- end }}
{{- end }}

{{- /* What the processes and the hook have in common. */ -}}
{{- define "berth.pod" }}
  {{- $values := .root.Values }}
  {{- $spec := .template.spec }}
  {{- range $key := list "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" "priorityClassName" }}
    {{- with ternary (get $.own $key) (get $values $key) (hasKey $.own $key) }}
      {{- $_ := set $spec $key . }}
    {{- else }}
      {{- if eq $key "priorityClassName" }}{{ $_ := unset $spec $key }}{{ end }}
    {{- end }}
  {{- end }}
  {{- range $given := list .own $values }}
    {{- range $field, $key := dict "labels" "podLabels" "annotations" "podAnnotations" }}
      {{- with get $given $key }}{{ $_ := merge $.template.metadata (dict $field (deepCopy .)) }}{{ end }}
    {{- end }}
  {{- end }}
  {{- range $given := list $values .own }}
    {{- with $given.podSecurityContext }}{{ $_ := mergeOverwrite $spec.securityContext (deepCopy .) }}{{ end }}
  {{- end }}

  {{- $container := first $spec.containers }}
  {{- $_ := set $container "image" (include "berth.image" .root) }}
  {{- with $values.image.pullPolicy }}{{ $_ := set $container "imagePullPolicy" . }}{{ end }}
  {{- range $values.image.pullSecrets }}
    {{- $_ := set $spec "imagePullSecrets" (append ($spec.imagePullSecrets | default list) (dict "name" .)) }}
  {{- end }}
{{- end }}
