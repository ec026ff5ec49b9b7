apiVersion: v1
kind: Namespace
metadata:
  name: maintenance
  labels: {pod-security.kubernetes.io/enforce: privileged}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: reboot, namespace: maintenance}
spec:
  selector: {matchLabels: {app: reboot}}
  template:
    metadata: {labels: {app: reboot}}
    spec:
      nodeSelector: {berth.dev/maintenance: kernel-upgrade} # The NodeDrain's name.
      tolerations: [{operator: Exists}]
      hostPID: true
      securityContext: {runAsUser: 0}
      automountServiceAccountToken: false
      initContainers:
        - name: reboot
          image: busybox:1.37
          command:
            - sh
            - -ec
            - |
              # A reboot empties the node's /run, and leaves its disk alone. An old file is from an earlier upgrade.
              if [ -n "$(find /disk -name asked -mmin -120)" ] && [ ! -e /memory/asked ]; then exit 0; fi
              touch /memory/asked /disk/asked
              sync /disk/asked /disk
              kill -39 1 # SIGRTMIN+5, on which systemd reboots.
              sleep 600
              exit 1
          securityContext: {appArmorProfile: {type: Unconfined}} # To signal a process of the node's.
          volumeMounts: [{name: disk, mountPath: /disk}, {name: memory, mountPath: /memory}]
      containers:
        - name: done # Its readiness tells Berth that the work is done.
          image: busybox:1.37
          command: [sh, -c, 'trap "rm -f /disk/asked; exit" TERM; sleep 86400 & wait']
          volumeMounts: [{name: disk, mountPath: /disk}]
      volumes:
        - {name: disk, hostPath: {path: /var/lib/maintenance/kernel-upgrade, type: DirectoryOrCreate}}
        - {name: memory, hostPath: {path: /run/maintenance/kernel-upgrade, type: DirectoryOrCreate}}
---
apiVersion: berth.dev/v1alpha1
kind: NodeDrain
metadata: {name: kernel-upgrade}
spec:
  nodeSelector: {matchLabels: {pool: web}}
  strategy: Rolling
  reason: Kernel 6.12
  ignoreDaemonSets: true
  deleteEmptyDirData: true
  maintenance:
    daemonSet: {namespace: maintenance, name: reboot}
    timeout: 30m
  pauseBetweenNodes: 1m
