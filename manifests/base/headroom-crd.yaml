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
          description: >-
            A Headroom keeps room for spare replicas of one workload, so that a scale-up, a rollout or a move does not
            have to wait for a node. Berth keeps one Reservation for each spare replica, and reserves another whenever a
            pod takes one. The spare replicas count against the namespace's ResourceQuotas.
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
              description: >-
                The workload, and how many spare replicas to keep room for. Set at least one of replicas, percentage and
                limits.
              type: object
              required: [scalableRef]
              x-kubernetes-validations:
                - rule: has(self.replicas) || has(self.percentage) || has(self.limits) && size(self.limits) > 0
                  message: give replicas, percentage or limits
              properties:
                scalableRef:
                  description: >-
                    The workload, in the Headroom's own namespace, for example `{kind: Deployment, name: web}`. Each
                    spare replica has the size of the pod that the workload would create now.
                  type: object
                  required: [kind, name]
                  x-kubernetes-validations:
                    - rule: '!has(self.__namespace__)'
                      message: can only name a workload of the Headroom's own namespace; leave namespace out
                  properties:
                    apiGroup:
                      description: The API group of the workload. You can leave it out, because the kind decides it.
                      type: string
                      enum: ['', apps]
                    kind:
                      description: The kind of the workload.
                      type: string
                      enum: [Deployment, StatefulSet, ReplicaSet, ReplicationController]
                    name:
                      description: The name of the workload.
                      type: string
                      minLength: 1
                      maxLength: 253
                    namespace:
                      description: >-
                        Do not set it. The workload must be in the Headroom's own namespace, and a Headroom with this
                        field is refused.
                      type: string
                replicas:
                  description: >-
                    The number of spare replicas to keep room for. If percentage is set too, the larger number counts.
                  type: integer
                  minimum: 0
                  maximum: 1000
                percentage:
                  description: >-
                    The number of spare replicas as a percentage of the workload's replicas, rounded up. For example, 20
                    keeps room for 2 more pods of a workload that has 7. If replicas is set too, the larger number
                    counts. Berth keeps at most 1000.
                  type: integer
                  minimum: 0
                limits:
                  description: >-
                    The most that all the spare replicas may request together, for example `{cpu: "8", memory: 32Gi}`.
                    Without replicas and percentage, Berth keeps room for as many spare replicas as fit in these limits.
                  type: object
                  additionalProperties: {x-kubernetes-int-or-string: true}
                window:
                  description: >-
                    A weekly time window. Berth keeps the room only during the window, and for leadTime before it. By
                    default the room is always kept.
                  type: object
                  properties:
                    days:
                      description: The days of the week on which the window opens. The default is every day.
                      type: array
                      minItems: 1
                      items: {type: string, enum: [Mon, Tue, Wed, Thu, Fri, Sat, Sun]}
                    start:
                      description: >-
                        The time of day at which the window opens, for example "22:00". The default is "00:00".
                      type: string
                      pattern: &time ^(([01][0-9]|2[0-3]):[0-5][0-9]|24:00)$
                    end:
                      description: >-
                        The time of day at which the window closes, for example "06:00". If it is not later than start,
                        the window closes on the next day. The default is "00:00", which is midnight.
                      type: string
                      pattern: *time
                    timeZone:
                      description: >-
                        The IANA time zone of days, start and end, for example Europe/Berlin. The default is UTC.
                      type: string
                leadTime:
                  description: >-
                    How long before the window opens Berth starts to look for room, so that an autoscaler has time to
                    add nodes. The default is 10m.
                  type: string
                  pattern: ^(0|(([0-9]+([.][0-9]*)?|[.][0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$
            status:
              description: How much room is held. Berth writes it.
              type: object
              properties:
                wanted:
                  description: The number of spare replicas that the spec asks for now.
                  type: integer
                held:
                  description: The number of spare replicas whose room is held, so that new pods could take it now.
                  type: integer
                message:
                  description: The state of the Headroom in a sentence, with the cause if room is missing.
                  type: string
                observedGeneration:
                  description: The metadata.generation that this status describes.
                  type: integer
                conditions:
                  description: The condition Ready is True while all the wanted room is held, and outside the window.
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
                      lastTransitionTime:
                        description: When the condition last changed between True and False.
                        type: string
                        format: date-time
