"""A drain that carries out a consolidation's plan, with no command attached."""

from datetime import timedelta

import pytest

from berth.api import keys
from berth.api.config import Limits
from berth.move.verdict.limits import slot_to_disturb
from tests.support import make


def closed(stage):
    return "".join(sorted(node.name for node in stage.snapshot.nodes if node.spec.unschedulable))


def planned(*nodes, moves=(), **spec):
    rows = [{"namespace": "default", "pod": pod, "destination": to, "noGap": True} for pod, to in moves]
    usual = {"maxNodes": len(nodes), "giveUpAfter": "10s", "keepCordoned": True, "uncordonOnFailure": True}
    return make.drain(*nodes, moves=rows, **usual | spec)


@pytest.mark.parametrize("end", ["gives up", "times out", "aborted", "deleted"])
def test_however_it_ends_only_the_emptied_nodes_stay_cordoned(stage, end):
    stage.add_node("empty")
    stage.serving("web")
    drain = stage.add(planned("a", "empty", moves=[("web-0", "b")], timeout="5s" if end == "times out" else "1h"))
    (job,) = stage.snapshot.jobs
    stage.find_no_room(stage.reservation_of(job))
    assert closed(stage) == "aempty"

    if end == "aborted":
        stage.patch(drain, spec={"abort": True})
    if end == "deleted":
        stage.delete(drain)
    stage.advance(60)

    assert (closed(stage), stage[drain] is None or stage[drain].ended) == ("empty", True)


def test_one_that_cannot_start_leaves_no_cordon_of_its_own_and_lifts_no_other(stage):
    stage.make_ready(stage.add(make.pod("bare", nodeName="a")))
    stage.patch(stage.snapshot.nodes.get("b"), spec={"unschedulable": True})
    drain = stage.add(planned("a", "b"))
    assert (stage[drain].status.phase, closed(stage)) == ("Failed", "b")


def test_a_pod_that_has_come_since_the_plan_stays(stage):
    late = stage.serving("late", "Job", spec={"backoffLimit": 6})
    drain = stage.add(planned("a", onlyPlanned=True))
    stage.advance(60)
    assert (stage[drain].status.phase, stage[late].ready, len(stage.snapshot.jobs)) == ("Failed", True, 0)
    assert closed(stage) == ""


def test_a_pod_without_a_gate_goes_after_those_of_later_nodes_and_may_land_anywhere_open(stage):
    for name in "cd":
        stage.add_node(name)
    stage.add({"kind": "Namespace", "metadata": {"name": "default", "labels": {keys.IGNORE: "true"}}})
    dns = stage.serving("dns")
    owner = [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "x", "uid": "x", "controller": True}]
    shop = stage.add(make.pod("shop", nodeName="d"), {"phase": "Running"}, namespace="shop", ownerReferences=owner)
    manifest = planned("a", "d", moves=[("dns-0", "b")], giveUpAfter="1h")
    manifest["spec"]["moves"].insert(0, {"namespace": "shop", "pod": "shop", "destination": "c"})
    stage.add(manifest)
    (first,) = stage.snapshot.jobs
    assert first.spec.pod_ref.key == shop.key

    stage.patch(first, spec={"abort": True})
    (job,) = (job for job in stage.snapshot.jobs if not job.ended)
    stage.place(stage.reservation_of(job), "b")
    stage.orphan(dns)
    stage.make_ready(stage.bind(stage.replace(dns, gated=False), "c"))
    stage.advance(5)
    stage.remove(dns)

    assert (stage[job].status.phase, stage[job].status.node_name) == ("Succeeded", "c")


@pytest.mark.parametrize(("seconds_to_bind", "told_of_the_release"), [(0, False), (2, True)])
def test_a_surge_reports_its_release_by_itself_only_if_the_replacement_is_slow(
    stage, seconds_to_bind, told_of_the_release
):
    pod = stage.serving("web")
    stage.add(planned("a", moves=[("web-0", "b")]))
    job = stage.give_room(pod)
    new = stage.replace(pod)

    stage.advance(seconds_to_bind)
    assert (stage[pod].released, stage[job].has_disturbed) == (True, told_of_the_release)
    stage.hand_over(new)
    assert (stage[job].has_disturbed, stage[job].status.pod_ref) == (True, new.reference)


def test_a_released_pod_counts_against_the_limits_before_its_job_has_reported_that(stage):
    pod, rival = stage.serving("web"), stage.move(stage.serving("api", node="b"), mode="Surge")
    stage.add(planned("a", moves=[("web-0", "b")]))
    assert not stage.give_room(pod).has_disturbed

    obstacle, _ = slot_to_disturb(stage[rival], stage.snapshot, Limits(total=1), stage.now + timedelta(seconds=5))

    assert obstacle.reason == "TotalLimit"
