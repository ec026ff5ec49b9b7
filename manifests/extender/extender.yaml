apiVersion: apps/v1
kind: Deployment
metadata:
  name: berth-extender
  namespace: berth-system
spec:
  replicas: 2
  selector:
    matchLabels: &labels {app.kubernetes.io/name: berth, app.kubernetes.io/component: extender}
  template:
    metadata:
      labels: *labels
    spec:
      serviceAccountName: berth-extender
      priorityClassName: system-cluster-critical
      securityContext:
        runAsNonRoot: true # The UID is the image's, or the one that OpenShift gives out.
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: *labels}
      containers:
        - name: extender
          image: kube-berth
          command: [berth, run, extender]
          env:
            - {name: BERTH_CONFIG, value: /etc/berth}
            - {name: BERTH_HEALTH_LISTEN, value: "[::]:8080"}
            - {name: BERTH_LISTEN, value: "[::]:8443"}
            - {name: TMPDIR, value: /dev/shm} # An emptyDir would stop a plain `kubectl drain`.
          ports:
            - {name: health, containerPort: 8080}
            - {name: https, containerPort: 8443}
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop: {sleep: {seconds: 5}} # Calls go on arriving until every proxy has dropped the endpoint.
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/berth, readOnly: true}
      volumes:
        - {name: config, configMap: {name: berth-config}}
---
apiVersion: v1
kind: Service
metadata:
  name: berth-extender
  namespace: berth-system
spec:
  selector: {app.kubernetes.io/name: berth, app.kubernetes.io/component: extender}
  ports:
    - {name: https, port: 443, targetPort: https}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: berth-extender
  namespace: berth-system
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: berth, app.kubernetes.io/component: extender}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: berth-extender
  namespace: berth-system
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: berth, app.kubernetes.io/component: extender}
  policyTypes: [Ingress]
  ingress:
    # The control plane is on the host network or outside the cluster, so no selector can name it.
    - ports: [{port: health}, {port: https}]
