{{- /*
Helm creates roles before admission policies, and leaves them if it fails there. So a hook first installs a copy of each
policy that confines a role. The originals stay in force while an upgrade replaces the copies, and `berth uninstall`
deletes those.
*/ -}}
{{- if and .Values.uninstallHook (include "berth.onACluster" .) }}
  {{- range $file := list "holds-only.yaml" "previews.yaml" }}
    {{- range $text := regexSplit "(?m)^---\\s*$" ($.Files.Get (print "files/base/" $file)) -1 }}
      {{- $object := fromYaml $text }}
      {{- if hasPrefix "ValidatingAdmissionPolicy" $object.kind }}
        {{- $name := print $object.metadata.name "-hook" }}
        {{- $hook := dict "helm.sh/hook" "pre-install,pre-upgrade,pre-rollback" }}
        {{- $_ := set $object "metadata" (dict "name" $name "annotations" $hook) }}
        {{- if $object.spec.policyName }}{{ $_ := set $object.spec "policyName" $name }}{{ end }}
---
{{ toYaml $object }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
