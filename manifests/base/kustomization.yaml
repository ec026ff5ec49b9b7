apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespaces.yaml
  - priority-classes.yaml
  - reservation-crd.yaml
  - podmigrationjob-crd.yaml
  - nodedrain-crd.yaml
  - headroom-crd.yaml
  - settings.yaml
  - controllers-rbac.yaml
  - controllers.yaml
  - webhook-rbac.yaml
  - webhook.yaml
  - webhook-configurations.yaml
  - previews.yaml
  - idle-labels.yaml
