apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: reservations.scheduling.koordinator.sh
  labels:
    app.kubernetes.io/part-of: berth
spec:
  group: scheduling.koordinator.sh
  scope: Cluster
  names: {kind: Reservation, listKind: ReservationList, plural: reservations, singular: reservation}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Node, type: string, jsonPath: .status.nodeName}
        - {name: TTL, type: string, jsonPath: .spec.ttl}
        - {name: Expires, type: string, jsonPath: .spec.expires}
      schema:
        openAPIV3Schema:
          type: object
          description: Room on one node, kept for the pods that own it.
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              required: [template, owners]
              properties:
                template:
                  description: A pod like the owners. Its requests are reserved, on a node where it could run.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-validations: &fixed
                    - {rule: self == oldSelf, message: cannot change; create a new Reservation}
                owners:
                  description: Who may use the room. A pod must match one entry, and every part of that entry.
                  type: array
                  minItems: 1
                  x-kubernetes-validations: *fixed
                  items:
                    type: object
                    minProperties: 1
                    properties:
                      object: &reference
                        type: object
                        properties:
                          apiVersion: {type: string}
                          fieldPath: {type: string}
                          kind: {type: string}
                          name: {type: string}
                          namespace: {type: string}
                          resourceVersion: {type: string}
                          uid: {type: string}
                      controller:
                        description: The pod's controller, or that one's Deployment or CronJob.
                        type: object
                        properties:
                          apiVersion: {type: string}
                          blockOwnerDeletion: {type: boolean}
                          controller: {type: boolean}
                          kind: {type: string}
                          name: {type: string}
                          namespace: {type: string}
                          uid: {type: string}
                      labelSelector:
                        description: Selects pods in all namespaces.
                        type: object
                        properties:
                          matchLabels:
                            type: object
                            additionalProperties: {type: string}
                          matchExpressions:
                            type: array
                            items:
                              type: object
                              required: [key, operator]
                              properties:
                                key: {type: string}
                                operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist]}
                                values: {type: array, items: {type: string}}
                ttl:
                  description: How long after its creation it expires, such as 90m. Zero means never.
                  type: string
                  default: 24h
                  pattern: '^(0|(([0-9]+([.][0-9]*)?|[.][0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$'
                expires:
                  description: When it expires. Takes the place of ttl.
                  type: string
                  format: date-time
                allocateOnce:
                  description: Whether the first owner spends it. If false, owners share it and give room back.
                  type: boolean
                  default: true
                  x-kubernetes-validations: *fixed
                allocatePolicy:
                  description: Aligned owners may also take unreserved room on the node; Restricted ones may not.
                  type: string
                  enum: [Aligned, Restricted]
                  x-kubernetes-validations: *fixed
                unschedulable:
                  description: Keeps the room, but takes no new owners.
                  type: boolean
                taints:
                  description: Keep away the owners that do not tolerate them.
                  type: array
                  items:
                    type: object
                    required: [key, effect]
                    properties:
                      key: {type: string}
                      value: {type: string}
                      effect: {type: string, enum: [NoSchedule, PreferNoSchedule, NoExecute]}
                      timeAdded: {type: string, format: date-time}
                preAllocation:
                  description: Adopts an owner that is already running, and takes its place around it.
                  type: boolean
                  x-kubernetes-validations: *fixed
                preAllocationPolicy:
                  type: object
                  x-kubernetes-validations: *fixed
                  properties:
                    mode: {type: string, enum: [Default, Cluster], default: Default}
                    enableMultiple: {type: boolean, default: false}
            status:
              type: object
              default: {}
              properties:
                phase: {type: string, default: Pending}
                conditions:
                  type: array
                  items:
                    type: object
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      lastProbeTime: {type: string, format: date-time}
                      lastTransitionTime: {type: string, format: date-time}
                currentOwners: {type: array, items: *reference}
                nodeName: {type: string}
                allocatable: &quantities
                  type: object
                  additionalProperties:
                    x-kubernetes-int-or-string: true
                    pattern: '^[+-]?([0-9]{1,99}([.][0-9]{0,99})?|[.][0-9]{1,99})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,3})?$'
                allocated: *quantities
