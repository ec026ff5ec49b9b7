# Before a move, the controllers try the replacement out, by a dry run in the pod's namespace. RBAC cannot tell a dry
# run from a real one, so the policy must always come with the role. Berth works without both, and says what it has
# not checked.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-dry-runs-only
  annotations:
    argocd.argoproj.io/sync-wave: "-1" # Before the right.
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [berth-holds]}
  matchConditions:
    - name: berth
      expression: request.userInfo.username == "system:serviceaccount:berth-system:berth-controllers"
  validations:
    - expression: has(request.dryRun) && request.dryRun == true
      message: Outside berth-holds, Berth may create pods only as a dry run
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-dry-runs-only
  annotations:
    argocd.argoproj.io/sync-wave: "-1"
spec:
  policyName: berth-dry-runs-only
  validationActions: [Deny]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-previews
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-previews
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-previews}
subjects:
  - {kind: ServiceAccount, name: berth-controllers, namespace: berth-system}
