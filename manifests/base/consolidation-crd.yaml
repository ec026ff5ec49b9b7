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
          type: object
          description: Empties the nodes that the cluster can do without, for an autoscaler to remove.
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              properties:
                nodeSelector:
                  description: The nodes that may be freed; by default all. Pods may go to any.
                  type: object
                  properties:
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
                after:
                  description: For how long a node must have been dispensable. 15m, unless given.
                  type: string
                  pattern: &duration '^(0|(([0-9]+([.][0-9]*)?|[.][0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$'
                maxNodes:
                  description: How many nodes are emptied at a time. 1, unless given.
                  type: integer
                  minimum: 1
                window:
                  description: No drain is started outside it. One that passes midnight goes by its first day.
                  type: object
                  properties:
                    days: {type: array, minItems: 1, items: {type: string, enum: [Mon, Tue, Wed, Thu, Fri, Sat, Sun]}}
                    start: &time {type: string, pattern: '^(([01][0-9]|2[0-3]):[0-5][0-9]|24:00)$'}
                    end: *time
                    timeZone: {type: string, description: 'Such as Europe/Berlin. UTC, unless given.'}
                keepFree:
                  description: The share of each node to leave free, such as 10%. With 0, no room is kept for rollouts either.
                  x-kubernetes-int-or-string: true
                allowGap:
                  description: Whether a move may be a gap in service, or restart a Job's work.
                  type: boolean
                allowSpot:
                  description: Whether a pod may go to a spot node although its workload has no pod on one.
                  type: boolean
                deleteEmptyDirData:
                  description: Whether a pod may move that would lose the data in an emptyDir.
                  type: boolean
                minSavingPerMove:
                  description: No node is freed that saves less than this an hour for each of its pods. It needs prices.
                  type: number
                  minimum: 0
                cooldown:
                  description: For how long a workload rests after a move. 5m, unless given.
                  type: string
                  pattern: *duration
                planFor:
                  description: For how long a plan is searched. By default, a fixed amount of work.
                  type: string
                  pattern: *duration
                replanAfter:
                  description: A drain gives up once its moves have made no headway for this long. 5m, unless given.
                  type: string
                  pattern: *duration
                paused:
                  description: Disturbs no pod. Nodes are still handed back to Pending pods.
                  type: boolean
                dryRun:
                  description: Only reports what it would do.
                  type: boolean
                once:
                  description: Frees all that it can at once, leaves the nodes cordoned, and ends. It ignores after, maxNodes and cooldown.
                  type: object
                  properties:
                    nodes: {type: integer, minimum: 1, description: 'Free this many, or else move nothing.'}
                    maxMoves: {type: integer, minimum: 0, description: Move at most this many pods.}
                    abort: {type: boolean, description: Ends it and aborts its moves.}
            status:
              type: object
              properties:
                phase: {type: string}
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
                plan:
                  description: What it would do now. With once, its first plan.
                  type: object
                  properties:
                    nodes: &names {type: array, items: {type: string}}
                    moves: {type: integer}
                    saving: {type: number}
                    mostNodes: {type: integer}
                    fewestMoves: {type: integer}
                    mostSaving: {type: number}
                    roomKeptFor: *names
                    estimatedPrices: *names
                pinned:
                  description: The nodes that come next, the dearest first, and what pins them.
                  type: array
                  items:
                    type: object
                    properties:
                      node: {type: string}
                      pods: {type: integer}
                      reasons: *names
                      price: {type: number}
                      workloads: *names
                freed: {type: integer, description: The nodes that it has emptied.}
                handedBack: {type: integer, description: Those of them that it has uncordoned for Pending pods.}
                moves: {type: integer}
                saving: {type: number, description: 'The hourly prices of the freed nodes, less those handed back.'}
                completionTime: {type: string, format: date-time}
                record:
                  description: Berth's own, from which it goes on after a restart.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
