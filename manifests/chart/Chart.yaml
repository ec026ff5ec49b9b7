apiVersion: v2
name: berth
description: Reserve room first, then move the pod, on a stock Kubernetes cluster.
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
