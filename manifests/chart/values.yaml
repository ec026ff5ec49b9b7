image:
  repository: "" # The one value that must be given: an image built from Berth's Dockerfile.
  tag: "" # By default the chart's appVersion.
  digest: "" # Takes the tag's place.
  pullPolicy: ""
  pullSecrets: [] # Names of Secrets in berth-system.

config: {} # As in docs/reference/configuration.md. A change restarts the processes.
policy: {} # A DeschedulerPolicy to rebalance by; see docs/how-to/rebalance.md.

# For all of Berth's pods. Each process below takes the same keys, and its own win.
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: [] # By default, over nodes where that is possible.
priorityClassName: system-cluster-critical
podAnnotations: {}
podLabels: {}
podSecurityContext: {} # Added to a context that meets the restricted level.

controllers:
  replicas: 2
  resources: &resources
    requests: {cpu: 100m, memory: 256Mi} # For a large cluster, see docs/reference/performance.md.

webhook:
  replicas: 2
  resources: *resources
  hostNetwork: false # For a control plane that cannot reach pods. Both ports must then be free on the nodes.
  port: 8443
  healthPort: 8080

extender:
  enabled: false # It also needs the scheduler to be configured; see docs/reference/installation.md.
  replicas: 2
  resources: *resources
  hostNetwork: false
  port: 8443
  healthPort: 8080

# Runs `berth uninstall` before Helm deletes the release. Plain `helm template` leaves that hook out.
# Also installs the admission policies ahead of the roles that they confine.
uninstallHook: true

certManager:
  enabled: false # Otherwise the controllers keep the certificates themselves.
  issuerRef: {} # One that fills in ca.crt. By default the chart makes a CA for Berth alone.

monitoring:
  podMonitor: {enabled: false, labels: {}, interval: 30s}
  prometheusRule: {enabled: false, labels: {}}
  dashboard: {enabled: false, labels: {grafana_dashboard: "1"}, namespace: berth-system}
