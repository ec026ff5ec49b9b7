apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth-webhook
  namespace: berth-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-webhook
rules:
  - apiGroups: [scheduling.koordinator.sh]
    resources: [reservations]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [nodes, namespaces, persistentvolumes, persistentvolumeclaims]
    verbs: [list, watch]
  # For intercepted evictions.
  - apiGroups: [scheduling.koordinator.sh]
    resources: [podmigrationjobs]
    verbs: [list, watch, create, patch] # Notes on a queued job that its caller is still asking.
  - apiGroups: [berth.dev]
    resources: [movepolicies]
    verbs: [list, watch]
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [apps]
    resources: [replicasets, statefulsets]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-webhook
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-webhook}
subjects:
  - {kind: ServiceAccount, name: berth-webhook, namespace: berth-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-webhook
  namespace: berth-system
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [berth-pause]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [berth-certificates]
    verbs: [list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [berth-controllers]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-webhook
  namespace: berth-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-webhook}
subjects:
  - {kind: ServiceAccount, name: berth-webhook, namespace: berth-system}
