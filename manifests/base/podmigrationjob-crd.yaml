# A field with a title in place of a type is declared only for `kubectl explain`. Koordinator's CRD stores anything
# there, so this one must too; the webhook checks the value.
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
          description: >-
            A PodMigrationJob moves one pod to another node. Berth first reserves room for the pod's replacement, and
            evicts the pod only once that room is held. `berth migrate` and NodeDrains create these jobs. The API is
            compatible with Koordinator's.
          type: object
          required: [spec]
          properties:
            apiVersion:
              description: The API group and version of this object.
              type: string
            kind:
              description: The kind of this object.
              type: string
            metadata: {type: object}
            spec:
              description: Which pod to move, and how.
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
                podRef:
                  description: >-
                    The pod to move. Its namespace and name are required. With a uid, the job moves only the pod that
                    has that UID. It cannot be changed.
                  type: object
                  properties: &reference
                    apiVersion:
                      description: The API version of the object, for example v1.
                      type: string
                    fieldPath:
                      description: Part of Kubernetes' ObjectReference. Berth ignores it.
                      type: string
                    kind:
                      description: The kind of the object, for example Pod.
                      type: string
                    name:
                      description: The name of the object.
                      type: string
                    namespace:
                      description: The namespace of the object, if it has one.
                      type: string
                    resourceVersion:
                      description: Part of Kubernetes' ObjectReference. Berth ignores it.
                      type: string
                    uid:
                      description: >-
                        The UID of the object, which tells it from an earlier or later object of the same name.
                      type: string
                mode:
                  description: >-
                    The order of the move. ReservationFirst, the default, reserves room, evicts the pod, and gives the
                    room to its replacement. Surge reserves room, starts the replacement there, and evicts the pod only
                    once the replacement is available. Auto uses Surge if the workload may run an extra pod, and
                    otherwise ReservationFirst. EvictDirectly evicts the pod and reserves nothing. It cannot be changed.
                  type: string
                  enum: ['', ReservationFirst, EvictDirectly, Surge, Auto]
                ttl:
                  description: >-
                    How long the job may run before it fails, for example 10m. Time in the queue, time paused and the
                    evicted pod's grace period do not count. "0" means no limit. The default is migration.defaultTTL in
                    Berth's configuration, which is 30m unless it was changed.
                  type: string
                  pattern: ^(0|(([0-9]+([.][0-9]*)?|[.][0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$
                paused:
                  description: >-
                    If true, the job stops before its next disruptive step, and its TTL stops too. Room that is reserved
                    stays reserved. The default is false.
                  type: boolean
                abort:
                  description: >-
                    Set it to true to end the job. Berth undoes what it still can, but a pod that has been evicted stays
                    evicted. Deleting the job does the same.
                  type: boolean
                deleteOptions:
                  description: >-
                    Kubernetes' DeleteOptions, which Berth sends with the eviction. The option dryRun is refused.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    gracePeriodSeconds:
                      description: >-
                        The number of seconds that the pod gets to stop. The default is the pod's own
                        terminationGracePeriodSeconds.
                      title: integer
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    propagationPolicy:
                      description: 'What happens to objects that the pod owns: Orphan, Background or Foreground.'
                      title: string
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    preconditions:
                      description: >-
                        Conditions that the pod must meet to be evicted, such as a resourceVersion. Berth always sets
                        the uid itself.
                      title: object
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                reservationOptions:
                  description: >-
                    How the room for the replacement is reserved. By default Berth creates a Reservation that fits the
                    replacement, on any other node. It cannot be used with the mode EvictDirectly.
                  type: object
                  properties:
                    reservationRef:
                      description: >-
                        An existing Reservation to use, for example `{name: web-room}`. Berth never deletes that
                        Reservation, and the job fails if it has too little room left. If you leave this out, Berth
                        fills it in with the Reservation that it creates.
                      type: object
                      properties: *reference
                    template:
                      description: >-
                        A template for the Reservation that Berth creates. Whatever it leaves out comes from the pod.
                        Use it to choose the destination, for example with `{spec: {template: {spec: {nodeSelector:
                        {disk: ssd}}}}}`.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        metadata:
                          description: The metadata of the Reservation.
                          title: object
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                          properties:
                            name:
                              description: The name of the Reservation. The default is the job's UID.
                              title: string
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                        spec:
                          description: >-
                            The spec of the Reservation; see `kubectl explain reservation.spec`. Every field is optional
                            here, and preAllocation is refused.
                          title: object
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                          properties:
                            template:
                              description: >-
                                A pod template that adds requests, node selectors, affinity, topology spread or a
                                priority class to those of the pod. It cannot take any of the pod's own away.
                              title: object
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                    preemptionOptions:
                      description: >-
                        Set it to `{}` to let the job make room when no node has any. Berth then moves pods of lower
                        priority off one node, each into reserved room of its own. Their moves may cause downtime.
                      type: object
            status:
              description: How far the move has come. Berth writes it.
              type: object
              properties:
                phase:
                  description: >-
                    Pending while the job waits in the queue, then Running, and at the end Succeeded, Failed or Aborted.
                  type: string
                status:
                  description: >-
                    The type of the condition that the job last worked on, or else Queued, Paused or Complete.
                  type: string
                reason:
                  description: >-
                    One word for why the job waits or has failed. Berth's reference of reasons explains each, and so
                    does `berth explain job`.
                  type: string
                message:
                  description: What the job waits for, or how it ended, in a sentence.
                  type: string
                conditions:
                  description: >-
                    The steps of the move: ReservationCreated, ReservationScheduled, Preemption, PodReleased (in a
                    surge), Eviction, ReservationBound, BoundPodReady and PodBoundReservation, or PodScheduled for a pod
                    that was Pending. ReplacementChecked is False if Berth could not check everything about the
                    replacement beforehand. WritesAccepted is False while the API server refuses a request that Berth
                    must make for the job.
                  type: array
                  items:
                    type: object
                    properties:
                      type:
                        description: The name of the condition.
                        type: string
                      status:
                        description: 'Whether the condition holds: True or False.'
                        type: string
                      reason:
                        description: >-
                          One word for the cause of the condition's status. Berth's reference of reasons explains each.
                        type: string
                      message:
                        description: The cause in a sentence, with the objects that are involved.
                        type: string
                      lastProbeTime:
                        description: Part of Koordinator's API. Berth does not set it.
                        type: string
                        format: date-time
                      lastTransitionTime:
                        description: When the condition last changed between True and False.
                        type: string
                        format: date-time
                nodeName:
                  description: The node that the pod moves to.
                  type: string
                podRef:
                  description: The replacement pod, once it exists.
                  type: object
                  properties: *reference
                preemptedPodsRef:
                  description: >-
                    The pods of lower priority that are moved away to make room, if the job has preemptionOptions.
                  type: array
                  items:
                    type: object
                    properties: *reference
                preemptedPodsReservation:
                  description: The Reservation that holds room for each of the pods in preemptedPodsRef.
                  type: array
                  items:
                    type: object
                    properties:
                      namespace:
                        description: >-
                          Part of Koordinator's API. Berth does not set it, because a Reservation has no namespace.
                        type: string
                      name:
                        description: The name of the Reservation.
                        type: string
                      nodeName:
                        description: The node on which the Reservation has its room.
                        type: string
                      phase:
                        description: The phase of the Reservation.
                        type: string
                      preemptedPodRef:
                        description: The pod that is moved away.
                        type: object
                        properties: *reference
                      podsRef:
                        description: The pods that use the Reservation.
                        type: array
                        items:
                          type: object
                          properties: *reference
                completionTime:
                  description: When the job ended.
                  type: string
                  format: date-time
                move:
                  description: >-
                    Berth's internal record of the move, from which it continues after a restart. Only its field step is
                    a stable interface.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    step:
                      description: >-
                        The step that the job is in: Queued, Reserving, Preempting, Surging, Evicting, Replacing or
                        Done.
                      type: string
