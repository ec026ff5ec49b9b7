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
          description: >-
            A MovePolicy lets the owner of an application say when and how Berth may move its pods. A move waits for the
            window, then for reserved room, then for approval, then for prepare, and then for the PodDisruptionBudget.
            The policy binds Berth's moves and the evictions that Berth intercepts, but no other eviction or deletion.
            An administrator can override it with --ignore-move-policies.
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
              description: The pods that the policy applies to, and its rules.
              type: object
              required: [selector]
              properties:
                selector:
                  description: Selects the pods, in the policy's own namespace. `{}` selects all of them.
                  type: object
                  properties: &selector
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
                window:
                  description: >-
                    A weekly time window. Berth starts to disrupt a pod only during the window, but finishes a move that
                    has already done so. If several policies select a pod, all their windows must be open. By default a
                    pod may move at any time.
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
                mode:
                  description: >-
                    The mode that a move in the mode Auto uses for these pods. ReservationFirst stops the old pod before
                    its replacement starts. Surge starts the replacement first, even with `maxSurge: 0`, and a Ready pod
                    that cannot surge is not moved. If policies disagree, ReservationFirst wins. By default Berth surges
                    where it can.
                  type: string
                  enum: [ReservationFirst, Surge]
                last:
                  description: >-
                    Selects those of the policy's pods that move only after its other pods, for example a database's
                    primary with `{matchLabels: {role: primary}}`. They wait for the other pods that are being moved, or
                    that the same drain is to move.
                  type: object
                  properties: *selector
                approval:
                  description: >-
                    If it is set, even to `{}`, each move needs the application's approval. Once room is reserved, Berth
                    sets the annotation berth.dev/move-requested on the pod. To approve, copy its value to the pod's
                    annotation berth.dev/move-approved.
                  type: object
                  properties:
                    timeout:
                      description: >-
                        How long Berth waits for the approval, from 1s to 24h. The default is 10m. The job's TTL keeps
                        running meanwhile.
                      type: string
                      pattern: &duration ^(([0-9]+([.][0-9]*)?|[.][0-9]+)(ns|us|µs|μs|ms|s|m|h))+$
                    onTimeout:
                      description: >-
                        What happens if no approval comes in time. With Stay, the default, the job fails and the pod
                        stays. With Move, the pod is moved.
                      type: string
                      enum: [Stay, Move]
                prepare:
                  description: >-
                    An HTTP request that Berth sends to the pod before it disrupts the pod, for example to switch a
                    database over. Berth repeats the request every two seconds, until the pod answers with a 2xx status
                    or no longer matches prepare.selector. The request must be safe to repeat.
                  type: object
                  required: [httpPost]
                  properties:
                    selector:
                      description: Selects those of the policy's pods that get the request. The default is all of them.
                      type: object
                      properties: *selector
                    httpPost:
                      description: >-
                        The POST request. It goes to the pod's IP as plain HTTP without credentials, so NetworkPolicies
                        must let Berth's controllers reach the port. A pod with hostNetwork is never called, and is not
                        moved.
                      type: object
                      required: [port]
                      properties:
                        port:
                          description: >-
                            The port of the request. A container of the pod must declare it as a TCP containerPort.
                          type: integer
                          minimum: 1
                          maximum: 65535
                        path:
                          description: >-
                            The path of the request, for example /switchover. Berth fills in $(POD_NAME) and
                            $(POD_NAMESPACE). The default is /.
                          type: string
                          pattern: ^/[!-~]*$
                          maxLength: 1024
                        body:
                          description: >-
                            The body of the request, which is sent as application/json. Berth fills in $(POD_NAME) and
                            $(POD_NAMESPACE). By default there is no body.
                          type: string
                          maxLength: 4096
                    timeout:
                      description: >-
                        How long Berth repeats the request, from 1s to 30m. After that the job fails and the pod stays.
                        The default is 2m.
                      type: string
                      pattern: *duration
            status:
              description: The pods that the policy selects, and the moves that wait for it. Berth writes it.
              type: object
              properties:
                pods:
                  description: The number of pods on nodes that the policy selects.
                  type: integer
                waiting:
                  description: The moves that wait because of this policy. At most 20 are listed.
                  type: array
                  items:
                    type: object
                    properties:
                      pod:
                        description: The name of the pod that is to move.
                        type: string
                      job:
                        description: The name of the pod's PodMigrationJob.
                        type: string
                      reason:
                        description: The job's status.reason, for example OutsideWindow or WaitForApproval.
                        type: string
                      message:
                        description: What the job waits for, in a sentence.
                        type: string
                message:
                  description: How many moves wait for the policy, or what is wrong with it.
                  type: string
                observedGeneration:
                  description: The metadata.generation that this status describes.
                  type: integer
                conditions:
                  description: >-
                    The condition Ready is False if the policy is invalid, or would keep one of its pods from ever
                    moving.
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
