apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podmigrationjobs.scheduling.koordinator.sh
  labels:
    app.kubernetes.io/part-of: berth
spec:
  group: scheduling.koordinator.sh
  scope: Cluster
  names:
    kind: PodMigrationJob
    listKind: PodMigrationJobList
    plural: podmigrationjobs
    singular: podmigrationjob
    shortNames: [pmj]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Status, type: string, jsonPath: .status.status}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Node, type: string, jsonPath: .status.nodeName}
        - {name: Reservation, type: string, jsonPath: .spec.reservationOptions.reservationRef.name}
        - {name: PodNamespace, type: string, jsonPath: .spec.podRef.namespace}
        - {name: Pod, type: string, jsonPath: .spec.podRef.name}
        - {name: NewPod, type: string, jsonPath: .status.podRef.name}
        - {name: TTL, type: string, jsonPath: .spec.ttl}
        - {name: Step, type: string, jsonPath: .status.move.step}
      schema:
        openAPIV3Schema:
          type: object
          description: Moves one pod to another node, securing the room first.
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              required: [podRef]
              x-kubernetes-validations:
                - rule: self.podRef == oldSelf.podRef
                  fieldPath: .podRef
                  message: cannot change; create a new PodMigrationJob
                - rule: (has(self.mode) ? self.mode:'') == (has(oldSelf.mode) ? oldSelf.mode:'')
                  fieldPath: .mode
                  message: cannot change; create a new PodMigrationJob
              properties:
                podRef: &reference
                  type: object
                  properties:
                    apiVersion: {type: string}
                    fieldPath: {type: string}
                    kind: {type: string}
                    name: {type: string}
                    namespace: {type: string}
                    resourceVersion: {type: string}
                    uid: {type: string}
                mode:
                  description: >-
                    ReservationFirst, the default, reserves room and then evicts. Surge evicts only once the replacement
                    is Ready. Auto surges where two copies can overlap. EvictDirectly only evicts.
                  type: string
                  enum: ["", ReservationFirst, EvictDirectly, Surge, Auto]
                ttl:
                  description: How long it may run, such as 30m, not counting time paused or queued. Zero means no limit.
                  type: string
                  pattern: '^(0|(([0-9]+([.][0-9]*)?|[.][0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$'
                paused:
                  description: Stops the job, and its TTL, where it is.
                  type: boolean
                abort:
                  description: Ends the job, undoing what can still be undone.
                  type: boolean
                deleteOptions:
                  description: Sent with the eviction.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                reservationOptions:
                  type: object
                  properties:
                    reservationRef: *reference
                    template:
                      description: The metadata and spec of the Reservation to make. What is missing comes from the pod.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    preemptionOptions:
                      description: If present, and there is no room, pods of lower priority are moved to make some.
                      type: object
            status:
              type: object
              properties:
                phase: {type: string}
                status: {type: string}
                reason: {type: string}
                message: {type: string}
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
                nodeName: {type: string}
                podRef: *reference
                preemptedPodsRef: {type: array, items: *reference}
                preemptedPodsReservation:
                  type: array
                  items:
                    type: object
                    properties:
                      namespace: {type: string}
                      name: {type: string}
                      nodeName: {type: string}
                      phase: {type: string}
                      preemptedPodRef: *reference
                      podsRef: {type: array, items: *reference}
                completionTime: {type: string, format: date-time}
                move:
                  description: Berth's own record of the move, from which it goes on after a restart.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    step:
                      description: Queued, Reserving, Preempting, Surging, Evicting, Replacing or Done.
                      type: string
