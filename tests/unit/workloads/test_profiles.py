"""Which profile applies to a pod, what a bad one is told, and where commands find them."""

import json
import re

import pytest
import yaml

import manifests
from berth.api import profiles
from berth.api.schemas.config import read_config
from berth.workloads.pods import profile_of
from berthctl.render.explanations import explain_pod
from berthctl.sources.free_text import without_free_text
from tests.support import make
from tests.support.commands import berth
from tests.support.manual import DOCS, ROOT
from tests.support.profiles import (
    CLONE_SET,
    GROUP,
    INSTANCE_MANAGER,
    MACHINE,
    POD_SET,
    POSTGRES,
    RAY_CLUSTER,
    ROLLOUT,
    SPILO,
    WORKFLOW,
    forecast,
    owned_by,
    stage_with,
)

SHIPPED = (ROOT / "berth/api/profiles.yaml").read_text()
THING = "example.com/v1", "Thing"
OPERATORS = (
    "Longhorn|KubeVirt|Rook|CloudNativePG|CNPG|Zalando|Spilo|Strimzi|ECK|Elasticsearch|LeaderWorkerSet|JobSet|KubeRay"
    "|RayCluster|Spark|Argo Workflows|Argo Rollouts|CloneSet|Kruise"
)


@pytest.mark.parametrize(
    ("owner", "labels", "name", "behavior"),
    [
        (INSTANCE_MANAGER, {}, "longhorn-instance-manager", "BelongsToNode"),
        (("longhorn.io/v1beta2", "ShareManager"), {}, "longhorn-share-manager", "Replaced"),
        (MACHINE, {}, "kubevirt", "MovesItself"),
        (("v1", "Pod"), {"kubevirt.io": "hotplug-disk"}, "kubevirt-hotplug-disk", "BelongsToNode"),
        (THING, {"app": "rook-ceph-osd", "portable": "false"}, "rook-osd", "ReturnsToNode"),
        (THING, {"app": "rook-ceph-osd", "portable": "true"}, "rook-other-osd", "Replaced"),
        (POSTGRES, {}, "cloudnative-pg", "Replaced"),
        (THING, SPILO, "zalando-postgres", "Replaced"),
        (POD_SET, {}, "strimzi", "MovesItself"),
        (THING, {"common.k8s.elastic.co/type": "elasticsearch"}, "eck-elasticsearch", "Replaced"),
        (THING, GROUP, "leaderworkerset", "Group"),
        (RAY_CLUSTER, {}, "kuberay", "Replaced"),
        (("v1", "Pod"), {"spark-role": "executor"}, "spark-executor", "Replaced"),
        (THING, {"spark-role": "driver"}, "spark-driver", "RunsToCompletion"),
        (WORKFLOW, {}, "argo-workflows", "RunsToCompletion"),
        (CLONE_SET, {}, "cloneset", "Replaced"),
        (("cluster.x-k8s.io/v1", "Cluster"), {}, "", ""),
        (THING, {"application": "other"}, "", ""),
    ],
)
def test_a_pod_gets_the_profile_of_its_operator(stage, owner, labels, name, behavior):
    profile = profile_of(stage.operated("p", owner, labels=labels), stage.snapshot)
    assert (profile.name, profile.behavior) == (name, behavior)


@pytest.mark.parametrize(
    ("kind", "owner", "name"),
    [("ReplicaSet", ROLLOUT, "argo-rollouts"), ("Job", ("jobset.x-k8s.io/v1alpha2", "JobSet"), "jobset")],
)
def test_a_profile_may_name_the_controllers_controller(stage, kind, owner, name):
    pod = stage.serving(kind=kind)
    owned_by(stage, stage.snapshot.controller_of(pod), owner)
    assert profile_of(pod, stage.snapshot).name == name


@pytest.mark.parametrize(
    ("match", "applies"),
    [
        ({"ownerGroup": "longhorn.io"}, True),
        ({"ownerGroup": "other.io", "ownerKind": "InstanceManager"}, False),
        ({"labels": {"app": "*"}}, True),
        ({"labels": {"app": "p"}, "annotations": {"note": "a b"}}, True),
        ({"labels": {"app": "p"}, "annotations": {"note": "other"}}, False),
        ({"annotations": {"absent": "*"}}, False),
    ],
)
def test_an_administrators_profile_comes_first_if_every_part_matches(match, applies):
    stage = stage_with("Replaced", match)
    pod = stage.operated("p", INSTANCE_MANAGER, annotations={"note": "a b"})
    assert profile_of(pod, stage.snapshot).name == ("mine" if applies else "longhorn-instance-manager")


