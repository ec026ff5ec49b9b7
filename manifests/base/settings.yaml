apiVersion: v1
kind: ConfigMap
metadata:
  name: berth-config
  namespace: berth-system
data:
  # The keys that Berth reads are not shipped, so that applying the manifests again leaves them alone.
  README: |
    To configure Berth, add the key config.yaml; see docs/how-to/configure.md.
    To rebalance on an interval, add a DeschedulerPolicy as policy.yaml; see docs/how-to/rebalance.md.
---
# The controllers fill this in. It is shipped empty so that they need no right to create Secrets.
apiVersion: v1
kind: Secret
metadata:
  name: berth-certificates
  namespace: berth-system
