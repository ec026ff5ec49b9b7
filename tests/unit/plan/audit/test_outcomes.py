from dataclasses import replace
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from berth.api import keys
from berth.api.config import Config
from berth.plan.audit.auditing import audit_nodes
from berth.plan.drain_plan import foresee
from berth.plan.drain_pods import DrainOptions
from berth.plan.forecast import Forecast
from tests.support import make
from tests.support.cast import Cast

TOLERATES_ALL = [{"operator": "Exists"}]


def audited(stage, nodes="a", **options):
    return audit_nodes(stage.snapshot, list(nodes), stage.now, Config(), **options)


def outcomes(stage, nodes="a", **options):
    return {pod.pod: (pod.kubectl, pod.berth) for node in audited(stage, nodes, **options).nodes for pod in node.pods}


def owned_by(kind, api_version="apps/v1"):
    return {"ownerReferences": [{"apiVersion": api_version, "kind": kind, "name": "x", "uid": "x", "controller": True}]}


def running(stage, manifest, **metadata):
    return stage.make_ready(stage.add(manifest, **metadata))


def guarded(stage, desired, **fields):
    pod = stage.serving(**fields)
    stage.budget("web", fields.get("replicas", 1), desired)
    return pod


def last_try(stage):
    return stage.serving(kind="Job", spec={"backoffLimit": 0}, restartPolicy="Never")


def under_two_budgets(stage):
    guarded(stage, 0, replicas=2, node=["a", "b"])
    stage.budget("again", 2, 0, app="web")


def over_quota(stage):
    stage.serving()
    stage.quota({"requests.cpu": "500m"}, {"requests.cpu": "1"})


def preempting(stage):
    stage.serving("batch", node="b", cpu=4)
    stage.serving(priority=10)


