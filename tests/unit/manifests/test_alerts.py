"""Each alert fires on its trouble, and none on a healthy Berth, as Prometheus' own tool sees it."""

import subprocess

import yaml

import manifests
from tests.support.prometheus import promtool

FILE = manifests.ROOT / "alerts.yaml"
RULES = {rule["alert"]: rule for rule in yaml.safe_load(FILE.read_text())["groups"][0]["rules"]}

REFUSED = 'berth_refused_writes_total{verb="patch",kind="Pod"}'
LOST = 'berth_handovers_total{result="lost"}'
QUICK, ALL = (f'berth_call_duration_seconds_bucket{{route="/mutate",le="{le}"}}' for le in ("0.1", "+Inf"))
TIMED_OUT = 'berth_jobs_finished_total{phase="Failed",reason="Timeout"}'
STUCK = 'berth_drain_stuck_seconds{drain="kernel"}'
FAILED = 'berth_drain_failed{drain="kernel",reason="Unhealthy"}'
EXPIRY = 'berth_certificate_expiry_timestamp_seconds{certificate="tls"}'
# A sample a minute, for two hours.
HEALTHY = {
    'berth_leader{pod="a"}': "1x120",
    'berth_leader{pod="b"}': "0x120",
    "berth_webhook_sees_leader": "1x60 0 1x60",
    "berth_refused_callers_total": "3x120",
    "berth_cache_age_seconds": "30x120",
    "berth_oldest_gated_pod_age_seconds": "60x120",
    "berth_oldest_waiting_job_age_seconds": "1800x120",
    TIMED_OUT: "2x120",
    STUCK: "0+60x15 0+60x15 900x88",
    REFUSED: "0x117 1x3",
    LOST: "0x110 1x10",
    QUICK: "0+100x120",
    'berth_call_duration_seconds_bucket{route="/mutate",le="0.5"}': "0+100x120",
    ALL: "0+100x120",
    EXPIRY: "9000000x120",
    "berth_rebalance_policy_broken": "0x120",
    "berth_rebalance_provider_down": "0x100 1x20",
}
TROUBLES = [
    ("BerthHasNoLeader", {'berth_leader{pod="a"}': "1x100 stale", "berth_webhook_sees_leader": "1x100 0x20"}, {}),
    ("BerthHasNoWebhook", {"berth_webhook_sees_leader": "1x100 stale"}, {}),
    ("BerthRefusesCallers", {"berth_refused_callers_total": "0x115 1x5"}, {}),
    ("BerthCacheIsStale", {"berth_cache_age_seconds": "0+1x120"}, {}),
    ("BerthPodGatedForLong", {"berth_oldest_gated_pod_age_seconds": "0+60x120"}, {}),
    ("BerthMoveWaitsForLong", {"berth_oldest_waiting_job_age_seconds": "0+60x120"}, {}),
    ("BerthMoveTimedOut", {TIMED_OUT: "0x110 1x10"}, {}),
    ("BerthDrainIsStuck", {STUCK: "0x90 0+60x29"}, {"drain": "kernel"}),
    ("BerthDrainHasFailed", {FAILED: "_x118 1x2"}, {"drain": "kernel", "reason": "Unhealthy"}),
    ("BerthWritesAreRefused", {REFUSED: "0+6x120"}, {"verb": "patch", "kind": "Pod"}),
    ("BerthLosesHandovers", {LOST: "0x110 3x10"}, {}),
    ("BerthCallsAreSlow", {QUICK: "0+90x120"}, {"route": "/mutate"}),
    ("BerthCertificateExpiresSoon", {EXPIRY: "900000x120"}, {"certificate": "tls"}),
    ("BerthPolicyIsBroken", {"berth_rebalance_policy_broken": "1x120"}, {}),
    ("BerthMetricsProviderIsDown", {"berth_rebalance_provider_down": "1x120"}, {}),
]


def scene(firing, series, labels):
    def expected(rule):
        return [{"exp_labels": rule["labels"] | labels, "exp_annotations": rule["annotations"]}]

    return {
        "name": firing,
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in (HEALTHY | series).items()],
        "alert_rule_test": [
            {"eval_time": "2h", "alertname": name, "exp_alerts": expected(rule) if name == firing else []}
            for name, rule in RULES.items()
        ],
    }


def test_promtool_agrees(tmp_path):
    scenes = [scene("none", {}, {}), *(scene(*trouble) for trouble in TROUBLES)]
    (tmp_path / "tests.yaml").write_text(yaml.safe_dump({"rule_files": [str(FILE)], "tests": scenes}))

    done = subprocess.run([promtool(), "test", "rules", tmp_path / "tests.yaml"], capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
    assert [name for name, *_ in TROUBLES] == list(RULES)
