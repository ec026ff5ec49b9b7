apiVersion: apps/v1
kind: Deployment
metadata:
  name: berth-controllers
  namespace: berth-system
spec:
  replicas: 2
  selector:
    matchLabels: &labels {app.kubernetes.io/name: berth, app.kubernetes.io/component: controllers}
  template:
    metadata:
      labels: *labels
    spec:
      serviceAccountName: berth-controllers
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
        - name: controllers
          image: kube-berth
          command: [berth, run, controllers]
          env:
            - {name: BERTH_CONFIG, value: /etc/berth}
            - {name: BERTH_HEALTH_LISTEN, value: "[::]:8080"}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: TMPDIR, value: /dev/shm} # An emptyDir would stop a plain `kubectl drain`.
          ports:
            - {name: health, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
            failureThreshold: 6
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
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: berth-controllers
  namespace: berth-system
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: berth, app.kubernetes.io/component: controllers}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: berth-controllers
  namespace: berth-system
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: berth, app.kubernetes.io/component: controllers}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: health}]
