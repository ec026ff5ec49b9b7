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
    - name: labelled
      expression: has(object.metadata.labels)
  variables:
    - name: ignored
      expression: >-
        object.metadata.name in ["kube-system", "berth-system", "berth-holds"] ||
        object.metadata.labels[?"berth.dev/ignore"].orValue("") == "true"
    - name: wish
      expression: object.metadata.labels[?"berth.dev/intercept-evictions"].orValue("false")
    - name: closed
      expression: object.metadata.labels[?"berth.dev/fail-closed"].orValue("") == "true"
  validations:
    - expression: >-
        !variables.ignored ||
        (variables.wish == "false" && !variables.closed && !("berth.dev/on-failed-move" in object.metadata.labels))
      message: Berth ignores this namespace, so its labels about evictions have no effect
    - expression: variables.wish in ["true", "false", "observe"]
      message: berth.dev/intercept-evictions is none of true, false and observe, so it has no effect
    - expression: variables.ignored || variables.wish != "observe" || !variables.closed
      message: With berth.dev/fail-closed, evictions that are only observed are refused too while Berth is down
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-idle-labels
spec:
  policyName: berth-idle-labels
  validationActions: [Warn]
