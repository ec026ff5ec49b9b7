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
          description: >-
            A NodeDrain cordons nodes and moves their pods to other nodes. It reserves room for each pod's replacement
            before it evicts the pod, so a pod that has nowhere to go keeps running. A node gets the condition Drained
            once it is safe to power off. `berth drain` creates a NodeDrain. Deleting one aborts its moves and uncordons
            the nodes that it cordoned.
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
              description: The nodes to drain, and how. Set either nodeSelector or nodeNames.
              type: object
              x-kubernetes-validations:
                - rule: has(self.nodeSelector) != has(self.nodeNames)
                  message: give nodeSelector or nodeNames, but not both
                - rule: >-
                    !has(self.nodeSelector) || has(self.nodeSelector.matchLabels) && size(self.nodeSelector.matchLabels)
                    > 0 || has(self.nodeSelector.matchExpressions) && size(self.nodeSelector.matchExpressions) > 0
                  fieldPath: .nodeSelector
                  message: is empty, and would select every node
                - rule: self.strategy == oldSelf.strategy
                  fieldPath: .strategy
                  message: cannot change; create a new NodeDrain
              properties:
                nodeSelector:
                  description: >-
                    Selects the nodes by their labels. The nodes are chosen once, when the drain starts. An empty
                    selector is refused, and one that matches no node fails the drain. It cannot be changed.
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
                nodeNames:
                  description: >-
                    The names of the nodes. They are drained in this order, unless order is Planned. It cannot be
                    changed.
                  type: array
                  minItems: 1
                  items: {type: string, minLength: 1, maxLength: 253}
                reason:
                  description: >-
                    Why the nodes are drained, in your own words, for example "kernel upgrade". It is shown in the
                    nodes' conditions and in the events of evicted pods.
                  type: string
                  maxLength: 500
                strategy:
                  description: >-
                    Replace, the default, is for nodes that go away: it cordons all the nodes at the start. Rolling is
                    for nodes that come back: it cordons maxNodes of them at a time, and starts the next node when one
                    is back in service and healthy. It cannot be changed.
                  type: string
                  enum: [Replace, Rolling]
                  default: Replace
                order:
                  description: >-
                    The order of the nodes in a Rolling drain. Listed takes them as nodeNames has them, or else by name.
                    Planned finishes one zone before the next, looks for the least downtime and the fewest moves, and
                    puts off a node that would block. The default is Planned if maintenance is set, and otherwise
                    Listed. It cannot be changed.
                  type: string
                  enum: [Planned, Listed]
                maxNodes:
                  description: How many nodes are drained at a time. The default is 1.
                  type: integer
                  minimum: 1
                  default: 1
                mode:
                  description: >-
                    The mode of the drain's PodMigrationJobs; see `kubectl explain podmigrationjob.spec.mode`. The
                    default is Auto, which starts the replacement before it evicts the pod wherever the workload allows
                    that.
                  type: string
                  enum: [Auto, Surge, ReservationFirst, EvictDirectly]
                ignoreDaemonSets:
                  description: >-
                    If true, the pods of DaemonSets are left on the node. If false, the default, such a pod keeps the
                    drain from starting, as with `kubectl drain`.
                  type: boolean
                deleteEmptyDirData:
                  description: >-
                    If true, pods are moved even if they lose the data in an emptyDir volume. If false, the default,
                    such a pod keeps the drain from starting, as with `kubectl drain`.
                  type: boolean
                force:
                  description: >-
                    If true, the drain also evicts pods that have no controller, operators' pods that run to
                    completion, and pods that cannot use a Reservation, with no check that they fit elsewhere. It gives
                    up the room that Reservations hold on the node. Other pods still stay if no node has room. It does
                    not override PodDisruptionBudgets or MovePolicies. The default is false.
                  type: boolean
                ignoreMovePolicies:
                  description: >-
                    If true, pods are moved without waiting for the window, the approval or the prepare request of their
                    MovePolicies. The default is false.
                  type: boolean
                gracePeriod:
                  description: >-
                    The number of seconds that each evicted pod gets to stop. The default, -1, uses each pod's own
                    terminationGracePeriodSeconds.
                  type: integer
                  minimum: -1
                podSelector:
                  description: >-
                    Moves only the pods with these labels. By default all pods are moved. It cannot be changed, and
                    cannot be used with maintenance.
                  type: object
                  properties: *selector
                moves:
                  description: >-
                    Pods that must go to a particular node, in an order in which they can move. A Consolidation writes
                    its plan here. By default Berth chooses each pod's destination.
                  type: array
                  maxItems: 2000
                  items:
                    type: object
                    required: [namespace, pod, destination]
                    properties:
                      namespace:
                        description: The namespace of the pod.
                        type: string
                        minLength: 1
                        maxLength: 63
                      pod:
                        description: The name of the pod.
                        type: string
                        minLength: 1
                        maxLength: 253
                      destination:
                        description: The name of the node that the pod must go to.
                        type: string
                        minLength: 1
                        maxLength: 253
                      mode:
                        description: The mode of this move. The default is the drain's mode.
                        type: string
                        enum: [Auto, Surge, ReservationFirst]
                      noGap:
                        description: >-
                          If true, the move waits instead of evicting the last Ready pod of its workload. The default is
                          false.
                        type: boolean
                onlyPlanned:
                  description: >-
                    If true, a running pod that is not listed in moves stays where it is, and its node is not drained.
                    The default is false.
                  type: boolean
                parallel:
                  description: >-
                    The most pods that this drain moves at a time. The limits in Berth's configuration apply too, and by
                    default they are the only limits.
                  type: integer
                  minimum: 1
                timeout:
                  description: >-
                    How long the whole drain may take, for example 4h. After that it aborts its unfinished moves and
                    fails. The time counts from the start of the first node, but not while the drain is paused. By
                    default there is no limit.
                  type: string
                  pattern: &duration ^(0|(([0-9]+([.][0-9]*)?|[.][0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$
                ttl:
                  description: >-
                    How long each of the drain's PodMigrationJobs may run, for example 1h. The default is
                    migration.defaultTTL in Berth's configuration, which is 30m unless it was changed.
                  type: string
                  pattern: *duration
                giveUpAfter:
                  description: >-
                    How long the drain waits on a node where no pod makes progress, for example 5m. It then leaves the
                    remaining pods running, and the node fails. With this field set, it gives up at once on pods that
                    cannot move until a person acts. By default, and with "0", the drain keeps trying; `berth drain`
                    sets 5m.
                  type: string
                  pattern: *duration
                waitForJobs:
                  description: >-
                    How long the drain lets pods that run to completion, such as those of Jobs, finish by themselves,
                    for example 1h. The time counts from the start of each node. By default it does not wait for them.
                  type: string
                  pattern: *duration
                maintenance:
                  description: >-
                    Work that a DaemonSet does on each drained node of a Rolling drain, such as an upgrade and a reboot.
                    Berth gives the drained node the label berth.dev/maintenance, with the drain's name as its value. It
                    uncordons the node once the node and the DaemonSet's pod on it are both Ready. Without maintenance,
                    Berth waits for you to reboot or uncordon each drained node.
                  type: object
                  required: [daemonSet]
                  properties:
                    daemonSet:
                      description: >-
                        The DaemonSet that does the work. It must select nodes by the label berth.dev/maintenance, and
                        its pod must become Ready only when the work is done. It cannot be changed.
                      type: object
                      required: [namespace, name]
                      properties:
                        namespace:
                          description: The namespace of the DaemonSet.
                          type: string
                          minLength: 1
                          maxLength: 63
                        name:
                          description: The name of the DaemonSet.
                          type: string
                          minLength: 1
                          maxLength: 253
                    timeout:
                      description: >-
                        How long the work on one node may take before the drain fails. The default is 30m, and "0" means
                        no limit.
                      type: string
                      pattern: *duration
                pauseBetweenNodes:
                  description: >-
                    In a Rolling drain, how long a node that is back in service, and the workloads that were moved from
                    it, must stay healthy before the next node starts, for example 2m. By default there is no pause.
                  type: string
                  pattern: *duration
                retries:
                  description: >-
                    Raise this number by one to resume a drain that has failed or was aborted, as `berth resume
                    drain/NAME` does. Nodes that are finished are not drained again.
                  type: integer
                  minimum: 0
                window:
                  description: >-
                    A weekly time window. The drain starts a node only during the window, but finishes a node that it
                    has started. By default a node may start at any time.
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
                paused:
                  description: >-
                    If true, the drain starts no node and disrupts no further pod. Cordoned nodes stay cordoned. The
                    default is false.
                  type: boolean
                abort:
                  description: >-
                    Set it to true to end the drain and abort its moves. The nodes stay cordoned, unless
                    uncordonOnFailure is set.
                  type: boolean
                keepCordoned:
                  description: >-
                    If true, the nodes stay cordoned when the NodeDrain is deleted. By default Berth then uncordons the
                    nodes that it cordoned.
                  type: boolean
                uncordonOnFailure:
                  description: >-
                    If true, Berth uncordons each node that the drain has cordoned but does not empty, however the drain
                    ends and whatever keepCordoned says. The default is false.
                  type: boolean
            status:
              description: >-
                How far the drain has come, node by node and pod by pod. Berth writes it, and `berth explain drain`
                prints it.
              type: object
              properties:
                phase:
                  description: Pending, Running, Succeeded, Failed or Aborted.
                  type: string
                message:
                  description: What the drain is doing or waits for, or why it ended, in a sentence.
                  type: string
                conditions:
                  description: >-
                    The condition Drained is True while all the nodes of a Replace drain are drained, and once a Rolling
                    drain has succeeded. Before you power off a node of a Rolling drain, look at the condition Drained
                    on that Node.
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
                nodes:
                  description: The state of each node. Fields that are not listed here are Berth's internal records.
                  type: array
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    properties:
                      name:
                        description: The name of the node.
                        type: string
                      phase:
                        description: >-
                          Pending (not started), Draining, Settling (empty, but a volume is still attached or a
                          replacement is not available), Drained, Recovering (back in service, but not yet found
                          healthy), HandedBack (back in service), Removed (the Node was deleted) or Failed.
                        type: string
                      message:
                        description: What the node waits for, or why it failed.
                        type: string
                      reason:
                        description: >-
                          One word for why the node waits or has failed, if there is one. Berth's reference of reasons
                          explains each.
                        type: string
                nodesDrained:
                  description: The number of drained nodes and the number of all nodes, for example 2/5.
                  type: string
                counts:
                  description: >-
                    The number of pods for each result, for example `{moved: 12, stayed: 1}`. The field
                    status.pods.result explains the results.
                  type: object
                  additionalProperties: {type: integer}
                pods:
                  description: >-
                    What has become of each pod, as in `berth drain -o json`. At most 200 pods are listed: first those
                    that stayed, and then those that had downtime.
                  type: array
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    properties:
                      namespace:
                        description: The namespace of the pod.
                        type: string
                      pod:
                        description: The name of the pod.
                        type: string
                      node:
                        description: The node that the pod was on.
                        type: string
                      result:
                        description: >-
                          One of moved (into reserved room), evicted (without reserved room), stayed (still on the
                          node), failed (evicted, but the move did not complete), unfinished (not done yet), blocked (it
                          may not be moved), ignored (left on the node on purpose), stopped (it ended or was removed
                          without Berth) and released (a placeholder pod that has left the node).
                        type: string
                      reason:
                        description: Why the pod has this result, in a sentence.
                        type: string
                      mode:
                        description: The mode in which the pod was moved.
                        type: string
                      destination:
                        description: The node that the pod's replacement runs on.
                        type: string
                      newPod:
                        description: The name of the pod's replacement.
                        type: string
                      gap:
                        description: >-
                          Whether the move left the pod's workload, or a Service that selects the pod, without a Ready
                          pod for a time.
                        type: boolean
                        nullable: true
                      gapSeconds:
                        description: >-
                          The length of that downtime in seconds, as Berth's controllers saw it. It has no value if the
                          pod was not Ready before the move, or if the downtime was not over when the entry was written.
                        type: number
                        nullable: true
                      job:
                        description: The name of the pod's PodMigrationJob.
                        type: string
                      unchecked:
                        description: What Berth could not check about the replacement before it evicted the pod.
                        type: string
                omittedPods:
                  description: The number of pods that are counted in status.counts but not listed in status.pods.
                  type: integer
                forecast:
                  description: What a Rolling drain expected when it started. Compare it with status.outcome.
                  type: object
                  properties:
                    nodes:
                      description: The expected moves, evictions and downtime for each node, in the planned order.
                      type: array
                      items:
                        type: object
                        properties: &tally
                          node:
                            description: The name of the node.
                            type: string
                          moves:
                            description: The number of pods that move from the node into reserved room.
                            type: integer
                          evictions:
                            description: >-
                              The number of pods that are evicted without reserved room, such as finished pods and pods
                              that must come back to the same node.
                            type: integer
                          outages:
                            description: >-
                              The number of those moves and evictions that leave a workload or a Service without a Ready
                              pod for a time.
                            type: integer
                    outages:
                      description: The first few pods whose move is expected to cause downtime, each as namespace/name.
                      type: array
                      items: {type: string}
                    stopsAt:
                      description: The node at which the drain is expected to stop, if it is not expected to finish.
                      type: string
                    message:
                      description: Why the drain is expected to stop at that node.
                      type: string
                outcome:
                  description: The moves, evictions and downtime that each finished node of a Rolling drain really took.
                  type: array
                  items:
                    type: object
                    properties: *tally
                startTime:
                  description: When the drain started.
                  type: string
                  format: date-time
                completionTime:
                  description: When the drain ended.
                  type: string
                  format: date-time
                record:
                  description: >-
                    Berth's internal record of the drain, from which it continues after a restart. It is not a stable
                    interface.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
