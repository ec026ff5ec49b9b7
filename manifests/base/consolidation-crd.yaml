apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: consolidations.berth.dev
  labels:
    app.kubernetes.io/part-of: berth
spec:
  group: berth.dev
  scope: Cluster
  names:
    kind: Consolidation
    listKind: ConsolidationList
    plural: consolidations
    singular: consolidation
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Freed, type: integer, jsonPath: .status.freed}
        - {name: Saving, type: number, jsonPath: .status.saving}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, jsonPath: .status.message}
      schema:
        openAPIV3Schema:
          description: >-
            A Consolidation keeps emptying the nodes that the cluster can do without, by moving their pods to other
            nodes through NodeDrains. It leaves the empty nodes cordoned for an autoscaler to remove, and uncordons one
            again if a Pending pod needs it. By default it makes no move that causes downtime.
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
              description: Which nodes may be emptied, when, and at what cost. Every field is optional.
              type: object
              properties:
                nodeSelector:
                  description: >-
                    Selects the nodes that may be emptied. The default is all nodes. Their pods may move to any node.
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
                after:
                  description: >-
                    How long the cluster must have been able to do without a node before Berth empties it. The default
                    is 15m.
                  type: string
                  pattern: &duration ^(0|(([0-9]+([.][0-9]*)?|[.][0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$
                maxNodes:
                  description: How many nodes are emptied at a time. The default is 1.
                  type: integer
                  minimum: 1
                window:
                  description: >-
                    A weekly time window. Berth starts a drain only during the window. By default a drain may start at
                    any time.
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
                keepFree:
                  description: >-
                    The share of the remaining nodes' CPU, memory and devices that must stay free, for example 10%. By
                    default Berth keeps only the room that rollouts and Pending pods need. With 0 it does not keep that
                    either, and packs the nodes full.
                  x-kubernetes-int-or-string: true
                allowGap:
                  description: >-
                    If true, a move may leave a workload or a Service without a Ready pod for a time, or restart a Job's
                    work. The default is false.
                  type: boolean
                allowSpot:
                  description: >-
                    If true, a pod may move from an on-demand node to a spot node even if its workload has no pod on a
                    spot node yet. The default is false.
                  type: boolean
                deleteEmptyDirData:
                  description: >-
                    If true, pods may move even if they lose the data in an emptyDir volume. The default is false.
                  type: boolean
                minSavingPerMove:
                  description: >-
                    The least that emptying a node must save per hour for each pod that has to move, for example 0.01.
                    It needs prices, from the nodes' annotation berth.dev/price or from Berth's configuration. The
                    default is 0.
                  type: number
                  minimum: 0
                cooldown:
                  description: >-
                    How long a workload is left alone after one of its pods was moved, whoever asked for that move. The
                    default is 5m. It cannot last longer than garbageCollection.after in Berth's configuration.
                  type: string
                  pattern: *duration
                planFor:
                  description: >-
                    How long Berth searches for a plan, for example 30s. By default the search stops after a fixed
                    amount of work, which takes some seconds.
                  type: string
                  pattern: *duration
                replanAfter:
                  description: >-
                    How long a drain may make no progress before Berth gives it up and plans again. The default is 5m,
                    and "0" means never.
                  type: string
                  pattern: *duration
                paused:
                  description: >-
                    If true, no further pod is disrupted: the current drain is aborted, or paused if once is set.
                    Emptied nodes are still uncordoned for Pending pods. The default is false.
                  type: boolean
                dryRun:
                  description: >-
                    If true, Berth only reports in status.plan what it would do, and aborts a drain that is running. The
                    default is false.
                  type: boolean
                once:
                  description: >-
                    If it is set, even to `{}`, the Consolidation empties all the nodes that it can, leaves them
                    cordoned, and ends. It then ignores after, maxNodes and cooldown. `berth consolidate` sets it.
                  type: object
                  properties:
                    nodes:
                      description: >-
                        The number of nodes to empty. If that many cannot be emptied, no pod is moved. By default Berth
                        empties as many as it can.
                      type: integer
                      minimum: 1
                    maxMoves:
                      description: The most pods that may be moved. By default there is no limit.
                      type: integer
                      minimum: 0
                    abort:
                      description: Set it to true to end the Consolidation and abort its moves.
                      type: boolean
            status:
              description: >-
                What the Consolidation could do now, and what it has done. Berth writes it, and `berth explain
                consolidation` prints it.
              type: object
              properties:
                phase:
                  description: Running. A Consolidation with spec.once ends as Succeeded, Failed or Aborted.
                  type: string
                message:
                  description: What the Consolidation is doing or waits for, in a sentence.
                  type: string
                observedGeneration:
                  description: The metadata.generation that this status describes.
                  type: integer
                conditions:
                  description: >-
                    The condition Ready is False if the spec is invalid, if no plan can be made, or if a Consolidation
                    with spec.once has failed or was aborted. Its reason says what the Consolidation is doing.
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
                plan:
                  description: What the Consolidation would do now. With spec.once, it is the first plan that was made.
                  type: object
                  properties:
                    nodes:
                      description: The nodes that the plan empties.
                      type: array
                      items: {type: string}
                    moves:
                      description: The number of pods that the plan moves.
                      type: integer
                    saving:
                      description: What those nodes cost per hour, if nodes have prices.
                      type: number
                    mostNodes:
                      description: An upper bound on the number of nodes that any plan could empty.
                      type: integer
                    fewestMoves:
                      description: A lower bound on the number of moves that an equally good plan needs.
                      type: integer
                    mostSaving:
                      description: An upper bound on what any plan could save per hour, if nodes have prices.
                      type: number
                    roomKeptFor:
                      description: >-
                        The rollouts and Pending pods for which the plan keeps room at the cost of a node that could
                        otherwise be emptied.
                      type: array
                      items: {type: string}
                    estimatedPrices:
                      description: >-
                        The nodes that have no price of their own, so that Berth estimated one from their CPU, memory
                        and GPUs.
                      type: array
                      items: {type: string}
                pinned:
                  description: >-
                    Up to ten nodes that the plan does not empty, with the causes. They are the most expensive nodes, or
                    without prices those that came closest to being emptied.
                  type: array
                  items:
                    type: object
                    properties:
                      node:
                        description: The name of the node.
                        type: string
                      pods:
                        description: The number of pods that would have to leave the node.
                        type: integer
                      reasons:
                        description: Why the node cannot be emptied, in sentences.
                        type: array
                        items: {type: string}
                      price:
                        description: What the node costs per hour, if nodes have prices.
                        type: number
                      workloads:
                        description: The workloads whose pods keep the node from being emptied.
                        type: array
                        items: {type: string}
                freed:
                  description: The number of nodes that the Consolidation has emptied since it was created.
                  type: integer
                handedBack:
                  description: >-
                    The number of those nodes that were uncordoned again, by Berth for Pending pods or by somebody else.
                  type: integer
                moves:
                  description: The number of pods that the Consolidation has moved since it was created.
                  type: integer
                saving:
                  description: >-
                    What the emptied nodes cost per hour, without those that were uncordoned again. Nodes that an
                    autoscaler adds later are not subtracted.
                  type: number
                completionTime:
                  description: When a Consolidation with spec.once ended.
                  type: string
                  format: date-time
                record:
                  description: >-
                    Berth's internal record of the Consolidation, from which it continues after a restart. It is not a
                    stable interface.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
