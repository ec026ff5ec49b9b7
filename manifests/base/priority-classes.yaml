# Anybody who can create a pod can name any PriorityClass, and one with berth-keep would take reserved room.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-priority-classes
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
      # So that the refusal reaches whoever writes the template.
      - {operations: [CREATE, UPDATE], apiGroups: [""], apiVersions: [v1], resources: [replicationcontrollers]}
      - {operations: [CREATE, UPDATE], apiGroups: [batch], apiVersions: [v1], resources: [jobs, cronjobs]}
      - operations: [CREATE, UPDATE]
        apiGroups: [apps]
        apiVersions: [v1]
        resources: [deployments, replicasets, statefulsets, daemonsets]
  variables:
    - name: classes # The new one, and the old one if there is one.
      expression: >-
        [dyn(object), dyn(oldObject)].filter(each, each != null)
        .map(each, each.spec.?jobTemplate.orValue(each))
        .map(each, each.spec.?template.orValue(each))
        .map(each, each.?spec.?priorityClassName.orValue(""))
  validations:
    # A workload that has the class already can still be scaled down and deleted.
    - expression: >-
        !(variables.classes[0] in ["berth-keep", "berth-seek"]) || request.namespace == "berth-holds" ||
        (size(variables.classes) == 2 && variables.classes[0] == variables.classes[1])
      message: The PriorityClasses berth-keep and berth-seek are for Berth's placeholder pods alone. Name another
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-priority-classes
spec:
  policyName: berth-priority-classes
  validationActions: [Deny]
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: berth-seek
description: Placeholder pods that look for a node. The lowest priority for which cluster-autoscaler still adds nodes.
value: -10
preemptionPolicy: Never
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: berth-keep
description: Placeholder pods that keep reserved room. Only system-critical pods can preempt them.
value: 1000000000
preemptionPolicy: Never
---
# Some clusters admit system-critical pods outside kube-system only where a quota covers them.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: berth-critical-pods
  namespace: berth-system
spec:
  hard: {pods: "100"}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-cluster-critical]}
