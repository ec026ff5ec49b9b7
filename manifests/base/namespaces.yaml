apiVersion: v1
kind: Namespace
metadata:
  name: berth-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# Only Berth should be able to create pods here: a pod in this namespace can pass for a hold.
apiVersion: v1
kind: Namespace
metadata:
  name: berth-holds
  labels:
    # Holds meet the restricted level but for host ports, which only the privileged level admits.
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/audit: restricted
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: no-traffic
  namespace: berth-holds
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
