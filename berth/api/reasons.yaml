# Every reason that Berth can show, by the kind of object that shows it. Run `make docs` after a change.
# In a remedy, `berth explain` fills in NAME, NAMESPACE, NODE and NEW_POD.

PodMigrationJob:
  Aborted:
    meaning: Somebody aborted or deleted the job or its NodeDrain. Berth has undone what it still could.
  BoundPodReady:
    meaning: The replacement pod is Ready.
  Complete:
    meaning: The move has succeeded.
  DestinationLate:
    meaning: The kubelet of the destination node is late in renewing its Lease, so Berth does not disrupt the pod yet.
    remedy: Check the kubelet of the destination node. If that node stays silent, Berth chooses another node.
  DestinationLost:
    meaning: >-
      The destination node died, or was cordoned or tainted, during the move. A surge is undone and starts again. If the
      node died after the pod was evicted, the job fails.
    remedy: >-
      Repair or remove the lost node. If the message names another PodMigrationJob, that job is moving the replacement
      on.
  EvictComplete:
    meaning: The evicted pod is gone.
  Evicting:
    meaning: The pod is being taken out of its Services, or has been asked to stop and is stopping.
    remedy: Wait for the old pod to stop.
  FailedCreateReplacement:
    meaning: >-
      A ResourceQuota has no room for the replacement pod, or the pod's controller fails to create it. The job waits if
      that can pass, and otherwise fails.
    remedy: Raise the ResourceQuota, or use the mode ReservationFirst, which needs no quota for an extra pod.
  FailedCreateReservation:
    meaning: The API server refuses the job's Reservation, or that Reservation has failed or is invalid.
    remedy: >-
      Correct spec.reservationOptions in a new job, or change the admission policy or webhook that refuses the
      Reservation.
  FailedDeregister:
    meaning: >-
      Admission did not let Berth remove the labels that keep the old pod in its Services, so the pod gets requests
      until it stops. The move goes on.
    remedy: Let admission accept Berth's changes to the labels of pods, or give the pod's containers a preStop sleep.
  FailedEvict:
    meaning: >-
      A PodDisruptionBudget or an admission policy refuses the eviction. The job waits, and fails only if the eviction
      can never pass, as when several PodDisruptionBudgets select the pod. The mode Surge often gets past a
      PodDisruptionBudget, because it adds a Ready pod first. If an operator manages the PodDisruptionBudget, get the
      application healthy and leave the PodDisruptionBudget as it is.
    remedy: Loosen the PodDisruptionBudget so that it allows a disruption, or add a replica to the workload.
  FailedPreemption:
    meaning: A pod of lower priority that had to make room could not be moved.
    remedy: Look at the PodMigrationJob of that other pod, remove the cause, and create a new job.
  FailedRelease:
    meaning: Admission refuses the change of labels by which a surge takes the old pod from its ReplicaSet.
    remedy: >-
      Change the admission policy or webhook so that Berth's controllers may change the labels and annotations of pods.
  ForbiddenMigratePod:
    meaning: >-
      The pod may not be moved in this way. It is protected, has no controller, can run on no other node, cannot surge
      or has another job already, or the given Reservation does not suit it.
    remedy: >-
      Remove the cause that the message names, or choose another mode. To move a protected pod, create a new job that
      names the protection in its annotation berth.dev/waive.
  GoesLast:
    meaning: A MovePolicy says that this pod moves only after the policy's other pods.
    remedy: >-
      Wait for the other pod to move, or remove what keeps it from moving. An administrator can override the MovePolicy
      with --ignore-move-policies.
  HandoverRefused:
    meaning: >-
      Admission would refuse the annotation by which Berth gives the reserved room to the replacement, so the pod is not
      disrupted.
    remedy: Change the admission policy or webhook so that Berth's controllers may change the annotations of pods.
  HoldUnfit:
    meaning: The replacement pod could no longer run on the node where its room is reserved.
    remedy: Remove what keeps the replacement pod off the reserved node, or abort the job with `berth abort`.
  Invalid:
    meaning: The job's spec is invalid. It was stored while Berth's webhook was not checking it.
    remedy: Correct the field that the message names, and create the object again.
  InvalidMovePolicy:
    meaning: A MovePolicy that selects the pod is invalid, so the pod stays where it is.
    remedy: >-
      Ask the owner of the MovePolicy to correct the field that the message names. An administrator can override the
      MovePolicy with --ignore-move-policies.
  InvalidPodRef:
    meaning: The job's spec.podRef does not name a pod.
    remedy: Create a new job whose spec.podRef has the namespace and the name of the pod.
  LastReadyPod:
    meaning: >-
      The pod is the last Ready pod of its workload or of a Service. As an event, it warns that the move causes
      downtime. As the reason for a wait, it means that a Rolling drain will not evict a pod that can only come back to
      the same node.
    remedy: Give the workload a second replica or a PodDisruptionBudget, or accept the downtime and drain with --force.
  MayBeRetried:
    meaning: Only `berth audit` finds this. An eviction ends the pod's work, and its operator may start that work again.
    remedy: Let the pod finish before you drain its node.
  MissingPod:
    meaning: The pod does not exist, or somebody else removed it before Berth did.
    remedy: If the pod still has to move, check its namespace and name, and create a new job.
  MissingReservation:
    meaning: The job's Reservation does not exist, or was deleted during the move.
    remedy: Create a new job that names an existing Reservation, or none, so that Berth creates one.
  MovePolicyUnmet:
    meaning: >-
      The pod cannot be moved as its MovePolicy demands. It cannot surge, or Berth cannot send it the prepare request.
    remedy: >-
      Ask the owner of the MovePolicy to change the policy or the workload. An administrator can override the MovePolicy
      with --ignore-move-policies.
  MovingVictims:
    meaning: Pods of lower priority are being moved away, to make room for a set of Pending pods.
  NoController:
    meaning: Only `berth audit` finds this. The pod has no controller, so nothing creates it again after an eviction.
    remedy: Run the pod under a Deployment or a Job, or delete it before the drain.
  NoLongerAsked:
    meaning: >-
      Berth started the move because another tool tried to evict the pod. That tool has stopped trying, so the job was
      aborted.
  NoReplacement:
    meaning: >-
      The pod's controller would not create a replacement now, for example because it is scaling down or a Job has no
      retry left.
    remedy: >-
      Wait until the workload can replace the pod, or repair the workload. To evict the pod without a replacement, use
      the mode EvictDirectly.
  NoRoom:
    meaning: No other node can run the replacement pod. The message says why, node by node.
    remedy: Add a node that can run the pod, or remove what keeps the pod off the other nodes.
  NotApproved:
    meaning: >-
      The application did not approve the move within the timeout of its MovePolicy. The job fails, unless the policy
      has `onTimeout: Move`.
    remedy: >-
      Find out why the application did not approve the move, and try again. An administrator can override the MovePolicy
      with --ignore-move-policies.
  NotPrepared:
    meaning: The pod did not answer the prepare request of its MovePolicy with success within the timeout.
    remedy: >-
      Read the pod's log, and check that NetworkPolicies let Berth's controllers reach the pod's port. An administrator
      can override the MovePolicy with --ignore-move-policies.
  NoVictims:
    meaning: >-
      No node has room, and Berth has found no pods of lower priority that it could move to make some. It looks again
      every five seconds.
    remedy: Add a node that can run the pod, or make room on other nodes for the pods of lower priority.
  OutsideWindow:
    meaning: The time window of the pod's MovePolicy is closed. The job waits in the queue and reserves nothing.
    remedy: >-
      Wait for the window to open, or ask the owner of the MovePolicy to change spec.window. An administrator can
      override the MovePolicy with --ignore-move-policies.
  ParallelLimit:
    meaning: >-
      The drain already has as many moves in flight as its spec.parallel allows, or this move must take turns with
      another one.
    remedy: Wait for the other moves to finish.
  Paused:
    meaning: The job, its NodeDrain or the whole of Berth is paused.
    remedy: Set spec.paused to false on the job or on its NodeDrain, or run `berth resume`.
  PerNamespaceLimit:
    meaning: The namespace has as many moves in flight as limits.perNamespace allows.
    remedy: Wait for the other moves in the namespace, or raise limits.perNamespace in Berth's configuration.
  PerNodeLimit:
    meaning: The pod's node has as many moves in flight as limits.perNode allows.
    remedy: Wait for the other moves from the node, or raise limits.perNode in Berth's configuration.
  PerWorkloadLimit:
    meaning: The workload has as many moves in flight as limits.perWorkload allows.
    remedy: Wait for the workload's other moves, or raise limits.perWorkload in Berth's configuration.
  PodBoundReservation:
    meaning: The replacement pod is bound to its node.
  PodReleased:
    meaning: >-
      In a surge, the old pod has been taken from its ReplicaSet. It keeps serving while the ReplicaSet creates the
      replacement.
  PodScheduled:
    meaning: The pod, which was Pending, is bound to a node.
  PreemptComplete:
    meaning: The pods of lower priority have left the destination node.
  Preempting:
    meaning: Pods of lower priority are being moved away, to make room for this pod.
  PreemptionCalledOff:
    meaning: The plan to move pods of lower priority no longer holds, so Berth has dropped it and looks for room again.
  Preparing:
    meaning: >-
      Berth is sending the prepare request of a MovePolicy to the pod, and the pod has not yet answered with success.
    remedy: >-
      Wait for the application to answer. NetworkPolicies must let Berth's controllers reach the pod's port. An
      administrator can override the MovePolicy with --ignore-move-policies.
  ReplacementChanged:
    meaning: The workload's pod template changed before the pod was disrupted, so the job starts again with other room.
  ReplacementCrashed:
    meaning: >-
      In a surge, the replacement crashed before it was available. The surge was undone, and the old pod keeps running.
    remedy: Read the events and the log of pod NAMESPACE/NEW_POD, repair the workload, and create a new job.
  ReplacementElsewhere:
    meaning: The scheduler bound the replacement to a node without using the reserved room.
    remedy: >-
      Check whether the replacement may stay on that node. Run `berth doctor` to check that Berth's webhook is called
      for new pods.
  ReplacementFailing:
    meaning: The replacement pod is in a state such as ErrImagePull or CrashLoopBackOff.
    remedy: >-
      Run `kubectl describe pod -n NAMESPACE NEW_POD` to see why its container does not run, and repair that. Aborting a
      surge keeps the old pod.
  ReplacementGated:
    meaning: The replacement pod waits for another controller, such as Kueue, to remove its scheduling gate.
    remedy: Check the queue and the quota of the controller that owns the scheduling gate.
  ReplacementRefused:
    meaning: Admission would refuse the replacement pod, or a dry run of creating it fails.
    remedy: >-
      Correct the workload's pod template, or the admission policy or webhook that refuses it. Until then the workload
      cannot create any pod.
  ReplacementVanished:
    meaning: The replacement pod has failed or was deleted before it was available.
    remedy: Read the events of pod NAMESPACE/NEW_POD and of its workload, to see what ended that pod.
  ReservationCreated:
    meaning: The job's Reservation exists.
  ReservationExpired:
    meaning: The job's Reservation expired before the replacement got its room.
    remedy: Create a new job with a Reservation that lasts longer, or with none, so that Berth creates one.
  ReservationScheduled:
    meaning: Room for the replacement is held on a node.
  ReservedRoom:
    meaning: A Reservation holds room on the node that is being drained, and no other node has room for it.
    remedy: >-
      Add a node that has room for the Reservation, delete the Reservation, or drain with --force to give its room up.
  RoomFound:
    meaning: >-
      A node has turned up that can take a set of pods that must stay together. The drain creates new jobs for them.
  ServiceDown:
    meaning: A Service that selected the old pod still had no Ready pod 30 seconds after the replacement was available.
    remedy: Fail the application over, or give pod NAMESPACE/NEW_POD the labels that the Service selects.
  SparePlace:
    meaning: No node had free room, so the move uses a spare replica's room from the workload's Headroom.
  SparePlaceLost:
    meaning: The spare replica's room that the move was to use is gone or no longer suits, so the job starts again.
  StandingAside:
    meaning: >-
      The replacement will get no scheduling gate, as in kube-system, so Berth is opening the reserved room to it before
      the eviction.
  SurgeGivenUp:
    meaning: >-
      The replacement runs, but does not become Ready beside the old pod. In the mode Auto, Berth then evicts the old
      pod, which causes downtime.
    remedy: >-
      If the application can only have one Ready pod, give it a MovePolicy with the mode ReservationFirst, so that its
      moves do not wait for a surge.
  SurgeUndone:
    meaning: Something put back the label that Berth had removed from the old pod, which ended the surge.
    remedy: Find the controller or webhook that restores the pod's labels, or move the pod in the mode ReservationFirst.
  Timeout:
    meaning: The job did not finish within its TTL. The message says what it was waiting for.
    remedy: >-
      Remove the cause of the wait that the message names, and create a new job. If the move only needs more time, give
      that job a longer spec.ttl.
  TotalLimit:
    meaning: The cluster has as many moves in flight as limits.total allows.
    remedy: Wait for other moves to finish, or raise limits.total in Berth's configuration.
  UnavailablePerWorkloadLimit:
    meaning: >-
      Too many replicas of the workload are not Ready or are being moved. This limit does not hold back a move in the
      mode Surge.
    remedy: Get the workload's other pods Ready, or raise limits.unavailablePerWorkload in Berth's configuration.
  Unchecked:
    meaning: >-
      Berth could not check everything about the replacement beforehand, and goes on with an estimate. The message says
      what was not checked.
  Unverified:
    meaning: >-
      Berth could not confirm that the move is safe, mostly because its webhook is not being called for new pods. The
      pod stays for now.
    remedy: Run `berth doctor` to find out why Berth's webhook is not being called.
  WaitForApproval:
    meaning: A MovePolicy demands the application's approval, and it has not come yet.
    remedy: >-
      To approve the move, copy the value of the pod's annotation berth.dev/move-requested to its annotation
      berth.dev/move-approved. An administrator can override the MovePolicy with --ignore-move-policies.
  WaitForBoundPodReady:
    meaning: The replacement pod has its node, but is not available yet.
    remedy: If the new pod does not become Ready, run `kubectl describe pod -n NAMESPACE NEW_POD` to see why.
  WaitForCompanions:
    meaning: The pod moves only together with other pods, and not all of them are ready to move.
    remedy: Wait for the other pod that the message names, or remove what keeps it from moving.
  WaitForDrain:
    meaning: Room is reserved, and the job waits for its NodeDrain to cordon the node.
  WaitForGang:
    meaning: The job makes room for one of a set of Pending pods, and waits until there is a plan for all of them.
  WaitForParent:
    meaning: Room is reserved, and the job waits for the job of another pod that this pod must stay with.
  WaitForPodBindReservation:
    meaning: The job waits for the replacement pod to be created and to be bound to the reserved node.
  WaitForRestart:
    meaning: Room is reserved, and the job waits for the pod's operator to restart it with the rest of its group.
  WaitForService:
    meaning: The replacement is Ready, but a Service that selected the old pod has no Ready pod.
    remedy: Fail the application over, or give pod NAMESPACE/NEW_POD the labels that the Service selects.
  WaitForTurn:
    meaning: Room is reserved, and the job waits for its NodeDrain to reach this pod.
  WaitForUngatedMove:
    meaning: >-
      The replacement will get no scheduling gate, as in kube-system. Another such move is in flight, and they take
      turns.
  WaitsForAnotherPod:
    meaning: The pod leaves its node only with or after another pod, which cannot move.
    remedy: Remove what keeps the other pod from moving.
  WouldReturn:
    meaning: >-
      The replacement will get no scheduling gate, as in kube-system, and the scheduler could put it straight back on
      the same node.
    remedy: >-
      Cordon the pod's node, or taint the node if the pod tolerates a cordon. To evict the pod even though it may come
      back, use the mode EvictDirectly.
  WriteRefused:
    meaning: >-
      An admission policy or webhook refuses, fails or undoes a request that Berth must make. Berth keeps trying. Its
      account is system:serviceaccount:berth-system:berth-controllers.
    remedy: &refused >-
      Change the admission policy so that it accepts Berth's request, or repair the admission webhook that fails it.
      Berth tries again by itself.
  Yielded:
    meaning: The job found no room, so it went to the back of the queue to let another job run.
    remedy: Add a node that can run the pod, or remove what keeps the pod off the other nodes.

