# The namespace berth-holds is privileged, for the sake of host ports. This policy confines the controllers' right to
# create pods there. It sees a pod as mutating webhooks have left it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-holds-only
  annotations:
    argocd.argoproj.io/sync-wave: "-1" # Before the right.
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {operations: [CREATE, UPDATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: berth-holds}
  matchConditions:
    - name: berth
      expression: request.userInfo.username == "system:serviceaccount:berth-system:berth-controllers"
    - name: new-pod-or-image # Nothing else that is checked here can be changed later.
      expression: |-
        request.operation == "CREATE" ||
        object.spec.containers.map(c, c.image) != oldObject.spec.containers.map(c, c.image) ||
        object.spec.?initContainers.orValue([]).map(c, c.image) !=
        oldObject.spec.?initContainers.orValue([]).map(c, c.image)
  variables:
    - name: container
      expression: dyn(object.spec.containers[0])
    - name: contexts
      expression: |-
        [dyn(object.spec).?securityContext.orValue({}), variables.container.?securityContext.orValue({})]
    - name: images # The controllers may not change the namespace.
      expression: |-
        namespaceObject.metadata.?annotations[?"berth.dev/hold-images"].orValue("").split(",")
        .map(each, each.trim()).filter(each, each != "")
    - name: privileged
      expression: |-
        !variables.contexts[0].?runAsNonRoot.orValue(false) ||
        !variables.contexts[0].?seccompProfile.hasValue() ||
        variables.contexts[1].?allowPrivilegeEscalation.orValue(true) ||
        variables.contexts[1].?capabilities.?add.hasValue() ||
        !("ALL" in variables.contexts[1].?capabilities.?drop.orValue([])) ||
        variables.contexts.exists(c,
          c.?privileged.orValue(false) || !c.?runAsNonRoot.orValue(true) || has(c.sysctls) ||
          has(c.windowsOptions) || c.?procMount.orValue("Default") != "Default" ||
          c.?seccompProfile.?type.orValue("") == "Unconfined" ||
          c.?appArmorProfile.?type.orValue("") == "Unconfined" ||
          !(c.?seLinuxOptions.?type.orValue("") in ["", "container_t"]))
    - name: excess
      expression: |-
        size(object.spec.containers) > 1 || has(object.spec.initContainers) ? "another container" :
        has(variables.container.command) || has(variables.container.args) ? "a command" :
        has(variables.container.lifecycle) || has(variables.container.livenessProbe) ||
          has(variables.container.readinessProbe) || has(variables.container.startupProbe) ? "a hook or a probe" :
        has(variables.container.envFrom) ||
          variables.container.?env.orValue([]).exists(e, e.?valueFrom.?secretKeyRef.hasValue()) ? "a Secret" :
        object.spec.?automountServiceAccountToken.orValue(true) ||
          object.spec.?serviceAccountName.orValue("default") != "default" ? "a service account" :
        has(object.spec.volumes) || variables.container.?resources.?claims.hasValue() ? "a volume or a device" :
        object.spec.?hostNetwork.orValue(false) || object.spec.?hostPID.orValue(false) ||
          object.spec.?hostIPC.orValue(false) ? "a host namespace" :
        has(object.spec.nodeName) ? "a node's name" :
        variables.privileged ? "privileges" : ""
  validations:
    - expression: request.operation == "CREATE"
      message: Berth may not change the image of a placeholder pod
      reason: Forbidden
    - expression: |-
        object.metadata.?labels[?"berth.dev/hold"].orValue("") in ["seeker", "keeper"] ||
        (has(request.dryRun) && request.dryRun == true && object.metadata.?labels[?"berth.dev/probe"].hasValue())
      message: In berth-holds, Berth may create only placeholder pods, and this pod lacks their label, which a mutating admission webhook may have removed
      reason: Forbidden
    - expression: variables.excess == ""
      messageExpression: >-
        "In berth-holds, Berth may create only placeholder pods, and this pod has " + variables.excess +
        ". If a mutating webhook adds that, exempt the namespace berth-holds from it"
      message: In berth-holds, Berth may create only placeholder pods
      reason: Forbidden
    - expression: |-
        size(variables.images) > 0 ? variables.container.image in variables.images :
        variables.container.image.matches("(^|[/-])pause(:[^/]*|@[^/]*)?$")
      messageExpression: >-
        "A placeholder pod may not run this image. To allow it: kubectl annotate --overwrite namespace berth-holds " +
        "berth.dev/hold-images=" + variables.container.image
      message: A placeholder pod may not run this image. Name it in the annotation berth.dev/hold-images of the namespace berth-holds
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-holds-only
  annotations:
    argocd.argoproj.io/sync-wave: "-1"
spec:
  policyName: berth-holds-only
  validationActions: [Deny]
