import json

import pytest
import yaml

from berth.api.schemas.policy import read_policy
from berth.rebalance.policy_file import load_policy
from berth.runtime.documents import BadFile, parse_documents
from tests.support import make
from tests.support.manual import ROOT

EXAMPLE = ROOT / "examples" / "policy.yaml"
TEXT = EXAMPLE.read_text()
CONFIG_MAP = {"apiVersion": "v1", "kind": "ConfigMap", "data": {"notes": "a: [", "policy.yaml": TEXT}}


@pytest.mark.parametrize(
    "content",
    [
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        f"---\n{TEXT}...\n".encode(),
        TEXT.replace("- name: LowNode", "- name: &low LowNode").replace("[LowNodeUtilization]", "[*low]").encode(),
        json.dumps(yaml.safe_load(TEXT), indent="\t").encode(),
        yaml.safe_dump(CONFIG_MAP).encode(),
        yaml.safe_dump({"kind": "List", "items": [CONFIG_MAP]}).encode(),
        yaml.safe_dump_all([{"kind": "ServiceAccount"}, None, CONFIG_MAP]).encode(),
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    (tmp_path / "policy").write_bytes(content)
    assert load_policy(tmp_path / "policy") == load_policy(EXAMPLE)
    assert load_policy(EXAMPLE).profiles[0].balance[0].target_thresholds == {"cpu": 70, "memory": 70}


@pytest.mark.parametrize(
    ("text", "cause"), [("kind: Pod", "no DeschedulerPolicy"), (f"{TEXT}---\n{TEXT}", "2 policies")]
)
def test_there_must_be_exactly_one(tmp_path, text, cause):
    (tmp_path / "policy").write_text(text)
    with pytest.raises(BadFile, match=cause):
        load_policy(tmp_path / "policy")


def test_all_errors_come_at_once_with_their_path_and_the_nearest_name():
    policy = make.policy(
        top={"maxNoOfPodsToEvictPerNod": 1, "metricsProviders": [{}]},
        evictor={"ignorePvcPods": True, "podProtections": {"extraEnabled": ["PodsWithoutPDB"]}},
        PodLifetime={},
        RemoveFailedPods={"namespaces": {"include": ["a"], "exclude": ["b"]}, "reason": ["x"]},
        LowNodeUtilization={
            "thresholds": {"cpu": "20%"},
            "targetThresholds": {"cpus": 1},
            "metricsUtilization": {"source": "x"},
        },
    )
    policy["profiles"][0]["plugins"]["balance"]["enabled"] += ["RemoveDuplicates", "RemoveFailedPods"]

    with pytest.raises(ValueError, match="unknown key") as error:
        read_policy(policy)

    for line in (
        "maxNoOfPodsToEvictPerNod: unknown key; did you mean maxNoOfPodsToEvictPerNode?",
        "metricsProviders[0].source: missing data",
        "profiles[0].pluginConfig[0].args.ignorePvcPods: is the old form of podProtections.extraEnabled",
        "profiles[0].pluginConfig[1].name: 'PodLifetime' is unknown; did you mean PodLifeTime?",
        "profiles[0].pluginConfig[2].args.reason: unknown key; did you mean reasons?",
        "profiles[0].pluginConfig[2].args.namespaces: give include or exclude",
        "args.thresholds.cpu: '20%' must be a number",
        "args.targetThresholds.cpus: unknown key; did you mean cpu?",
        "args.metricsUtilization.source: 'x' is not one of KubernetesMetrics, Prometheus",
        "profiles[0].plugins.balance.enabled: RemoveDuplicates needs an entry in pluginConfig",
        "profiles[0].plugins.balance.enabled[2]: RemoveFailedPods belongs under deschedule",
    ):
        assert line in str(error.value)


def test_old_and_new_evictor_arguments_mean_the_same():
    old = {"evictLocalStoragePods": True, "ignorePvcPods": True, "evictDaemonSetPods": False}
    new = {"podProtections": {"defaultDisabled": ["PodsWithLocalStorage"], "extraEnabled": ["PodsWithPVC"]}}
    assert read_policy(make.policy(old)) == read_policy(make.policy(new)) != read_policy(make.policy())


def test_merged_anchors_may_override():
    text = "a: &a {x: 1}\nb: {c: &c {<<: *a, x: 2}}\nd: {<<: *c}"
    assert parse_documents(text, "text")[0]["d"] == {"x": 2}
