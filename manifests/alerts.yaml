# Prometheus alert rules. The chart makes a PrometheusRule of them.
groups:
  - name: berth
    rules:
      - alert: BerthHasNoLeader
        expr: absent(berth_leader == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No controller leads, so gated pods stay gated. Restore the controllers, or run `berth pause`.
      - alert: BerthHasNoWebhook
        expr: absent(berth_webhook_sees_leader == 1) and on() berth_leader == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No webhook works, so moves wait, and evictions pass unless they fail closed. Run `berth doctor`.
      - alert: BerthRefusesCallers
        expr: sum(increase(berth_refused_callers_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The route for evictions was called by a wrong path. It is not being renewed, or a stranger has it.
      - alert: BerthCacheIsStale
        expr: berth_cache_age_seconds > 90
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: A Berth process has not heard from the API server. Its log names the watch.
      - alert: BerthPodGatedForLong
        expr: max(berth_oldest_gated_pod_age_seconds) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A pod has been gated for a quarter of an hour. `berth explain pod` tells why.
      - alert: BerthMoveWaitsForLong
        expr: max(berth_oldest_waiting_job_age_seconds) > 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A move has been open for an hour. `berth status` lists it, and `berth explain job` tells why.
      - alert: BerthMoveTimedOut
        expr: sum(increase(berth_jobs_finished_total{phase="Failed", reason="Timeout"}[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A move was not done within its TTL. `kubectl get podmigrationjobs` lists it with what it waited for.
      - alert: BerthDrainIsStuck
        expr: max by (drain) (berth_drain_stuck_seconds) > 1200
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A NodeDrain has got no further for 25 minutes. `berth explain drain` tells why.
      - alert: BerthDrainHasFailed
        expr: max by (drain, reason) (berth_drain_failed) == 1
        labels: {severity: warning}
        annotations:
          summary: A NodeDrain has failed, and nodes may be cordoned. See `berth explain drain`, and resume or delete it.
      - alert: BerthWritesAreRefused
        expr: sum by (verb, kind) (increase(berth_refused_writes_total[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The cluster keeps refusing or altering a write of Berth's. See the WriteRefused events.
      - alert: BerthLosesHandovers
        expr: sum(increase(berth_handovers_total{result="lost"}[30m])) > 2
        labels: {severity: warning}
        annotations:
          summary: Owners are not getting their reserved room. See the HandoverUndone events, and `berth doctor`.
      - alert: BerthCallsAreSlow
        expr: histogram_quantile(0.99, sum by (le, route) (rate(berth_call_duration_seconds_bucket[5m]))) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The webhook or the extender is slowing pods down.
      - alert: BerthCertificateExpiresSoon
        expr: berth_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: A certificate in the Secret berth-certificates is not being renewed.
      - alert: BerthPolicyIsBroken
        expr: berth_rebalance_policy_broken == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The rebalancing policy is refused. The controllers' log lists every problem.
      - alert: BerthMetricsProviderIsDown
        expr: berth_rebalance_provider_down == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: No pod is being moved off hot nodes. The controllers' log says why there are no figures.
