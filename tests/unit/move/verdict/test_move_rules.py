import pytest
from hypothesis import given
from hypothesis import strategies as st

from berth.api.config import Config, Limits, Protections
from berth.api.schemas.config import read_config
from berth.model.plan import Patch
from berth.model.snapshot import Snapshot
from berth.model.wakeups import Change, topics
from berth.move.steps.queued import plan_queue
from berth.move.verdict.flights import allowance
from berth.move.verdict.request import MoveRequest
from berth.plan.forecast import Forecast
from berth.workloads.protections import protections
from tests.support import make
from tests.support.objects import NOW, node, owned, pod, typed

PROTECTED = {
    "daemonSetPods": (owned(kind="DaemonSet"), {}),
    "mirrorPods": (owned(annotations={"kubernetes.io/config.mirror": "x"}), {}),
    "staticPods": (owned(annotations={"kubernetes.io/config.source": "file"}), {}),
    "terminatingPods": (owned(metadata={"deletionTimestamp": NOW}), {}),
    "barePods": (pod("p"), {}),
    "systemCriticalPods": (owned(priority=2_000_000_000), {}),
    "localStorage": (owned(volumes=[{"name": "v", "emptyDir": {}}, {"name": "w", "hostPath": {"path": "/x"}}]), {}),
    "evictionCost": (owned(annotations={"scheduling.koordinator.sh/eviction-cost": "2147483647"}), {}),
    "doNotDisrupt": (owned(annotations={"karpenter.sh/do-not-disrupt": "true"}), {}),
    "safeToEvict": (owned(annotations={"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}), {}),
    "priorityThreshold": (owned(priority=10), {"priorityThreshold": 10}),
    "labelSelector": (owned(), {"labelSelector": make.selector("web")}),
    "namespaceSelector": (owned(), {"namespaceSelector": make.selector("web")}),
    "namespaces": (owned(), {"namespaces": {"exclude": ["default"]}}),
}


@pytest.mark.parametrize("switch", PROTECTED)
def test_each_protection_has_a_reason_a_switch_and_an_override(switch):
    protected, settings = PROTECTED[switch]
    on = read_config({"protections": settings}).protections
    off = read_config({"protections": {} if settings else {switch: False}}).protections

    (reason,) = protections(protected, Snapshot(), on, NOW)
    assert reason.endswith(f"({switch})")
    assert protections(protected, Snapshot(), off, NOW) == protections(protected, Snapshot(), on, NOW, [switch]) == []


def test_the_evict_annotation_overrides_unless_switched_off():
    bare = pod("p", annotations={"descheduler.alpha.kubernetes.io/evict": ""}, priority=2_000_000_000)
    assert protections(bare, Snapshot(), Protections(), NOW) == []
    assert len(protections(bare, Snapshot(), Protections(evict_annotation=False), NOW)) == 2


@pytest.mark.parametrize(
    ("volume", "annotations"),
    [
        ({"name": "v", "emptyDir": {"medium": "Memory"}}, {}),
        ({"name": "istio-data", "emptyDir": {}}, {}),
        ({"name": "linkerd-proxy-init-xtables-lock", "emptyDir": {}}, {}),
        ({"name": "v", "emptyDir": {}}, {"sidecar.istio.io/status": '{"volumes": ["v"]}'}),
        ({"name": "v", "emptyDir": {}}, {"cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes": "u,v"}),
    ],
)
def test_storage_that_nobody_misses(volume, annotations):
    assert protections(owned(volumes=[volume], annotations=annotations), Snapshot(), Protections(), NOW) == []


@pytest.mark.parametrize(
    ("limit", "size", "most"),
    [
        ("auto", 1, 1),
        ("auto", 3, 1),
        ("auto", 4, 2),
        ("auto", 11, 2),
        ("auto", 35, 3),
        ("25%", 3, 1),
        ("25%", 11, 2),
        (5, 1, 5),
    ],
)
def test_allowances(limit, size, most):
    assert allowance(limit, size) == most


@given(st.just("auto") | st.integers(1, 9) | st.integers(1, 100).map("{}%".format), st.integers(0, 300))
def test_more_replicas_never_mean_a_smaller_allowance(limit, size):
    assert 1 <= allowance(limit, size) <= allowance(limit, size + 1)


@given(st.permutations(range(4)))
def test_the_order_does_not_depend_on_arrival(order):
    cost = {"scheduling.koordinator.sh/eviction-cost": "-1"}
    fields = [{"annotations": cost}, {}, {}, {"priority": 5, "annotations": cost}]
    pods = [owned(f"p{n}", owner=f"rs{n}", node="a", **extra) for n, extra in enumerate(fields)]
    jobs = [typed(make.job(f"j{n}", {"metadata": {"namespace": "default", "name": f"p{n}"}})) for n in order]

    plan = plan_queue(Snapshot([node("a"), *pods, *jobs]), NOW, Config(limits=Limits(per_node=3)))

    phases = [(a.target.name, a.changes["status"]["phase"]) for a in plan.actions if isinstance(a, Patch) and a.status]
    assert phases == [("j0", "Running"), ("j1", "Running"), ("j2", "Running"), ("j3", "Pending")]


def test_by_default_fifty_moves_are_in_flight():
    pods = [owned(f"p{n}", owner=f"rs{n}", node=f"n{n}") for n in range(52)]
    jobs = [typed(make.job(p.name, {"metadata": {"namespace": "default", "name": p.name}})) for p in pods]

    plan = plan_queue(Snapshot([*(node(p.node) for p in pods), *pods, *jobs]), NOW, Config())

    reasons = [a.changes["status"].get("reason") for a in plan.actions if isinstance(a, Patch) and a.status]
    assert reasons == [None] * 50 + ["TotalLimit"] * 2


def test_a_job_that_is_seen_before_its_pod_is_woken_by_it():
    job = typed(make.job("j", {"metadata": {"namespace": "default", "name": "p"}}))
    waits = plan_queue(Snapshot([job]), NOW, Config()).waits
    assert {wait.topic for wait in waits} & topics(Change(None, owned()))


def test_a_forecast_without_room_accounts_for_every_node():
    tainted = [node(key, taints=[{"key": key, "effect": "NoSchedule"}]) for key in "abc"]
    moved = owned(node="home", cpu=2)
    snapshot = Snapshot([node("home"), moved, node("small", 1), node("tiny", 1), *tainted])

    job = typed(make.job("j", {"metadata": {"namespace": "default", "name": "p"}}))
    verdict = Forecast(snapshot, NOW, Config()).consider(MoveRequest.of(job), moved)

    assert verdict.obstacle.message.startswith("No room: on 2 nodes ")
    assert verdict.obstacle.message.endswith("the taint b:NoSchedule; on 1 node it does not fit for other reasons")
