# Empties the under-used nodes, with no limit on evictions.
apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
profiles:
  - name: default
    pluginConfig:
      - name: DefaultEvictor
      - name: HighNodeUtilization
        args:
          thresholds: {cpu: 20, memory: 20}
    plugins:
      balance:
        enabled: [HighNodeUtilization]
