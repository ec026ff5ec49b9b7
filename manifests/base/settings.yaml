apiVersion: v1
kind: ConfigMap
metadata:
  name: berth-config
  namespace: berth-system
data:
  config.yaml: |
    # Every key has a default; see docs/configuration.md.
    rebalance:
      policyFile: policy.yaml # To rebalance on an interval, add a DeschedulerPolicy under that key.
---
# The controllers fill this in. It is shipped empty so that they need no right to create Secrets.
apiVersion: v1
kind: Secret
metadata:
  name: berth-certificates
  namespace: berth-system
