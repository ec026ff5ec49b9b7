import json

import pytest

from tests.support import make
from tests.support.commands import berth

BOUNDS = {"thresholds": {"cpu": 10}, "targetThresholds": {"cpu": 90}}


@pytest.mark.parametrize(
    ("strategy", "args", "words"),
    [
        ("PodLifeTime", {"maxPodLifeTimeSeconds": 60}, "meets its criteria"),
        ("RemoveFailedPods", {}, "no failed pod"),
        ("RemovePodsHavingTooManyRestarts", {"podRestartThreshold": 5}, "restarted so often"),
        ("RemovePodsViolatingNodeTaints", {}, "with a taint"),
        ("RemovePodsViolatingNodeAffinity", {"nodeAffinityType": [make.REQUIRED]}, "its affinity"),
        ("RemovePodsViolatingInterPodAntiAffinity", {}, "that it repels"),
        ("RemoveDuplicates", {}, "more than its share"),
        ("RemovePodsViolatingTopologySpreadConstraint", {}, "has a skew"),
        ("LowNodeUtilization", BOUNDS, "no node's requests are above"),
        ("LowNodeUtilization", BOUNDS | {"targetThresholds": {"cpu": 20}}, "stay, such as default/web-0"),
        ("HighNodeUtilization", {"thresholds": {"cpu": 10}, "numberOfNodes": 1}, "it takes more than 1"),
    ],
)
def test_a_cycle_without_moves_says_why(stage, tmp_path, strategy, args, words):
    stage.serving()
    (policy := tmp_path / "policy.json").write_text(json.dumps(make.policy(**{strategy: args})))
    lines = berth(f"rebalance --policy {policy} --dry-run --from -", stage.manifests()).stdout.splitlines()
    assert [words in line for line in lines if line.startswith(f"{strategy}: ")] == [True]
    assert lines[-1].startswith("0 to move, 0 to evict")
