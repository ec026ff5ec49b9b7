# A field with a title in place of a type is declared only for `kubectl explain`. Koordinator's CRD stores anything
# there, so this one must too; the webhook checks the value.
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
          description: >-
            A Reservation keeps room (CPU, memory, other resources and host ports) on one node for pods that do not run
            there yet. Berth holds the room with a placeholder pod in the namespace berth-holds, and hands it to the
            first pod that matches spec.owners. The API is compatible with Koordinator's.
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
              description: What to reserve, for which pods, and for how long.
              type: object
              required: [template, owners]
              properties:
                template:
                  description: >-
                    A pod template that looks like the pods that will use the room. Berth reserves its requests and host
                    ports, on a node where such a pod could run. It takes every field of a PodTemplateSpec; those listed
                    here decide what is reserved and where. Berth does not see what admission adds later, such as
                    LimitRange defaults or an injected sidecar, so write that into the template. It cannot be changed.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-validations: &fixed
                    - rule: self == oldSelf
                      message: cannot change; create a new Reservation
                  properties:
                    metadata:
                      description: The metadata of the pods that will use the room.
                      title: object
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        namespace:
                          description: >-
                            The namespace of those pods, in which Berth looks up their volume claims and resource
                            claims. The default is "default".
                          title: string
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        labels:
                          description: >-
                            The labels of those pods. They count for pod affinity, anti-affinity and topology spread.
                          title: map[string]string
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                    spec:
                      description: A PodSpec; see `kubectl explain pod.spec`. The containers need no name and no image.
                      title: object
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        containers:
                          description: >-
                            The containers, whose requests and host ports are reserved, for example `[{resources:
                            {requests: {cpu: "4", memory: 8Gi}}}]`. A limit without a request counts as a request. A
                            request for `pods` reserves nothing, and limits how many pods may share the Reservation.
                          title: '[]object'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        initContainers:
                          description: >-
                            The init containers and sidecars. Their requests count as they do for the scheduler.
                          title: '[]object'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        resources:
                          description: Pod-level requests and limits. They count as they do for the scheduler.
                          title: object
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        nodeName:
                          description: Reserves the room on this node and no other.
                          title: string
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        nodeSelector:
                          description: Labels that the node must have.
                          title: map[string]string
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        affinity:
                          description: Node affinity, pod affinity and pod anti-affinity that the node must satisfy.
                          title: object
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        topologySpreadConstraints:
                          description: Topology spread constraints that the node must satisfy.
                          title: '[]object'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        tolerations:
                          description: The node taints that the pods tolerate.
                          title: '[]object'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        volumes:
                          description: >-
                            The volumes. The room is reserved on a node that can use all their PersistentVolumeClaims.
                            Inline cloud, iSCSI and RBD disks are refused.
                          title: '[]object'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        resourceClaims:
                          description: >-
                            Claims on devices, by Dynamic Resource Allocation. Berth holds the devices that a
                            ResourceClaimTemplate asks for.
                          title: '[]object'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        runtimeClassName:
                          description: The RuntimeClass of the pods. Its overhead is reserved too.
                          title: string
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        schedulerName:
                          description: >-
                            The scheduler that places the placeholder pod. The value koord-scheduler stands for the
                            default scheduler.
                          title: string
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        priorityClassName:
                          description: >-
                            The priority at which the placeholder pod preempts other pods, if the Reservation has the
                            annotation `berth.dev/preempt: "true"`. Without that annotation it preempts no pod.
                          title: string
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                owners:
                  description: >-
                    The pods that may use the room. A pod must match at least one entry, and every field that is set in
                    that entry. It cannot be changed.
                  type: array
                  minItems: 1
                  x-kubernetes-validations: *fixed
                  items:
                    type: object
                    minProperties: 1
                    properties:
                      object:
                        description: >-
                          Matches one pod, for example `{namespace: shop, name: db-0}`. A field that is left out matches
                          any pod.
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
                      controller:
                        description: >-
                          Matches the pods of one controller, for example `{kind: Deployment, namespace: shop, name:
                          web}`. It may name the pod's own controller, or the Deployment or CronJob above that. A field
                          that is left out matches any controller.
                        type: object
                        properties:
                          apiVersion:
                            description: The API version of the controller, for example apps/v1.
                            type: string
                          blockOwnerDeletion:
                            description: Part of Kubernetes' OwnerReference. Berth ignores it.
                            type: boolean
                          controller:
                            description: Part of Kubernetes' OwnerReference. You can leave it out.
                            type: boolean
                          kind:
                            description: The kind of the controller, for example Deployment or StatefulSet.
                            type: string
                          name:
                            description: The name of the controller.
                            type: string
                          namespace:
                            description: The namespace of the controller and its pods.
                            type: string
                          uid:
                            description: >-
                              The UID of the controller. Leave it out to also match a controller that is created again
                              under the same name.
                            type: string
                      labelSelector:
                        description: Matches pods by their labels, in all namespaces.
                        type: object
                        properties:
                          matchLabels:
                            description: >-
                              Labels that an object must have, with exactly these values, for example `{app: web}`.
                            type: object
                            additionalProperties: {type: string}
                          matchExpressions:
                            description: Requirements on labels. An object must meet all of them, and matchLabels too.
                            type: array
                            items:
                              type: object
                              required: [key, operator]
                              properties:
                                key:
                                  description: The key of the label.
                                  type: string
                                operator:
                                  description: How the label is compared with the values.
                                  type: string
                                  enum: [In, NotIn, Exists, DoesNotExist]
                                values:
                                  description: >-
                                    The values for the operators In and NotIn. Leave it out for Exists and DoesNotExist.
                                  type: array
                                  items: {type: string}
                ttl:
                  description: >-
                    How long after its creation the Reservation expires, for example 90m. The default is 24h, and "0"
                    means never. Expiry frees the unused room, and evicts no pod.
                  type: string
                  default: 24h
                  pattern: ^(0|(([0-9]+([.][0-9]*)?|[.][0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$
                expires:
                  description: >-
                    The time at which the Reservation expires, for example 2030-01-31T06:00:00Z. If it is set, ttl is
                    ignored.
                  type: string
                  format: date-time
                allocateOnce:
                  description: >-
                    If true, the default, the first pod that uses the Reservation ends it. If false, several pods may
                    share the room, and a pod's share is reserved again when that pod ends. It cannot be changed.
                  type: boolean
                  default: true
                  x-kubernetes-validations: *fixed
                allocatePolicy:
                  description: >-
                    Whether a pod that needs more than the Reservation has left may still use it. With Aligned, the
                    default, the pod takes the rest from the node's unreserved room. With Restricted, each resource that
                    is reserved must come from the Reservation alone. It cannot be changed.
                  type: string
                  enum: [Aligned, Restricted]
                  x-kubernetes-validations: *fixed
                unschedulable:
                  description: >-
                    If true, the room stays reserved, but no new pod gets it unless that pod asks for this Reservation
                    by name. The default is false.
                  type: boolean
                taints:
                  description: >-
                    Taints of the Reservation. A pod gets the room only if it tolerates those with the effect NoSchedule
                    or NoExecute, in its spec or in its annotation scheduling.koordinator.sh/reservation-affinity.
                  type: array
                  items:
                    type: object
                    required: [key, effect]
                    properties:
                      key:
                        description: The key of the taint.
                        type: string
                      value:
                        description: The value of the taint.
                        type: string
                      effect:
                        description: >-
                          NoSchedule and NoExecute keep away new pods that do not tolerate the taint. No effect evicts a
                          pod.
                        type: string
                        enum: [NoSchedule, PreferNoSchedule, NoExecute]
                      timeAdded:
                        description: Part of Kubernetes' Taint. Berth ignores it.
                        type: string
                        format: date-time
                preAllocation:
                  description: >-
                    If true, the Reservation adopts a matching pod that is already running and fits inside it, and
                    reserves its room on that pod's node. Together with `allocateOnce: false`, the pod then keeps its
                    room across a restart. If there is no such pod, Berth looks for free room. The default is false. It
                    cannot be changed.
                  type: boolean
                  x-kubernetes-validations: *fixed
                preAllocationPolicy:
                  description: Options for preAllocation. It cannot be changed.
                  type: object
                  x-kubernetes-validations: *fixed
                  properties:
                    mode:
                      description: >-
                        How the pods to adopt are found. Default finds them by spec.owners. Berth refuses Koordinator's
                        mode Cluster.
                      type: string
                      enum: [Default, Cluster]
                      default: Default
                    enableMultiple:
                      description: >-
                        If true, the Reservation adopts all the matching pods on the node that fit inside it. By default
                        it adopts one.
                      type: boolean
                      default: false
            status:
              description: Where the room is, and which pods use it. Berth writes it.
              type: object
              default: {}
              properties:
                phase:
                  description: >-
                    Pending means that no node has been found. Waiting means that there is a node, but not all the room
                    is held. Available means that the room is held or is in use by its pods. Succeeded means that the
                    one pod has used it. Failed means that it has expired or is invalid. The last two are final.
                  type: string
                  default: Pending
                conditions:
                  description: >-
                    Scheduled says whether the Reservation has a node, and Ready says whether its room is held.
                    WritesAccepted is False while the API server refuses a request that Berth must make for it.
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
                currentOwners:
                  description: The pods that use the room. Once the Reservation has ended, the list no longer changes.
                  type: array
                  items:
                    type: object
                    properties: *reference
                nodeName:
                  description: The node on which the room is reserved.
                  type: string
                allocatable:
                  description: The total that is reserved, by resource name, including what pods already use.
                  type: object
                  additionalProperties:
                    x-kubernetes-int-or-string: true
                    pattern: &quantity ^[+-]?([0-9]{1,99}([.][0-9]{0,99})?|[.][0-9]{1,99})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,3})?$
                allocated:
                  description: The part of allocatable that the pods in currentOwners use, by resource name.
                  type: object
                  additionalProperties:
                    x-kubernetes-int-or-string: true
                    pattern: *quantity
