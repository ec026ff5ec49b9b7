apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
sortOptions: {order: fifo} # That of the base counts only when the base is built alone.
resources:
  - ../base
  - extender-rbac.yaml
  - extender.yaml
