apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth-extender
  namespace: berth-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-extender
rules:
  - apiGroups: [scheduling.koordinator.sh]
    resources: [reservations]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods, nodes, namespaces]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-extender
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-extender}
subjects:
  - {kind: ServiceAccount, name: berth-extender, namespace: berth-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-extender
  namespace: berth-system
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [berth-certificates]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-extender
  namespace: berth-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-extender}
subjects:
  - {kind: ServiceAccount, name: berth-extender, namespace: berth-system}
