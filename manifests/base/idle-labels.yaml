# Warns, and never refuses.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-idle-labels
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {operations: [CREATE, UPDATE], apiGroups: [""], apiVersions: [v1], resources: [namespaces]}
  matchConditions:
    - name: ignored
      expression: >-
        has(object.metadata.labels) && (
        object.metadata.name in ["kube-system", "berth-system", "berth-holds"] ||
        object.metadata.labels[?"berth.dev/ignore"].orValue("") == "true")
  validations:
    - expression: >-
        object.metadata.labels[?"berth.dev/intercept-evictions"].orValue("") != "true" &&
        !("berth.dev/on-failed-move" in object.metadata.labels)
      message: Berth ignores this namespace, so berth.dev/intercept-evictions and berth.dev/on-failed-move have no effect
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-idle-labels
spec:
  policyName: berth-idle-labels
  validationActions: [Warn]
