{{- /* `berth uninstall`, before Helm deletes anything. Its account and its rights exist only while it runs. */ -}}
{{- define "berth.hook" -}}
name: berth-uninstall
annotations:
  helm.sh/hook: pre-delete
  helm.sh/hook-weight: {{ quote . }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
{{- if and .Values.uninstallHook (include "berth.onACluster" .) }}{{/* kubectl would run the Job at once. */}}
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: berth-system
  {{- include "berth.hook" 0 | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "berth.hook" 0 | nindent 2 }}
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [berth]
    verbs: [delete]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [berth-holds-only-hook, berth-dry-runs-only-hook]
    verbs: [delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterrolebindings, rolebindings]
    resourceNames: [berth-controllers, berth-previews]
    verbs: [delete]
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [berth-controllers, berth-webhook, berth-extender]
    verbs: [delete]
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets]
    verbs: [list]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list]
  - apiGroups: [""]
    resources: [namespaces, replicationcontrollers]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, patch, delete, deletecollection]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, patch]
  - apiGroups: [""]
    resources: [pods/status, nodes/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [berth-pause]
    verbs: [get, delete]
  - apiGroups: [scheduling.koordinator.sh]
    resources: [podmigrationjobs]
    verbs: [list, patch]
  - apiGroups: [scheduling.koordinator.sh]
    resources: [reservations]
    verbs: [list]
  - apiGroups: [berth.dev]
    resources: [nodedrains]
    verbs: [list, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "berth.hook" 0 | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-uninstall}
subjects:
  - {kind: ServiceAccount, name: berth-uninstall, namespace: berth-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: berth-system
  {{- include "berth.hook" 0 | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create] # berth-pause. RBAC cannot confine a creation to one name.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: berth-system
  {{- include "berth.hook" 0 | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-uninstall}
subjects:
  - {kind: ServiceAccount, name: berth-uninstall, namespace: berth-system}
---
{{- $controllers := .Files.Get "files/base/controllers.yaml" | fromYaml }}{{/* Its first document. */}}
{{- $spec := pick $controllers.spec.template.spec "securityContext" "containers" }}
{{- $container := pick (first $spec.containers) "securityContext" }}
{{- $_ := merge $container (dict "name" "uninstall" "command" (list "berth" "uninstall")) }}
{{- $_ := set $container "resources" (.Values.controllers.resources | default dict) }}
{{- $_ := set $spec "containers" (list $container) }}
{{- $_ := merge $spec (dict "serviceAccountName" "berth-uninstall" "restartPolicy" "Never") }}
{{- $template := dict "metadata" dict "spec" $spec }}
{{- include "berth.pod" (dict "template" $template "own" .Values.controllers "root" .) }}
apiVersion: batch/v1
kind: Job
metadata:
  namespace: berth-system
  {{- include "berth.hook" 1 | nindent 2 }}
spec:
  backoffLimit: 2
  template:
    {{- toYaml $template | nindent 4 }}
{{- end }}
