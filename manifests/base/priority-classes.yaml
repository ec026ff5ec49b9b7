apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: berth-seek
description: Holds that look for a node. The lowest priority for which cluster-autoscaler still adds nodes.
value: -10
preemptionPolicy: Never
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: berth-keep
description: Holds that keep reserved room. Only system-critical pods can preempt them.
value: 1000000000
preemptionPolicy: Never
---
# Some clusters admit system-critical pods outside kube-system only where a quota covers them.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: berth-critical-pods
  namespace: berth-system
spec:
  hard: {pods: "100"}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-cluster-critical]}
