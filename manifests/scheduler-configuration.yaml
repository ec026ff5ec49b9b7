# Pass this to kube-scheduler with --config, or copy `extenders` into the configuration that it has.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection:
  kubeconfig: /etc/kubernetes/scheduler.conf
extenders:
  # A scheduler on the host network has no cluster DNS: put the Service's cluster IP here, and keep serverName.
  - urlPrefix: https://berth-extender.berth-system.svc
    filterVerb: filter
    prioritizeVerb: prioritize
    preemptVerb: preempt
    weight: 20 # Outweighs all the in-tree scores together.
    ignorable: true # Pods are still scheduled when Berth is down.
    nodeCacheCapable: true # With false, the scheduler would score copies of the nodes that have no pods on them.
    httpTimeout: 1s # An extender that hangs costs every pod this long.
    enableHTTPS: true
    tlsConfig:
      serverName: berth-extender.berth-system.svc
      caFile: /etc/kubernetes/berth/ca.crt # From the Secret berth-certificates. Without it, nothing is verified.
      certFile: /etc/kubernetes/berth/client.crt
      keyFile: /etc/kubernetes/berth/client.key