Reservation:
  Adopted:
    meaning: A Reservation with preAllocation has adopted pods that were already running.
  Available:
    meaning: The room is held, or is in use by the pods that it is for.
  Expired:
    meaning: The Reservation's ttl or expires has passed, and its room is free again.
    remedy: If you still need the room, create a new Reservation.
  FailedScheduling:
    meaning: Berth has found no node for the Reservation. The reason of its condition Scheduled says why.
    remedy: Run `berth explain reservation NAME`.
  HandoverUndone:
    meaning: >-
      A pod was given the room, but was deleted, was bound elsewhere or was not bound in time. The room is held again.
  HoldNotRunning:
    meaning: The placeholder pod has a node, but does not start there, mostly because the node cannot pull its image.
    remedy: >-
      Let the node pull the image of the placeholder pods, or set holds.image in Berth's configuration to an image that
      it can pull.
  HoldRefused:
    meaning: Admission refuses the placeholder pod.
    remedy: >-
      Exempt the namespace berth-holds from the admission policy, or adapt the placeholder pods to the policy under
      `holds` in Berth's configuration.
  Invalid:
    meaning: The Reservation's spec is invalid. It was stored while Berth's webhook was not checking it.
    remedy: Correct the field that the message names, and create the object again.
  NoScheduler:
    meaning: >-
      No scheduler looks at the placeholder pod. Either nothing serves its schedulerName, or admission has given it a
      scheduling gate.
    remedy: >-
      Run the scheduler that the pod names, or remove schedulerName from its template. If another controller gates the
      pods in berth-holds, exempt that namespace.
  RoomLost:
    meaning: >-
      The placeholder pod was deleted or preempted, or its node no longer suits. Berth takes the room back if it can,
      and otherwise looks for another node.
    remedy: Free room on the reserved node or make that node suit the pod again, or wait for Berth to find another node.
  Scheduled:
    meaning: The Reservation has a node. As an event, it means that its room is held.
  Securing:
    meaning: >-
      A node has been found, and Berth is replacing the low-priority placeholder pod with one that other pods cannot
      preempt.
  Seeking:
    meaning: Berth waits for the scheduler to place the placeholder pod.
  Succeeded:
    meaning: A pod has used the Reservation, which was for one pod only.
  Unschedulable:
    meaning: >-
      No node has room for the placeholder pod. The message has the scheduler's words. An autoscaler sees that Pending
      pod, and may add a node.
    remedy: Add a node that can run the pod, or remove what keeps the pod off the existing nodes.
  WaitingForGang:
    meaning: >-
      The Reservation belongs to an all-or-nothing set. The whole set does not fit, or another set is being placed
      first.
    remedy: Add nodes with room for all the Reservations of the set. An autoscaler does not see a set that does not fit.
  WaitingForResourceClaim:
    meaning: >-
      A ResourceClaim or ResourceClaimTemplate that the pod names is missing or not usable, or Berth cannot tell which
      devices it needs.
    remedy: Create or correct the ResourceClaim, ResourceClaimTemplate or DeviceClass that the message names.
  WaitingForRuntimeClass:
    meaning: The RuntimeClass that the pod names does not exist.
    remedy: Create the RuntimeClass that the message names.
  WaitingForVolume:
    meaning: A PersistentVolumeClaim that the pod names is missing or not bound.
    remedy: Create the PersistentVolumeClaim that the message names, or get it bound to a volume.
  WriteRefused:
    meaning: >-
      An admission policy or webhook refuses, fails or undoes a request that Berth must make for the Reservation. Berth
      keeps trying.
    remedy: *refused

