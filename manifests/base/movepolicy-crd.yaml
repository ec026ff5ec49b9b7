apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: movepolicies.berth.dev
  labels:
    app.kubernetes.io/part-of: berth
spec:
  group: berth.dev
  scope: Namespaced
  names:
    kind: MovePolicy
    listKind: MovePolicyList
    plural: movepolicies
    singular: movepolicy
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Pods, type: integer, jsonPath: .status.pods}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, jsonPath: .status.message}
      schema:
        openAPIV3Schema:
          type: object
          description: Says when and how Berth may move some of a namespace's pods.
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              required: [selector]
              properties:
                selector:
                  description: The pods, in the policy's own namespace. An empty selector means all of them.
                  type: object
                  properties: &selector
                    matchLabels: {type: object, additionalProperties: {type: string}}
                    matchExpressions:
                      type: array
                      items:
                        type: object
                        required: [key, operator]
                        properties:
                          key: {type: string}
                          operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist]}
                          values: {type: array, items: {type: string}}
                window:
                  description: No pod is disturbed outside it. One that passes midnight goes by its first day.
                  type: object
                  properties:
                    days: {type: array, minItems: 1, items: {type: string, enum: [Mon, Tue, Wed, Thu, Fri, Sat, Sun]}}
                    start: &time {type: string, pattern: '^(([01][0-9]|2[0-3]):[0-5][0-9]|24:00)$'}
                    end: *time
                    timeZone: {type: string, description: 'Such as Europe/Berlin. UTC, unless given.'}
                mode:
                  description: What the mode Auto means for these pods. With Surge, a pod that cannot surge stays.
                  type: string
                  enum: [ReservationFirst, Surge]
                last:
                  description: Those of the pods that move only after the others.
                  type: object
                  properties: *selector
                approval:
                  description: >-
                    Once room is held, Berth annotates the pod with berth.dev/move-requested, and waits until that value
                    is copied to berth.dev/move-approved.
                  type: object
                  properties:
                    timeout:
                      description: From 1s to 24h. 10m, unless given.
                      type: string
                      pattern: &duration '^(([0-9]+([.][0-9]*)?|[.][0-9]+)(ns|us|µs|μs|ms|s|m|h))+$'
                    onTimeout: {type: string, enum: [Stay, Move], description: 'Stay, unless given.'}
                prepare:
                  description: A request to the pod, repeated until it answers 2xx or no longer matches the selector.
                  type: object
                  required: [httpPost]
                  properties:
                    selector:
                      description: Those of the pods that need it. All, unless given.
                      type: object
                      properties: *selector
                    httpPost:
                      description: $(POD_NAME) and $(POD_NAMESPACE) are filled in, in the path and the body.
                      type: object
                      required: [port]
                      properties:
                        port: {type: integer, minimum: 1, maximum: 65535, description: A containerPort of the pod.}
                        path: {type: string, pattern: '^/[!-~]*$', maxLength: 1024}
                        body: {type: string, maxLength: 4096, description: Sent as application/json.}
                    timeout: {type: string, pattern: *duration, description: 'From 1s to 30m. 2m, unless given.'}
            status:
              type: object
              properties:
                pods: {type: integer, description: How many pods on nodes it selects.}
                waiting:
                  description: The first 20 moves that wait on it.
                  type: array
                  items:
                    type: object
                    properties:
                      pod: {type: string}
                      job: {type: string}
                      reason: {type: string}
                      message: {type: string}
                message: {type: string}
                observedGeneration: {type: integer}
                conditions:
                  type: array
                  items:
                    type: object
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      lastTransitionTime: {type: string, format: date-time}
