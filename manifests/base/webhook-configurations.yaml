# Pods are created even when Berth is down: only evictions fail closed, and only in namespaces that ask for that.
# The controllers inject the caBundle.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: berth
  annotations:
    admissions.enforcer/disabled: "true" # Or AKS would edit the namespaceSelectors, and take them over.
webhooks:
  - name: pods.berth.dev
    clientConfig:
      service: {name: berth-webhook, namespace: berth-system, path: /mutate}
    rules:
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, berth-system, berth-holds]}
        - {key: berth.dev/ignore, operator: NotIn, values: ["true"]}
    reinvocationPolicy: IfNeeded # A later webhook may add the label that makes the pod an owner.
    failurePolicy: Ignore
    timeoutSeconds: 2
    sideEffects: None
    admissionReviewVersions: [v1]
  # Answers the dry-run pod with which the controllers check, before an eviction, that the webhook is reached.
  - name: probe.berth.dev
    clientConfig:
      service: {name: berth-webhook, namespace: berth-system, path: /probe}
    rules:
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: berth-holds}
    objectSelector:
      matchExpressions:
        - {key: berth.dev/probe, operator: Exists}
    failurePolicy: Ignore
    timeoutSeconds: 2
    sideEffects: None
    admissionReviewVersions: [v1]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: berth
  annotations:
    admissions.enforcer/disabled: "true" # Or AKS would edit the namespaceSelectors, and take them over.
webhooks:
  - name: kinds.berth.dev
    clientConfig:
      service: {name: berth-webhook, namespace: berth-system, path: /validate}
    rules:
      - operations: [CREATE, UPDATE]
        apiGroups: [scheduling.koordinator.sh]
        apiVersions: [v1alpha1]
        resources: [reservations, podmigrationjobs]
      - operations: [CREATE, UPDATE]
        apiGroups: [berth.dev]
        apiVersions: [v1alpha1]
        resources: [nodedrains, headrooms, movepolicies, consolidations]
    matchConditions:
      # The webhook creates jobs while it answers evictions. With all its threads doing so, none could answer this call.
      - name: not-itself
        expression: request.userInfo.username != "system:serviceaccount:berth-system:berth-webhook"
      # Three for each move, which need no checking.
      - name: not-the-controllers-updates
        expression: >-
          request.operation != "UPDATE" ||
          request.userInfo.username != "system:serviceaccount:berth-system:berth-controllers"
    failurePolicy: Ignore
    timeoutSeconds: 2
    sideEffects: None
    admissionReviewVersions: [v1]
  # Sees every eviction, since an objectSelector would see the Eviction's labels and not the pod's.
  - name: evictions.berth.dev
    clientConfig:
      service: {name: berth-webhook, namespace: berth-system} # The controllers inject a signed path.
    rules:
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods/eviction]}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, berth-system, berth-holds]}
        - {key: berth.dev/ignore, operator: NotIn, values: ["true"]}
        - {key: berth.dev/fail-closed, operator: NotIn, values: ["true"]}
    matchConditions:
      - name: not-berth
        expression: request.userInfo.username != "system:serviceaccount:berth-system:berth-controllers"
    failurePolicy: Ignore
    timeoutSeconds: 10 # A drain sends all its evictions at once, and one that times out goes through.
    sideEffects: NoneOnDryRun
    admissionReviewVersions: [v1]
  - name: closed.evictions.berth.dev
    clientConfig:
      service: {name: berth-webhook, namespace: berth-system}
    rules:
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods/eviction]}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, berth-system, berth-holds]}
        - {key: berth.dev/ignore, operator: NotIn, values: ["true"]}
        - {key: berth.dev/fail-closed, operator: In, values: ["true"]}
    matchConditions:
      - name: not-berth
        expression: request.userInfo.username != "system:serviceaccount:berth-system:berth-controllers"
    failurePolicy: Fail
    timeoutSeconds: 10
    sideEffects: NoneOnDryRun
    admissionReviewVersions: [v1]