def test_a_profile_of_the_same_name_takes_the_place_of_a_shipped_one():
    stage = stage_with("Replaced", {"labels": {"application": "mine"}}, name="zalando-postgres")
    assert not profile_of(stage.operated("p", labels=SPILO), stage.snapshot)


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"behavior": "BelongToNode"}, r"workloads\[0\].behavior: .*BelongsToNode"),
        ({"behavior": None, "behaviour": "Group"}, r"workloads\[0\].behaviour: unknown key; did you mean behavior"),
        ({"match": {}}, r"workloads\[0\].match: would match every pod"),
        ({"match": {"labels": {}}}, r"workloads\[0\].match: would match every pod"),
        ({"match": None}, r"workloads\[0\].match: missing"),
        ({"match": {"ownerGroup": "example.com/v1"}}, r"workloads\[0\].match.ownerGroup: .* give no version"),
        ({"match": {"ownerKind": "things"}}, r"workloads\[0\].match.ownerKind: 'things' is not a kind"),
        ({"match": {"labels": {"portable": False}}}, r"workloads\[0\].match.labels.portable: .* put it in quotes"),
        ({"groupBy": ["group"]}, r"workloads\[0\].groupBy: goes only with the behavior Group"),
        ({"releaseLabel": "hash", "reusesNames": True}, r"workloads\[0\].releaseLabel: cannot go with reusesNames"),
        ({"owner": {"resource": "things", "template": "$.spec"}}, r"workloads\[0\].owner.template: .* not a path"),
        ({"owner": {"resource": "../secrets"}}, r"workloads\[0\].owner.resource: "),
        ({"name": "other"}, r"workloads\[1\].name: other is given twice"),
    ],
)
def test_a_bad_profile_is_an_error_with_its_path(change, error):
    good = {"name": "mine", "match": {"ownerKind": "Thing"}, "behavior": "Replaced"}
    bad = {key: value for key, value in (good | change).items() if value is not None}
    with pytest.raises(ValueError, match=error):
        read_config({"workloads": [bad, good | {"name": "other"}]})


def test_the_shipped_profiles_are_a_valid_configuration_and_each_is_in_the_manual():
    shipped = read_config(yaml.safe_load(SHIPPED)).workloads
    assert shipped == profiles.Profiles().all
    page = (DOCS / "reference/operators.md").read_text()
    assert [profile.name for profile in shipped if f"`{profile.name}`" not in page] == []


def test_the_controllers_may_list_the_owners_that_shipped_profiles_read():
    role = next(
        each for each in yaml.safe_load_all((manifests.BASE / "controllers-rbac.yaml").read_text()) if "rules" in each
    )
    allowed = {
        (rule["apiGroups"][0], name) for rule in role["rules"] for name in rule["resources"] if "list" in rule["verbs"]
    }
    read = {(each.match.owner_group, each.owner.resource) for each in profiles.Profiles().all if each.owner}
    assert read
    assert read <= allowed


def test_no_operator_is_named_in_python():
    sources = (path for each in ("berth", "berthctl", "controllers", "webhook") for path in (ROOT / each).rglob("*.py"))
    assert [path for path in sources if re.search(rf"(?i)\b({OPERATORS})\b", path.read_text())] == []


def test_the_reason_for_an_unknown_operators_pod_has_a_profile_that_works(stage):
    stage.operated("p", restartPolicy="Never")
    row = forecast(stage)["p"]
    assert row.result == "blocked"
    stage.snapshot.profiles = profiles.Profiles(
        read_config(yaml.safe_load(re.search(r"workloads: \[.*\]", row.reason)[0])).workloads
    )
    assert forecast(stage)["p"].result == "would move"


def test_explain_names_the_profile(stage):
    told = explain_pod(stage.operated("p", WORKFLOW), stage.snapshot, stage.now, stage.config)
    assert "argo-workflows" in told.why[0]
    assert "RunsToCompletion" in told.why[0]


def config_text(behavior):
    return yaml.safe_dump({"workloads": [{"name": "mine", "match": {"ownerKind": "Thing"}, "behavior": behavior}]})


def installed(behavior):
    metadata = {"name": "berth-config", "namespace": "berth-system", "uid": "c"}
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": metadata,
        "data": {"config.yaml": config_text(behavior)},
    }


@pytest.mark.parametrize(
    ("in_the_cluster", "given", "result"),
    [
        (None, None, "blocked"),
        ("BelongsToNode", None, "would evict"),
        ("BelongsToNode", "Replaced", "would move"),
        ("Nonsense", "Replaced", "would move"),
    ],
)
def test_a_dry_run_goes_by_the_given_configuration_or_else_the_installed(
    stage, tmp_path, in_the_cluster, given, result
):
    stage.operated("p", restartPolicy="Never")
    (tmp_path / "c.yaml").write_text(config_text(given))
    objects = stage.manifests() + [installed(in_the_cluster)] * bool(in_the_cluster)
    line = "drain a --dry-run --from - -o json" + f" --config {tmp_path}/c.yaml" * bool(given)
    assert json.loads(berth(line, objects, status=int(result == "blocked")).stdout)["pods"][0]["result"] == result


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("audit --from - --config {}/bad.yaml", 2, "bad.yaml: workloads[0].behavior"),
        ("audit --from - --config {}/absent.yaml", 2, "absent.yaml: No such file"),
        ("drain a --config {}/bad.yaml", 2, "--config needs --dry-run"),
    ],
)
def test_a_configuration_that_cannot_be_used_is_refused(stage, tmp_path, line, status, words):
    stage.serving()
    (tmp_path / "bad.yaml").write_text(config_text("Nonsense"))
    assert words in berth(line.format(tmp_path), stage.manifests(), status=status).output


def test_a_custom_resource_in_the_input_is_read_by_its_profile(stage):
    stage.operated("web", CLONE_SET, labels={"set": "web"})
    owner = stage.custom("clonesets", CLONE_SET, "web", {"replicas": 1, "selector": {"matchLabels": {"set": "web"}}})
    modes = [
        json.loads(berth("drain a --dry-run --from - -o json", objects).stdout)["pods"][0]["mode"]
        for objects in (stage.manifests(), [*stage.manifests(), owner])
    ]
    assert modes == ["ReservationFirst", "Surge"]


def test_a_snapshot_keeps_what_profiles_match_by_and_no_more():
    pod = make.pod("p", annotations={"exact": "a b", "any": "a secret", "other": "x"})
    kept = without_free_text(pod, (), {"exact": {"a b"}, "any": {"*"}})["metadata"]["annotations"]
    assert kept == {"exact": "a b", "any": "omitted"}
