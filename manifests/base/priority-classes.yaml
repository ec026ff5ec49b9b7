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
