apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodedrains.berth.dev
  labels:
    app.kubernetes.io/part-of: berth
spec:
  group: berth.dev
  scope: Cluster
  names:
    kind: NodeDrain
    listKind: NodeDrainList
    plural: nodedrains
    singular: nodedrain
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Strategy, type: string, jsonPath: .spec.strategy}
        - {name: Nodes, type: string, jsonPath: .status.nodesDrained}
        - {name: Moved, type: integer, jsonPath: .status.counts.moved}
        - {name: Stayed, type: integer, jsonPath: .status.counts.stayed}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, jsonPath: .status.message}
        - {name: Reason, type: string, jsonPath: .spec.reason, priority: 1}
      schema:
        openAPIV3Schema:
          type: object
          description: Empties nodes, room first, and tells when each is safe to power off.
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              x-kubernetes-validations:
                - rule: has(self.nodeSelector) != has(self.nodeNames)
                  message: give nodeSelector or nodeNames, but not both
                - rule: >-
                    !has(self.nodeSelector) ||
                    has(self.nodeSelector.matchLabels) && size(self.nodeSelector.matchLabels) > 0 ||
                    has(self.nodeSelector.matchExpressions) && size(self.nodeSelector.matchExpressions) > 0
                  fieldPath: .nodeSelector
                  message: is empty, and would select every node
                - rule: self.strategy == oldSelf.strategy
                  fieldPath: .strategy
                  message: cannot change; create a new NodeDrain
              properties:
                nodeSelector:
                  description: The nodes that have these labels when the drain starts.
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
                nodeNames:
                  description: The nodes, in the order in which to empty them.
                  type: array
                  minItems: 1
                  items: {type: string, minLength: 1, maxLength: 253}
                reason:
                  description: Shown in the nodes' conditions and in the evicted pods' events.
                  type: string
                  maxLength: 500
                strategy:
                  description: >-
                    Replace cordons all the nodes at once. Rolling cordons maxNodes of them, and starts the next when
                    one is uncordoned or has rebooted.
                  type: string
                  enum: [Replace, Rolling]
                  default: Replace
                order:
                  description: >-
                    For Rolling. Listed takes the nodes by name, or as nodeNames has them. Planned goes zone by zone, by
                    the fewest outages and moves, and passes over a node that would block. The default is Planned with
                    maintenance, and otherwise Listed.
                  type: string
                  enum: [Planned, Listed]
                maxNodes:
                  description: How many nodes are emptied at a time.
                  type: integer
                  minimum: 1
                  default: 1
                mode:
                  description: That of its PodMigrationJobs. Auto, unless given.
                  type: string
                  enum: [Auto, Surge, ReservationFirst, EvictDirectly]
                ignoreDaemonSets:
                  description: Leave DaemonSets' pods where they are.
                  type: boolean
                deleteEmptyDirData:
                  description: Go on even if pods lose the data in an emptyDir.
                  type: boolean
                force:
                  description: Evict pods that have no controller, or for which no room can be held, and give up reserved room.
                  type: boolean
                ignoreMovePolicies:
                  description: Move pods whatever their MovePolicies' window, approval and prepare.
                  type: boolean
                gracePeriod:
                  description: Seconds for each pod to stop. By default, its own.
                  type: integer
                  minimum: -1
                podSelector:
                  description: Move only the pods with these labels.
                  type: object
                  properties: *selector
                moves:
                  description: Pods that must go to a given node, in an order in which they can.
                  type: array
                  maxItems: 2000
                  items:
                    type: object
                    required: [namespace, pod, destination]
                    properties:
                      namespace: {type: string, minLength: 1, maxLength: 63}
                      pod: {type: string, minLength: 1, maxLength: 253}
                      destination: {type: string, minLength: 1, maxLength: 253}
                      mode: {type: string, enum: [Auto, Surge, ReservationFirst]}
                      noGap: {type: boolean, description: Wait rather than evict the workload's last Ready pod.}
                onlyPlanned:
                  description: Move no running pod that `moves` does not list. Its node is then not drained.
                  type: boolean
                parallel:
                  description: Moves at a time, within the cluster's own limits.
                  type: integer
                  minimum: 1
                timeout:
                  description: Abort what is unfinished after this long, such as 4h, not counting time paused.
                  type: string
                  pattern: &duration '^(0|(([0-9]+([.][0-9]*)?|[.][0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$'
                ttl:
                  description: How long each of its PodMigrationJobs may run.
                  type: string
                  pattern: *duration
                giveUpAfter:
                  description: >-
                    Leave a node's remaining pods once none has made headway for this long, or at once if only a person
                    could help. Without it, or with 0, the drain keeps trying.
                  type: string
                  pattern: *duration
                waitForJobs:
                  description: Leave Jobs' pods to finish, for up to this long from each node's start.
                  type: string
                  pattern: *duration
                maintenance:
                  description: >-
                    For Rolling. Each drained node gets the label berth.dev/maintenance, with the drain's name. It is
                    handed back once it is Ready, and so is the DaemonSet's pod there.
                  type: object
                  required: [daemonSet]
                  properties:
                    daemonSet:
                      description: It must select nodes by that label.
                      type: object
                      required: [namespace, name]
                      properties:
                        namespace: {type: string, minLength: 1, maxLength: 63}
                        name: {type: string, minLength: 1, maxLength: 253}
                    timeout:
                      description: The drain fails if the work on a node takes longer. 30m, unless given; 0 is no limit.
                      type: string
                      pattern: *duration
                pauseBetweenNodes:
                  description: For Rolling. How long a node and the moved workloads must be healthy before the next node starts.
                  type: string
                  pattern: *duration
                retries:
                  description: Raise it by one to resume a drain that has failed. Finished nodes are not done again.
                  type: integer
                  minimum: 0
                window:
                  description: No node is started outside it. One that passes midnight goes by its first day.
                  type: object
                  properties:
                    days: {type: array, minItems: 1, items: {type: string, enum: [Mon, Tue, Wed, Thu, Fri, Sat, Sun]}}
                    start: &time {type: string, pattern: '^(([01][0-9]|2[0-3]):[0-5][0-9]|24:00)$'}
                    end: *time
                    timeZone: {type: string, description: 'Such as Europe/Berlin. UTC, unless given.'}
                paused:
                  description: Starts no node and disturbs no pod.
                  type: boolean
                abort:
                  description: Ends the drain and aborts its moves. The nodes stay cordoned, but for uncordonOnFailure.
                  type: boolean
                keepCordoned:
                  description: Leave the nodes cordoned when the drain is deleted.
                  type: boolean
                uncordonOnFailure:
                  description: Uncordon each node that the drain has cordoned and does not empty, however it ends.
                  type: boolean
            status:
              type: object
              properties:
                phase: {type: string}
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
                      lastTransitionTime: {type: string, format: date-time}
                nodes:
                  description: Each with its name and its phase. The other fields are Berth's own.
                  type: array
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    properties:
                      name: {type: string}
                      phase: {type: string}
                      message: {type: string}
                nodesDrained: {type: string}
                counts:
                  description: The number of pods for each result.
                  type: object
                  additionalProperties: {type: integer}
                pods:
                  description: The rows of `berth drain -o json`, trouble first, and at most 200.
                  type: array
                  items: {type: object, x-kubernetes-preserve-unknown-fields: true}
                omittedPods: {type: integer}
                forecast:
                  description: What a rolling drain expected before it started.
                  type: object
                  properties:
                    nodes: &tallies
                      type: array
                      items:
                        type: object
                        properties:
                          node: {type: string}
                          moves: {type: integer}
                          evictions: {type: integer}
                          outages: {type: integer}
                    outages: {type: array, items: {type: string}}
                    stopsAt: {type: string}
                    message: {type: string}
                outcome: *tallies
                startTime: {type: string, format: date-time}
                completionTime: {type: string, format: date-time}
                record:
                  description: Berth's own, from which it goes on after a restart.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
