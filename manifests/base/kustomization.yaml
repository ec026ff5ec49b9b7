apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
sortOptions: {order: fifo} # Otherwise the roles would come before the policies that confine them.
resources:
  - namespaces.yaml
  - holds-only.yaml
  - previews.yaml
  - priority-classes.yaml
  - reservation-crd.yaml
  - podmigrationjob-crd.yaml
  - nodedrain-crd.yaml
  - consolidation-crd.yaml
  - headroom-crd.yaml
  - movepolicy-crd.yaml
  - tenant-rbac.yaml
  - settings.yaml
  - controllers-rbac.yaml
  - controllers.yaml
  - webhook-rbac.yaml
  - webhook.yaml
  - webhook-configurations.yaml
  - idle-labels.yaml
