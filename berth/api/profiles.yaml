# The profiles that Berth ships, in the format of `workloads` in its configuration. The first that matches a pod applies.
# Each was checked against the files that are linked above it.
workloads:
  # Longhorn. An instance manager is bound by nodeName, and its budget is deleted once the node is cordoned and its
  # volumes are detached.
  # https://github.com/longhorn/longhorn-manager/blob/5ddaa369fa7e/controller/instance_manager_controller.go#L1329-L1348
  - name: longhorn-instance-manager
    match: {ownerGroup: longhorn.io, ownerKind: InstanceManager}
    behavior: BelongsToNode
    budget: OpensOnCordon
  # It is bound by nodeName, and comes back in spite of a cordon.
  # https://github.com/longhorn/longhorn-manager/blob/5ddaa369fa7e/controller/backing_image_manager_controller.go#L585-L597
  - name: longhorn-backing-image-manager
    match: {ownerGroup: longhorn.io, ownerKind: BackingImageManager}
    behavior: BelongsToNode
  # It is scheduled like any pod, and made again under its name.
  # https://github.com/longhorn/longhorn-manager/blob/5ddaa369fa7e/controller/share_manager_controller.go#L896-L965
  - name: longhorn-share-manager
    match: {ownerGroup: longhorn.io, ownerKind: ShareManager}
    behavior: Replaced
    reusesNames: true
  # A transfer, of which only some kinds are tried again.
  # https://github.com/longhorn/longhorn-manager/blob/5ddaa369fa7e/controller/backing_image_data_source_controller.go#L538-L568
  - name: longhorn-backing-image-data-source
    match: {ownerGroup: longhorn.io, ownerKind: BackingImageDataSource}
    behavior: RunsToCompletion
    mayRetry: true

  # KubeVirt. The eviction starts a live migration, and gets 429 until that is over. With no evictionStrategy it stops
  # the machine, which starts again only if the instance has a VirtualMachine over it.
  # https://github.com/kubevirt/kubevirt/blob/d923fdb815cd/pkg/virt-api/webhooks/validating-webhook/admitters/pod-eviction-admitter.go#L127-L224
  - name: kubevirt
    match: {ownerGroup: kubevirt.io, ownerKind: VirtualMachineInstance}
    behavior: MovesItself
    budget: Managed
    owner: {resource: virtualmachineinstances}
  # It attaches a disk to its launcher's node, and is deleted once the launcher has ended.
  # https://github.com/kubevirt/kubevirt/blob/d923fdb815cd/pkg/virt-controller/watch/vmi/volume-hotplug.go#L364-L383
  - name: kubevirt-hotplug-disk
    match: {labels: {kubevirt.io: hotplug-disk}}
    behavior: BelongsToNode

  # Rook. An OSD that is not portable has a hostname selector. Rook swaps its budgets once an OSD is down.
  # https://github.com/rook/rook/blob/d0c3b9ce6d64/pkg/operator/ceph/cluster/osd/spec.go#L623-L629
  # https://github.com/rook/rook/blob/d0c3b9ce6d64/pkg/operator/ceph/disruption/clusterdisruption/osd.go#L278-L327
  - name: rook-osd
    match: {labels: {app: rook-ceph-osd, portable: "false"}}
    behavior: ReturnsToNode
    budget: Managed
  # No label says whether a monitor is pinned, but its hostname selector shows it.
  # https://github.com/rook/rook/blob/d0c3b9ce6d64/pkg/operator/ceph/cluster/mon/mon.go#L1689-L1730
  - name: rook-monitor
    match: {labels: {app: rook-ceph-mon}}
    behavior: Replaced
    budget: Managed
  - name: rook-other-osd
    match: {labels: {app: rook-ceph-osd}}
    behavior: Replaced
    budget: Managed
  # Their Deployments are pinned, and are deleted once the node has no Ceph pod.
  # https://github.com/rook/rook/blob/d0c3b9ce6d64/pkg/operator/ceph/cluster/nodedaemon/reconcile.go#L176-L210
  - name: rook-crash-collector
    match: {labels: {app: rook-ceph-crashcollector}}
    behavior: BelongsToNode
  - name: rook-exporter
    match: {labels: {app: rook-ceph-exporter}}
    behavior: BelongsToNode

  # CloudNativePG. It switches over when the primary's node is cordoned, which takes the pod out of the primary's budget.
  # https://github.com/cloudnative-pg/cloudnative-pg/blob/a95a534dbe08/internal/controller/replicas.go#L276-L338
  # https://github.com/cloudnative-pg/cloudnative-pg/blob/a95a534dbe08/internal/controller/cluster_create.go#L1708-L1739
  # Its Jobs belong to the Cluster too, so they are told apart first.
  - name: cloudnative-pg-job
    match: {labels: {cnpg.io/jobRole: "*"}}
    behavior: RunsToCompletion
    mayRetry: true
  - name: cloudnative-pg
    match: {ownerGroup: postgresql.cnpg.io, ownerKind: Cluster}
    behavior: Replaced
    reusesNames: true
    budget: OpensOnCordon

  # Zalando's postgres-operator. When a master's node is cordoned, it deletes a lone master, or the chosen replica if
  # that is on a cordoned node too. It asks no budget.
  # https://github.com/zalando/postgres-operator/blob/a7aaad0a0b95/pkg/controller/node.go#L25-L58
  # https://github.com/zalando/postgres-operator/blob/a7aaad0a0b95/pkg/cluster/pod.go#L252-L294
  - name: zalando-postgres
    match: {labels: {application: spilo}}
    behavior: Replaced
    actsOnCordon: true
    budget: OpensOnCordon

  # Strimzi. Its Drain Cleaner denies the eviction and marks the pod, and the operator then restarts it under its name.
  # Without the Drain Cleaner the eviction is an ordinary one.
  # https://github.com/strimzi/drain-cleaner/blob/81dbda45163c/src/main/java/io/strimzi/ValidatingWebhook.java#L172-L248
  # https://github.com/strimzi/strimzi-kafka-operator/blob/8541da1e336b/cluster-operator/src/main/java/io/strimzi/operator/cluster/operator/assembly/StrimziPodSetController.java#L372-L444
  - name: strimzi
    match: {ownerGroup: core.strimzi.io, ownerKind: StrimziPodSet}
    behavior: MovesItself
    reusesNames: true
    budget: Managed

  # Elastic Cloud on Kubernetes. The budget allows nothing until the cluster is green.
  # https://github.com/elastic/cloud-on-k8s/blob/7b93383d8ec1/pkg/controller/elasticsearch/pdb/reconcile_default.go#L160-L226
  - name: eck-elasticsearch
    match: {labels: {common.k8s.elastic.co/type: elasticsearch}}
    behavior: Replaced
    budget: Managed

  # LeaderWorkerSet. When a member goes, the leader is deleted, and the workers' StatefulSet with it.
  # https://github.com/kubernetes-sigs/lws/blob/060ab4da17ee/pkg/controllers/pod_controller.go#L204-L265
  - name: leaderworkerset
    match: {labels: {leaderworkerset.sigs.k8s.io/name: "*"}}
    behavior: Group
    groupBy: [leaderworkerset.sigs.k8s.io/name, leaderworkerset.sigs.k8s.io/group-index]

  # JobSet. When one of its Jobs fails, its failurePolicy restarts the set or fails it. No pod shows which.
  # https://github.com/kubernetes-sigs/jobset/blob/08dfbdfd6827/pkg/controllers/failure_policy.go#L49-L76
  - name: jobset
    match: {ownerGroup: jobset.x-k8s.io, ownerKind: JobSet}
    behavior: RunsToCompletion
    mayRetry: true

  # KubeRay. A new head does not continue a RayJob. Only the RayCluster's own controller shows that it is a RayJob's.
  # https://github.com/ray-project/kuberay/blob/feeaf72facab/ray-operator/controllers/ray/raycluster_controller.go#L1025-L1053
  # https://github.com/ray-project/kuberay/blob/feeaf72facab/ray-operator/controllers/ray/rayjob_controller.go#L1021
  - name: kuberay-job
    match: {ownerGroup: ray.io, ownerKind: RayJob}
    behavior: RunsToCompletion
    owner: {resource: rayclusters}
  # A standing cluster's pods are made again, whatever their restartPolicy. Ray's autoscaler may want fewer workers.
  # https://github.com/ray-project/kuberay/blob/feeaf72facab/ray-operator/controllers/ray/raycluster_controller.go#L1210
  - name: kuberay
    match: {ownerGroup: ray.io, ownerKind: RayCluster}
    behavior: Replaced
    mayNotReplace: true
    owner: {resource: rayclusters}

  # Spark. The application ends with its driver.
  # https://github.com/kubeflow/spark-operator/blob/38082f3318e9/internal/controller/sparkapplication/controller.go#L1046-L1058
  - name: spark-driver
    match: {labels: {spark-role: driver}}
    behavior: RunsToCompletion
  # The driver replaces lost executors up to its target, which dynamic allocation may lower.
  # https://github.com/apache/spark/blob/0132955caccda430a46087706f248f67744ec04c/resource-managers/kubernetes/core/src/main/scala/org/apache/spark/scheduler/cluster/k8s/ExecutorPodsAllocator.scala
  - name: spark-executor
    match: {labels: {spark-role: executor}}
    behavior: Replaced
    mayNotReplace: true

  # Argo Workflows. A pod that is deleted is an error of its step, which not even the default retryStrategy retries.
  # https://github.com/argoproj/argo-workflows/blob/f016ad89eb26/workflow/controller/operator.go#L1155-L1168
  - name: argo-workflows
    match: {ownerGroup: argoproj.io, ownerKind: Workflow}
    behavior: RunsToCompletion

  # Argo Rollouts. Its ReplicaSets select by a hash of its own. So do the subsets that it writes for traffic routing.
  # https://github.com/argoproj/argo-rollouts/blob/9f8d111d8f8e/rollout/sync.go#L147-L163
  # https://github.com/argoproj/argo-rollouts/blob/9f8d111d8f8e/rollout/trafficrouting/istio/istio.go#L441-L456
  - name: argo-rollouts
    match: {ownerGroup: argoproj.io, ownerKind: Rollout}
    behavior: Replaced
    releaseLabel: rollouts-pod-template-hash
    owner:
      resource: rollouts
      rollingUpdate: spec.strategy.canary
      noSurgeWith: [spec.strategy.canary.trafficRouting]

  # OpenKruise's CloneSet. It selects by the user's labels alone, and may delete the claims of a pod that it releases.
  # Its maxSurge is 0 unless set, so that says nothing of its pods.
  # https://github.com/openkruise/kruise/blob/07169cfac7b9/pkg/util/refmanager/ref_manager.go#L218-L237
  # https://github.com/openkruise/kruise/blob/07169cfac7b9/pkg/controller/cloneset/cloneset_controller.go#L666-L717
  - name: cloneset
    match: {ownerGroup: apps.kruise.io, ownerKind: CloneSet}
    behavior: Replaced
    releaseLabel: "*"
    owner:
      resource: clonesets
      noSurgeWith: [spec.volumeClaimTemplates]