def unreachable(stage):
    stage.serving(replicas=2, node=["a", "b"])
    taint = {"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}
    stage.patch(stage.snapshot.nodes.get("a"), spec={"taints": [taint]})


def stuck_terminating(stage):
    since = stage.now - timedelta(hours=1)
    stage.add(make.pod("p", nodeName="a"), finalizers=["example.com/keep"], deletionTimestamp=since)


def outdated(stage, kind="StatefulSet", **template):
    stage.serving(kind=kind, replicas=2, node=["a", "b"])
    controller = stage.snapshot.workload("default", stage.snapshot.pods.get("default/web-0").controller)
    return stage.patch(controller, spec={"template": {"spec": template}})


def failing_to_create(stage):
    failure = {"type": "ReplicaFailure", "status": "True", "reason": "FailedCreate", "message": "violates PodSecurity"}
    stage.patch(outdated(stage, "Deployment"), status={"conditions": [failure]})


def with_a_volume(stage, where=None, **fields):
    stage.add(make.volume("v", where=where), {"phase": "Bound"})
    bound = {"pv.kubernetes.io/bind-completed": "yes"}
    stage.add(make.claim("v", volumeName="v"), {"phase": "Bound"}, annotations=bound)
    stage.serving(volumes=make.mounts("v"), **fields)


def under_a_shared_budget(stage, healthy, desired):
    """The budget also covers a Deployment on the other node, whose pods are not Ready unless `healthy` counts them."""
    stage.serving(replicas=2, labels={"team": "x"})
    other = stage.serving("other", replicas=2, node="b", labels={"team": "x"})
    if healthy < 4:
        stage.patch(other, status={"conditions": []})
    stage.patch(stage.budget("team", healthy, desired), spec={"selector": {"matchLabels": {"app": None, "team": "x"}}})


def bare_and_guarded(stage):
    running(stage, make.pod("p", nodeName="a", labels={"app": "p"}))
    stage.budget("p", 1, 1)


SCENES = {
    "a local volume": (
        lambda s: with_a_volume(s, (make.HOST, "a"), kind="StatefulSet"),
        *("stranded", "stays", "local volume", "Copy its data"),
    ),
    "replicas share a volume": (
        lambda s: with_a_volume(s, replicas=2),
        "down",
        "gap",
        "single writer",
        "a volume each",
    ),
    "replicas keep together": (
        lambda s: s.serving(replicas=2, affinity=make.close_to("web")),
        *("down", "gap", "at once", "affinity between its replicas a preference"),
    ),
    "its spread counts the cordoned node": (
        lambda s: s.serving(replicas=4, node=[*"aabb"], cpu="100m", topologySpreadConstraints=make.spread("web")),
        *("stranded", "stays", "maxSkew", "nodeTaintsPolicy: Honor"),
    ),
    "another workload uses up the budget": (
        lambda s: under_a_shared_budget(s, 3, 3),
        *("blocks", "no gap", "budget team", "Get all the pods of Deployment other Ready"),
    ),
    "a shared budget lets both go": (
        lambda s: under_a_shared_budget(s, 4, 2),
        *("down", "no gap", "at once", "PodDisruptionBudget team to maxUnavailable: 1"),
    ),
    "a budget over a pod without a controller": (bare_and_guarded, "blocks", "stays", "budget p", "minAvailable: 0"),
    "a newer selector": (lambda s: outdated(s, nodeSelector={"pool": "new"}), "stranded", "stays", "selector", "Add a"),
    "a newer affinity": (
        lambda s: outdated(s, affinity=make.only_on("x", "y")),
        "stranded",
        "stays",
        "affinity",
        "Add",
    ),
    "its siblings are refused": (failing_to_create, "stranded", "stays", "violates PodSecurity", "template"),
    "a workflow's step": (
        lambda s: running(s, make.pod("p", nodeName="a", restartPolicy="Never"), **owned_by("Workflow", "x.io/v1")),
        *("lost", "stays", "made to run once", "finish"),
    ),
    "it never stops": (
        lambda s: s.add(make.pod("p", nodeName="a"), deletionTimestamp=s.now - timedelta(hours=1)),
        *("blocks", "stays", "stuck terminating", "kubelet"),
    ),
    "a replica elsewhere": (lambda s: s.serving(replicas=2, node=["a", "b"]), "fine", "no gap", "", ""),
    "one replica": (lambda s: s.serving(), "down", "no gap", "only replica", "second replica"),
    "one of a StatefulSet": (lambda s: s.serving(kind="StatefulSet"), "down", "gap", "only replica", "second replica"),
    "all on one node": (lambda s: s.serving(replicas=2), "down", "no gap", "at once", "maxUnavailable: 1"),
    "all on one node, in turn": (lambda s: guarded(s, 1, replicas=2), "fine", "no gap", "", ""),
    "a budget without slack": (lambda s: guarded(s, 1), "blocks", "no gap", "web", "a second replica"),
    "that, and no surge": (
        lambda s: guarded(s, 1, kind="StatefulSet"),
        "blocks",
        "stays",
        "web",
        "to maxUnavailable: 1",
    ),
    "two budgets": (under_two_budgets, "blocks", "stays", "again", "only one of"),
    "no room": (
        lambda s: (s.serving("other", node="b", cpu=3), s.serving(cpu=3)),
        *("stranded", "stays", "needs 3 cpu and 1 is free", "node b, which comes closest, is short of cpu 2"),
    ),
    "pinned": (lambda s: s.serving(on="a"), "stranded", "stays", "nowhere but on node a", "Remove what ties it"),
    "over its quota": (over_quota, "stranded", "stays", "cap", "ResourceQuota"),
    "it would preempt": (preempting, "down", "stays", "preempting pods of lower priority", "like a"),
    "no controller": (
        lambda s: running(s, make.pod("p", nodeName="a")),
        "lost",
        "stays",
        "no controller",
        "Deployment",
    ),
    "a Job's last try": (last_try, "lost", "stays", "would not be replaced", "podFailurePolicy"),
    "a DaemonSet's": (
        lambda s: running(s, make.pod("p", nodeName="a"), **owned_by("DaemonSet")),
        "fine",
        "no gap",
        "",
        "",
    ),
    "finished": (lambda s: s.add(make.pod("p", nodeName="a"), {"phase": "Succeeded"}), "fine", "no gap", "", ""),
    "protected": (
        lambda s: s.serving(replicas=2, node=["a", "b"], annotations={keys.DO_NOT_DISRUPT: "true"}),
        *("fine", "stays", "do-not-disrupt", ""),
    ),
    "local data": (
        lambda s: s.serving(volumes=[{"name": "cache", "emptyDir": {}}]),
        *("down", "no gap", "local data in cache would be lost", ""),
    ),
    "it ignores the cordon": (
        lambda s: (s.serving("other", node="b", cpu=4), s.serving(tolerations=TOLERATES_ALL)),
        *("down", "stays", "only replica", ""),
    ),
    "an unreachable node": (unreachable, "blocks", "no gap", "no kubelet", "delete it"),
    "stuck terminating": (stuck_terminating, "blocks", "stays", "example.com/keep", "remove those"),
}


@pytest.mark.parametrize(("scene", "kubectl", "berth", "reason", "fix"), SCENES.values(), ids=SCENES)
def test_what_each_drain_would_do(stage, scene, kubectl, berth, reason, fix):
    scene(stage)
    pods = audited(stage).nodes[0].pods
    assert {(pod.kubectl, pod.berth) for pod in pods} == {(kubectl, berth)}, pods
    assert all(reason in pod.reason and fix in pod.fix for pod in pods), pods


def test_a_stranded_replacement_makes_its_budget_block_the_next(stage):
    stage.serving("other", node="b", cpu=4)
    guarded(stage, 1, replicas=2)
    assert sorted(outcomes(stage).values()) == [("blocks", "stays"), ("stranded", "stays")]


def test_a_replacement_cannot_start_while_a_blocked_sibling_keeps_their_volume(stage):
    with_a_volume(stage, replicas=2)
    stage.budget("web", 2, 1)

    assert sorted(outcomes(stage).values()) == [("blocks", "stays"), ("stranded", "stays")]
    assert not [pod.fix for pod in audited(stage).nodes[0].pods if "Add a node" in pod.fix]


def test_where_the_order_decides_it_says_so_and_gives_the_counts(stage):
    for name, cpu in (("large", 4), ("small", 1), ("tiny", 1)):
        stage.serving(name, cpu=cpu)

    found = audited(stage)

    assert [(each.nodes, each.fewest_stranded, each.most_stranded) for each in found.order_matters] == [(["a"], 1, 2)]
    assert all(pod.depends_on_order for pod in found.nodes[0].pods)


def test_nodes_that_leave_together_are_no_refuge_for_each_other(stage):
    stage.add_node("c", 1)
    stage.serving(replicas=2, node=["a", "b"])
    assert set(outcomes(stage, "ab").values()) == {("fine", "no gap")}
    assert sorted(outcomes(stage, "ab", together=True).values()) == [("down", "no gap"), ("stranded", "stays")]


@pytest.mark.parametrize(
    ("scene", "can_be_lost"),
    [
        (lambda stage: guarded(stage, 1), True),
        (lambda stage: (stage.serving("other", node="b", cpu=4), guarded(stage, 1)), False),
        (lambda stage: (stage.serving("other", node="b", cpu=4), stage.serving(tolerations=TOLERATES_ALL)), False),
        (preempting, False),
        (last_try, False),
    ],
)
def test_no_budget_or_toleration_helps_when_a_node_dies(stage, scene, can_be_lost):
    scene(stage)
    assert audited(stage).nodes[0].can_be_lost == can_be_lost


RULES = (
    lambda _: {},
    lambda _: {"priority": 5},
    lambda _: {"tolerations": TOLERATES_ALL},
    lambda _: {"nodeSelector": {make.ZONE: "1"}},
    lambda _: {"ports": [80]},
    lambda app: {"affinity": make.apart_from(app)},
    lambda app: {"topologySpreadConstraints": make.spread(app, make.ZONE)},
)
APPS = st.tuples(
    st.sampled_from(["Deployment", "StatefulSet", "Job"]),
    st.lists(st.sampled_from("abcde"), min_size=1, max_size=3),
    st.sampled_from([1, 1, 2]),
    st.sampled_from(RULES),
    st.sampled_from([None, None, 0, 1]),
)


def random_cluster(apps):
    stage = Cast()
    for name, cpu, zone in (("c", 2, "1"), ("d", 6, "1"), ("e", 3, "2")):
        stage.add_node(name, cpu, {make.ZONE: zone})
    for number, (kind, nodes, cpu, rule, slack) in enumerate(apps):
        stage.serving(app := f"app{number}", kind, len(nodes), nodes, cpu=cpu, **rule(app))
        if slack is not None:
            stage.budget(app, len(nodes), len(nodes) - slack)
    return stage


@pytest.mark.slow
@settings(max_examples=40)
@given(st.lists(APPS, min_size=3, max_size=9))
def test_an_audit_says_of_each_node_what_its_dry_run_says(apps):
    stage = random_cluster(apps)
    options = DrainOptions((), ignore_daemonsets=True, delete_emptydir_data=True)
    for node in audited(stage, "abcde").nodes:
        verdicts = foresee(stage.snapshot, replace(options, nodes=(node.name,)), Config(), stage.now)
        for pod in node.pods:
            verdict = verdicts[pod.pod].verdict
            outcome = "stays" if verdict.obstacle else "gap" if verdict.gap else "no gap"
            assert (pod.berth, pod.mode) == (outcome, verdict.mode)
            assert pod.destination == ("" if verdict.obstacle else verdict.destination)


@pytest.mark.slow
@settings(max_examples=40)
@given(st.lists(APPS, min_size=3, max_size=9))
def test_what_it_remembers_from_one_node_changes_nothing_for_the_next(apps):
    stage = random_cluster(apps)
    remembering = audited(stage, "abcde").nodes
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Forecast, "expect_many_trials", lambda _: None)
        assert remembering == [audited(stage, node).nodes[0] for node in "abcde"]