NodeDrain:
  Aborted:
    meaning: Somebody aborted or deleted the drain.
    remedy: To go on with the drain, run `berth resume drain/NAME`.
  AllNodesSelected:
    meaning: The drain cordons every node of the cluster, so its pods have nowhere to go.
    remedy: Add nodes, select fewer nodes, or use the strategy Rolling.
  AwaitingHandBack:
    meaning: >-
      A node of a Rolling drain without maintenance is drained, and the next node waits until it is back in service.
    remedy: Do your work on the drained node. Then reboot it, or run `kubectl uncordon NODE`.
  AwaitingRoom:
    meaning: >-
      The node is not cordoned yet, because one of its pods has no reserved room or may not move. The node keeps
      serving.
    remedy: Add a node that can run the pod that the message names, or remove what keeps that pod from moving.
  AwaitsReplacement:
    meaning: 'On one of status.nodes: the node is empty, but the replacement of one of its pods is not available.'
    remedy: Run `berth explain pod` on the replacement.
  DrainCompleted:
    meaning: All the nodes have been drained.
  Failed:
    meaning: The drain has failed. The reason of its condition Drained says why.
    remedy: Run `berth explain drain NAME`.
  GaveUp:
    meaning: >-
      On one of status.nodes: no pod on the node made progress for spec.giveUpAfter, so the remaining pods stay.
    remedy: >-
      Run `berth explain drain NAME` to see what keeps each pod there. Remove the cause, and run `berth resume
      drain/NAME`.
  HandedBack:
    meaning: The nodes were drained, but one has been uncordoned since, so it is not safe to power off.
  Invalid:
    meaning: The drain's spec is invalid. It was stored while Berth's webhook was not checking it.
    remedy: Correct the field that the message names, and create the object again.
  Maintenance:
    meaning: The maintenance DaemonSet is working on a drained node.
  MaintenanceCannotRun:
    meaning: >-
      The maintenance DaemonSet is missing, would not run on the node or would also run on nodes that are not drained,
      or the node is not Ready.
    remedy: >-
      Remove the cause that the message names. The DaemonSet must exist, and must select nodes by the label
      berth.dev/maintenance. If the drain has failed meanwhile, run `berth resume drain/NAME`.
  MaintenanceFailed:
    meaning: >-
      The maintenance DaemonSet's pod crashed or took too long, or the node was uncordoned or lost before the work was
      done.
    remedy: >-
      Read the log of the maintenance DaemonSet's pod on node NODE, and remove the cause. Then run `berth resume
      drain/NAME`.
  Moving:
    meaning: The drain is moving pods.
  NeedsConsent:
    meaning: >-
      The drain did not start, because a pod may be removed only with ignoreDaemonSets, deleteEmptyDirData or force.
    remedy: >-
      Set the field that the pod needs in the spec of NodeDrain NAME: ignoreDaemonSets, deleteEmptyDirData or force.
      Then run `berth resume drain/NAME`.
  NodeDrained:
    meaning: A node is drained, and is safe to power off.
  NodeDraining:
    meaning: The drain has started on a node.
  NodeFailed:
    meaning: The drain has stopped working on a node that is not done. The message says why.
    remedy: Run `berth explain drain NAME`.
  NodeHandedBack:
    meaning: A drained node is back in service.
  NodePending:
    meaning: A node has gone back to waiting for its turn.
  NodeRemoved:
    meaning: One of the drain's nodes has been deleted from the cluster.
  NoNodes:
    meaning: None of the nodes that the drain names or selects exists.
    remedy: Create a new NodeDrain with the names or the labels of nodes that exist.
  OutsideWindow:
    meaning: The drain's time window is closed, so it starts no node.
    remedy: Wait for the window to open, or change spec.window of NodeDrain NAME.
  PassedOver:
    meaning: >-
      On one of status.nodes: the node's pods found no room in time, or the window closed. The drain comes back to the
      node later.
  Paused:
    meaning: The drain, or the whole of Berth, is paused.
    remedy: Run `berth resume drain/NAME`, or `berth resume` if the whole of Berth is paused.
  PausingBetweenNodes:
    meaning: A node is back in service and healthy, and the drain waits for spec.pauseBetweenNodes to pass.
  PodsRemain:
    meaning: >-
      A drained node has a pod on it, which arrived after the drain or which spec.podSelector left there. The node is
      not safe to power off.
    remedy: Create a new NodeDrain for that node.
  PodsStayed:
    meaning: The drain has failed, because some pods could not be moved. They keep running on their nodes.
    remedy: >-
      Run `berth explain pod` on each pod that stayed, and remove what keeps it from moving. Then run `berth resume
      drain/NAME`.
  Resumed:
    meaning: A drain that had failed or was aborted goes on.
  Settling:
    meaning: >-
      The node's pods are gone, but a volume is still attached, a replacement is not available or a Service has no Ready
      pod.
    remedy: Wait for the volume to be detached, or run `berth explain pod` on the replacement that is not available.
  Stopping:
    meaning: The drain is ending, and waits for moves that cannot be undone.
  Succeeded:
    meaning: The drain has succeeded.
  Timeout:
    meaning: The drain did not finish within spec.timeout.
    remedy: >-
      Run `berth explain pod` on each pod that stayed, and remove what keeps it from moving. Then run `berth resume
      drain/NAME`.
  Unhealthy:
    meaning: >-
      A node is back in service, but that node, its DaemonSets' pods or the workloads that were moved from it are not
      healthy. The next node waits.
    remedy: >-
      Check whether the maintenance of node NODE has broken what the message names, and repair that. If the drain has
      failed meanwhile, run `berth resume drain/NAME`.
  VolumesRemain:
    meaning: A volume is attached to a drained node, so the node is not safe to power off.
    remedy: Wait for the volume to be detached. If it stays attached, look at its VolumeAttachment and its CSI driver.
  WouldBlock:
    meaning: >-
      On one of status.nodes: a drain with the order Planned expects a pod on this node to stay, so it takes other nodes
      first.
    remedy: Remove the obstacle that the node's message names before the drain comes back to the node.
  WriteRefused:
    meaning: >-
      An admission policy or webhook refuses, fails or undoes a request that Berth must make for the drain, such as a
      cordon.
    remedy: *refused

Node:
  DrainCompleted:
    meaning: The node is drained and cordoned, and is safe to power off.
  Draining:
    meaning: The node's pods are being moved.
  DrainStopped:
    meaning: The drain ended before the node was empty. The node is still cordoned.
    remedy: Run `berth explain node NAME` to see what keeps its pods there. Then resume the drain, or uncordon the node.
  Pending:
    meaning: The node is cordoned, and waits for its turn in the drain.
  PodsRemain:
    meaning: The node was drained, but has a pod on it that arrived later or that the drain's podSelector left there.
    remedy: Drain the node again before you power it off.
  Settling:
    meaning: >-
      The node's pods are gone, but a volume is still attached, a replacement is not available or a Service has no Ready
      pod.
    remedy: Wait. `berth explain node NAME` says what is missing.
  VolumesRemain:
    meaning: The node was drained, but a volume is attached to it.
    remedy: Wait for the volume to be detached before you power the node off.
  WriteRefused:
    meaning: An admission policy or webhook refuses, fails or undoes a change that Berth must make to the node.
    remedy: *refused

Headroom:
  FailedCreateReservation:
    meaning: The API server refuses the Reservation for a spare replica.
    remedy: *refused
  Held:
    meaning: Room is held for all the spare replicas.
  InUse:
    meaning: A new pod or a move is taking a spare replica's room. Berth then reserves room for another.
  Invalid:
    meaning: The Headroom's spec is invalid. The room that it already holds stays held.
    remedy: Correct the field that the message names in Headroom NAMESPACE/NAME.
  LimitTooLow:
    meaning: One pod of the workload requests more than spec.limits allows.
    remedy: Raise spec.limits of Headroom NAMESPACE/NAME to at least the requests of one pod.
  NothingLimited:
    meaning: The Headroom has only spec.limits, and the workload's pods request none of those resources.
    remedy: Set spec.replicas of Headroom NAMESPACE/NAME, or put a resource that the pods request in spec.limits.
  NoWorkload:
    meaning: The workload that spec.scalableRef names does not exist.
    remedy: Create the workload, or correct spec.scalableRef of Headroom NAMESPACE/NAME.
  OutsideWindow:
    meaning: The Headroom's time window is closed, so it keeps no room.
  PodRefused:
    meaning: Admission would refuse the workload's next pod, so Berth reserves no more room for it.
    remedy: Correct the workload's pod template, or the admission policy or webhook that refuses it.
  QuotaExceeded:
    meaning: The namespace's pods and spare replicas together would exceed a ResourceQuota.
    remedy: Raise the ResourceQuota in namespace NAMESPACE, or ask for fewer spare replicas in Headroom NAME.
  ReservationsIgnored:
    meaning: The workload's pods have a label that keeps them from using any Reservation.
    remedy: Remove the label scheduling.koordinator.sh/reservation-ignored from the workload's pod template.
  Seeking:
    meaning: Berth is looking for room for a spare replica.

MovePolicy:
  Invalid:
    meaning: The policy's spec is invalid, so Berth does not move its pods.
    remedy: Correct the field that the message names in MovePolicy NAMESPACE/NAME.
  MovePolicyUnmet:
    meaning: >-
      Berth cannot send the prepare request to one of the pods, because that pod uses hostNetwork or does not declare
      the port.
    remedy: >-
      Declare the port as a containerPort of a pod without hostNetwork, or change spec.prepare of MovePolicy
      NAMESPACE/NAME.
  Valid:
    meaning: The policy is valid, and applies to its pods.

Consolidation:
  Aborted:
    meaning: A Consolidation with spec.once was aborted, or its NodeDrain was deleted.
  BackingOff:
    meaning: >-
      A node was needed again soon after one had been emptied, or a drain emptied none. Berth empties no node until the
      time in the message.
  CannotPlan:
    meaning: Berth cannot make a plan, for example because a node's annotation berth.dev/price is not a number.
    remedy: Correct what the message names. Berth then plans again by itself, unless the Consolidation has ended.
  Draining:
    meaning: One of the Consolidation's NodeDrains is emptying nodes.
  DryRun:
    meaning: The plan would empty nodes, but spec.dryRun is set.
    remedy: To carry the plan out, set spec.dryRun of Consolidation NAME to false.
  Failed:
    meaning: A Consolidation with spec.once could not empty the nodes that it was asked to, or had planned to.
    remedy: Remove the cause that the message names, and run `berth consolidate` again.
  Invalid:
    meaning: The Consolidation's spec is invalid. It was stored while Berth's webhook was not checking it.
    remedy: Correct the field that the message names in Consolidation NAME.
  NodeHandedBack:
    meaning: Berth has uncordoned an emptied node, because a Pending pod fits there.
  NothingToFree:
    meaning: The cluster cannot do without any of the selected nodes. The field status.pinned says why.
  OutsideWindow:
    meaning: The plan would empty nodes, but the time window is closed.
    remedy: Wait for the window to open, or change spec.window of Consolidation NAME.
  Paused:
    meaning: The Consolidation, or the whole of Berth, is paused.
    remedy: Set spec.paused of Consolidation NAME to false, or run `berth resume` if the whole of Berth is paused.
  Succeeded:
    meaning: A Consolidation with spec.once has finished.
  Waiting:
    meaning: Berth waits for spec.after or spec.cooldown to pass, or for the drain of another Consolidation to end.
  WriteRefused:
    meaning: The API server refused one of the Consolidation's NodeDrains.
    remedy: *refused

Pod:
  Descheduled:
    meaning: Berth has evicted the pod. The message says who asked for that, and why.
  EvictionFailed:
    meaning: A rebalancing strategy chose the pod, but could not move or evict it.
    remedy: Run `berth explain pod -n NAMESPACE NAME`.
  EvictionLetThrough:
    meaning: Berth intercepted another tool's eviction of the pod, and let it go ahead without reserved room.
    remedy: Look up the cause that the message names under Eviction, below.
  EvictionObserved:
    meaning: >-
      Another tool evicted the pod while interception is set to observe. The message says what Berth would have done.
  HandoverUndone:
    meaning: >-
      The pod was given reserved room, but was deleted, was bound elsewhere or was not bound within handoverTimeout.
    remedy: If the pod is still Pending, run `berth explain pod -n NAMESPACE NAME`.
  HoldReplaced:
    meaning: Berth has deleted this placeholder pod, and creates it again. The message says why.
  NoReservation:
    meaning: >-
      The pod waited for a Reservation, but got none. Berth has removed its scheduling gate, and it is scheduled like
      any other pod.
  PinnedNodeGone:
    meaning: >-
      With `steering: pin`, the pod was tied to a node that went away before the pod was bound. Berth has deleted the
      pod, so that its controller creates another.
  WaitingForReservation:
    meaning: The pod has Berth's scheduling gate, and waits for reserved room.
    remedy: If the wait lasts, run `berth explain pod -n NAMESPACE NAME`.
  WriteRefused:
    meaning: An admission policy or webhook refuses, fails or undoes a change that Berth must make to the pod.
    remedy: *refused

Eviction:
  Blocked:
    meaning: >-
      Berth cannot move the pod, and refuses the eviction because the namespace has the label
      `berth.dev/on-failed-move=block` or `berth.dev/fail-closed=true`.
    remedy: >-
      Remove what keeps the pod from moving and delete its failed job, or label the pod
      `berth.dev/intercept-evictions=false`.
  Capped:
    meaning: >-
      As many intercepted moves are in flight as interception.deschedulerMoves or interception.uncordonedMoves allows,
      so the caller must try again. If that limit is 0, Berth treats the pod as one that it cannot move.
    remedy: Wait, or raise that limit in Berth's configuration.
  Deadline:
    meaning: The move took longer than interception.deadline, so Berth let the eviction through.
    remedy: Run `berth explain job` on the job that the message names, or raise interception.deadline.
  Error:
    meaning: >-
      Berth could not read the pod or create its job. It lets the eviction through, unless the namespace fails closed.
    remedy: Read the log of Berth's webhook.
  Moved:
    meaning: >-
      The caller repeated an eviction after Berth had moved the pod. Berth answered 404, to protect the replacement that
      has the same name.
  MoveFailed:
    meaning: The move failed, so Berth let the eviction through.
    remedy: Run `berth explain job` on the job that the message names.
  MovePolicy:
    meaning: Berth cannot move the pod now, and the pod's MovePolicy does not allow a plain eviction.
    remedy: Wait for the policy's window, or remove what keeps the pod from moving.
  Moving:
    meaning: Berth is moving the pod, and answered 429 so that the caller tries again.
  NodeDoomed:
    meaning: The pod's node is about to be lost, so Berth let the eviction through.
  NoLeader:
    meaning: None of Berth's controllers is leading. Berth lets the eviction through, unless the namespace fails closed.
    remedy: Run `berth doctor`.
  PathExpired:
    meaning: >-
      The signed path at which the API server calls Berth's webhook has expired. Berth lets the eviction through, unless
      the namespace fails closed.
    remedy: Run `berth doctor`. The controllers must be running, and must be able to update the webhook configuration.
  Paused:
    meaning: Berth is paused, so it let the eviction through.
    remedy: Run `berth resume`.
  Unmovable:
    meaning: The pod is protected or cannot be moved, so Berth let the eviction through.
