apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth-controllers
  namespace: berth-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-controllers
rules:
  - apiGroups: [scheduling.koordinator.sh]
    resources: [reservations, podmigrationjobs]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [scheduling.koordinator.sh]
    resources: [reservations/status, podmigrationjobs/status]
    verbs: [patch]
  - apiGroups: [berth.dev]
    resources: [nodedrains]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [berth.dev]
    resources: [consolidations]
    verbs: [list, watch, delete]
  - apiGroups: [berth.dev]
    resources: [headrooms, movepolicies]
    verbs: [list, watch]
  - apiGroups: [berth.dev]
    resources: [nodedrains/status, headrooms/status, movepolicies/status, consolidations/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, patch, delete] # Deletes for the policy Delete, and released pods whose ReplicaSet is gone.
  - apiGroups: [""]
    resources: [pods/status, nodes/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [""]
    resources: [nodes, namespaces, persistentvolumes, persistentvolumeclaims, resourcequotas]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [replicationcontrollers, services]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [limitranges]
    verbs: [list]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, patch] # Cordons; taints while devices change hands; checks a move's destination, and keeps autoscalers away from it.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-autoscaler-status]
    verbs: [list, watch] # Whether that autoscaler runs here.
  - apiGroups: [metrics.k8s.io]
    resources: [nodes, pods]
    verbs: [list]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [replicasets, deployments, statefulsets, daemonsets]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [get] # The template of a StatefulSet's pods below its partition.
  - apiGroups: [argoproj.io] # This and the next three: the owners that the shipped profiles read.
    resources: [rollouts]
    verbs: [list]
  - apiGroups: [apps.kruise.io]
    resources: [clonesets]
    verbs: [list]
  - apiGroups: [kubevirt.io]
    resources: [virtualmachineinstances]
    verbs: [list]
  - apiGroups: [ray.io]
    resources: [rayclusters]
    verbs: [list]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes, volumeattachments, csidrivers, csistoragecapacities]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, devicetaintrules, resourceslices, resourceclaims, resourceclaimtemplates]
    verbs: [list, watch] # Only once a pod has devices.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch] # The pods behind Services without a selector, and whether a pod has left its Services.
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list, watch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [berth]
    verbs: [list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-controllers
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-controllers}
subjects:
  - {kind: ServiceAccount, name: berth-controllers, namespace: berth-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-controllers
  namespace: berth-holds
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaimtemplates]
    verbs: [create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-controllers
  namespace: berth-holds
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-controllers}
subjects:
  - {kind: ServiceAccount, name: berth-controllers, namespace: berth-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-controllers
  namespace: berth-system
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [berth-pause]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [berth-certificates]
    verbs: [list, watch, patch]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [berth-prometheus]
    verbs: [get] # For a policy's authToken.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [berth-controllers]
    verbs: [get, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-controllers
  namespace: berth-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-controllers}
subjects:
  - {kind: ServiceAccount, name: berth-controllers, namespace: berth-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-controllers
  namespace: kube-node-lease
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list] # Whether a move's destination is alive.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-controllers
  namespace: kube-node-lease
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-controllers}
subjects:
  - {kind: ServiceAccount, name: berth-controllers, namespace: berth-system}
