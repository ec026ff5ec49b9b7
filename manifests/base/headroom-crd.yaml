# A Headroom takes room outside its namespace's quotas, so no role here is aggregated to edit or admin.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: headrooms.berth.dev
  labels:
    app.kubernetes.io/part-of: berth
spec:
  group: berth.dev
  scope: Namespaced
  names:
    kind: Headroom
    listKind: HeadroomList
    plural: headrooms
    singular: headroom
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Kind, type: string, jsonPath: .spec.scalableRef.kind}
        - {name: Workload, type: string, jsonPath: .spec.scalableRef.name}
        - {name: Wanted, type: integer, jsonPath: .status.wanted}
        - {name: Held, type: integer, jsonPath: .status.held}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, jsonPath: .status.message}
      schema:
        openAPIV3Schema:
          type: object
          description: Keeps room for a workload's next replicas.
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              required: [scalableRef]
              x-kubernetes-validations:
                - rule: has(self.replicas) || has(self.percentage) || has(self.limits) && size(self.limits) > 0
                  message: give replicas, percentage or limits
              properties:
                scalableRef:
                  description: The workload.
                  type: object
                  required: [kind, name]
                  x-kubernetes-validations:
                    - rule: "!has(self.__namespace__)"
                      message: can only name a workload of the Headroom's own namespace; leave namespace out
                  properties:
                    apiGroup: {type: string, enum: ["", apps]}
                    kind: {type: string, enum: [Deployment, StatefulSet, ReplicaSet, ReplicationController]}
                    name: {type: string, minLength: 1, maxLength: 253}
                    namespace: {type: string, description: 'Refused, where it would otherwise be dropped in silence.'}
                replicas:
                  description: The number of spare places.
                  type: integer
                  minimum: 0
                  maximum: 1000
                percentage:
                  description: Or this share of the workload's replicas, rounded up, if that is more.
                  type: integer
                  minimum: 0
                limits:
                  description: The most that all the places may take together. Alone, it asks for as many as fit in it.
                  type: object
                  additionalProperties:
                    x-kubernetes-int-or-string: true
                window:
                  description: No room is kept outside it. One that passes midnight goes by its first day.
                  type: object
                  properties:
                    days: {type: array, minItems: 1, items: {type: string, enum: [Mon, Tue, Wed, Thu, Fri, Sat, Sun]}}
                    start: &time {type: string, pattern: '^(([01][0-9]|2[0-3]):[0-5][0-9]|24:00)$'}
                    end: *time
                    timeZone: {type: string, description: 'Such as Europe/Berlin. UTC, unless given.'}
                leadTime:
                  description: How long before the window the room is sought, for an autoscaler's sake. 10m, unless given.
                  type: string
                  pattern: '^(0|(([0-9]+([.][0-9]*)?|[.][0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$'
            status:
              type: object
              properties:
                wanted: {type: integer}
                held: {type: integer, description: The places that the next pods could take now.}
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
