"""Consolidations, on a stage that plays itself."""

import pytest

from berth.api import keys
from berth.api.drain import NodeDrain
from berth.api.schemas.kinds import check_consolidation
from berth.kube.errors import ClusterError
from tests.support import make, planners
from tests.support.pools import Pool


@pytest.fixture
def pool():
    """Two of its three nodes could go. n3 is the dearest, and n1 the cheapest."""
    pool = Pool(n1=4, n2=4, n3=4)
    for price, name in enumerate(pool.names, 1):
        pool.patch(pool.node(name), metadata={"annotations": {keys.PRICE: str(price)}})
        pool.serving(f"on-{name}", node=name)
    return pool


def start(pool, **spec):
    pool.drain = pool.add(make.consolidation(**{"after": "1m", "keepFree": 0} | spec))
    assert not pool.drain.problem
    return pool


def priced(pool, **prices):
    for name, price in prices.items():
        pool.patch(pool.node(name), metadata={"annotations": {keys.PRICE: str(price)}})
    return pool


def losing_a_write(pool, is_lost):
    """The first such patch never arrives, as when the controllers are killed."""
    patch = pool.store.patch

    def once(target, changes, *rest, **options):
        if not is_lost(target, changes):
            return patch(target, changes, *rest, **options)
        pool.store.patch = patch
        raise ClusterError("connection reset")

    pool.store.patch = once


def pending(pool, name, cpu):
    pool.add(make.pod(name, cpu, {"app": name}))
    return pool.play(seconds=2).snapshot.pods.get(f"default/{name}")


def test_it_waits_for_all_of_after_and_then_frees_the_dearest_one_at_a_time(pool):
    assert start(pool).play(seconds=59).cordons == []
    assert (pool.status.plan.nodes, pool.status.plan.saving) == (("n2", "n3"), 5)
    pool.play(until=lambda: pool.status.freed == 2)
    assert (pool.cordons, pool.status.saving, pool.outages, len(pool.snapshot[NodeDrain])) == (["n3", "n2"], 5, {}, 2)


def test_at_rest_it_writes_nothing(pool):
    start(pool).play(until=lambda: pool.status.freed == 2).play(seconds=30).advance(1800)
    versions = [each["metadata"]["resourceVersion"] for each in pool.manifests()]
    pool.advance(3600)
    assert [each["metadata"]["resourceVersion"] for each in pool.manifests()] == versions


def test_a_dip_in_the_load_frees_nothing(pool):
    start(pool).play(seconds=30)
    burst = [pool.add(make.pod(f"burst-{name}", 3, {"app": "burst"}, nodeName=name)) for name in pool.names]
    pool.play(seconds=15)
    for pod in burst:
        pool.remove(pod)
    assert pool.play(seconds=55).cordons == []
    assert pool.play(seconds=30).cordons != []


def test_a_new_node_is_spared_and_so_is_one_that_somebody_has_cordoned():
    pool = Pool(n1=4, n2=4)
    pool.serving(node="n1", annotations=planners.KEPT), pool.serving("other", node="n2")
    pool.patch(pool.node("n2"), spec={"unschedulable": True})
    start(pool).play(seconds=100).join("new", 4)
    assert pool.play(seconds=55).closed == ["n2"]
    assert (pool.play(seconds=30).closed, pool.placements) == (["n2", "new"], {})


def test_a_pending_pod_gets_the_cheapest_emptied_node_back_and_it_backs_off(pool):
    start(pool).play(until=lambda: pool.status.freed == 2)

    first = pending(pool, "large", 3)

    assert (first.node, pool.closed, pool.status.saving, pool.status.handed_back) == ("n2", ["n3"], 3, 1)
    pool.remove(first)
    pool.advance(800)
    assert (pool.closed, "No node is freed before" in pool.status.message) == (["n3"], True)
    pool.advance(200)
    assert pool.closed == ["n2", "n3"]


@pytest.mark.parametrize("paused", [True, False])
def test_no_node_is_handed_back_for_a_pod_that_would_not_fit_there(pool, paused):
    start(pool).play(until=lambda: pool.status.freed == 2).patch(pool.drain, spec={"paused": paused})
    assert (pending(pool, "huge", 5).node, pool.closed) == ("", ["n2", "n3"])
    assert [pending(pool, name, 3).node for name in ("one", "two")] == ["n2", "n3"]


def test_it_backs_off_when_a_node_is_added_soon_after_one_was_freed(pool):
    pool.serving("kept", node="n2", annotations=planners.KEPT)
    start(pool, nodeSelector={}).play(until=lambda: pool.status.freed == 1)
    pool.play(seconds=30).join("added", 4)
    assert "added" not in pool.play(seconds=300).closed


def test_a_workload_rests_after_a_move():
    pool = Pool(n1=4, n2=4, n3=4)
    pool.serving(replicas=3, node=pool.names)
    start(pool, cooldown="5m").play(until=lambda: pool.status.freed).play(seconds=280)
    assert (len(pool.cordons), "has just moved" in pool.status.pinned[0].reasons[0]) == (1, True)
    assert len(pool.play(seconds=60).cordons) == 2


@pytest.mark.parametrize("spec", [{"dryRun": True}, {"paused": True}, {"window": {"start": "01:00", "end": "02:00"}}])
def test_what_keeps_it_from_acting(pool, spec):
    start(pool, **spec).advance(1800)
    assert (pool.closed, bool(pool.status.plan.nodes)) == ([], "paused" not in spec)


def test_it_does_no_harm_and_says_what_pins_the_next_node(pool):
    pool.database("db", "n3", cpu="100m")
    pool.add(make.move_policy("on-n2", window={"start": "22:00", "end": "23:00"}))
    start(pool).play(seconds=200)
    assert (pool.cordons, pool.outages) == (["n1"], {})
    assert [(each.node, each.workloads) for each in pool.status.pinned] == [
        ("n3", ("StatefulSet default/db",)),
        ("n2", ("Deployment default/on-n2",)),
    ]


def test_no_pod_goes_to_a_dearer_node_that_is_yet_to_be_freed():
    pool = priced(Pool(cheap=4, small=2), cheap=1, small=0.5)
    pool.serving("one", node="cheap"), pool.serving("two", node="small")
    start(pool).play(seconds=40).join("new", 16)
    assert priced(pool, new=10).play(seconds=200).closed == ["cheap", "new"]


def test_no_pod_goes_to_a_dearer_node_whose_workload_rests():
    pool = priced(Pool(a=4, cheap=4, dear=4, dearest=4), a=1, cheap=1, dear=10, dearest=11)
    pool.serving("kept", node="a", cpu=3, annotations=planners.KEPT)
    pool.serving("web", replicas=2, node=["dearest", "dear"])
    pool.serving("solo", node="cheap"), pool.serving("db", node="dear", cpu=2)
    assert start(pool, cooldown="1m").play(seconds=250).closed == ["dear", "dearest"]


@pytest.mark.parametrize(("x1", "x2"), [(1, 3), (3, 1)])
def test_nodes_that_an_affinity_ties_go_together_or_not_at_all(x1, x2):
    pool = priced(Pool(x1=4, x2=4, y1=8), x1=x1, x2=x2, y1=1)
    term = {"labelSelector": {"matchLabels": {"app": "cache"}}, "topologyKey": keys.ZONE}
    pool.serving("kept", node="y1", annotations=planners.KEPT), pool.serving("cache", node="x2")
    pool.serving("app", node="x1", affinity={"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}})
    assert (start(pool).play(seconds=90).cordons, "maxNodes" in pool.status.pinned[0].reasons[0]) == ([], True)
    pool.patch(pool.drain, spec={"maxNodes": 2})
    assert pool.play(until=lambda: pool.status.freed).closed == ["x1", "x2"]


@pytest.mark.parametrize("switch", ["paused", "dryRun"])
def test_switching_it_off_in_mid_drain_gives_the_node_back(pool, switch):
    start(pool).play(until=lambda: pool.closed).patch(pool.drain, spec={switch: True})
    assert (pool.play(seconds=20).closed, pool.placements, pool.status.record.not_before) == ([], {}, None)


def test_deleting_one_that_runs_once_aborts_its_drain(pool):
    start(pool, once={}).play(until=lambda: pool.closed).remove(pool.drain)
    (pool.drain,) = pool.snapshot[NodeDrain]
    assert (pool.play().status.phase, pool.closed) == ("Aborted", [])


def test_an_unpause_is_passed_on_though_a_write_is_lost(pool):
    start(pool, once={}).play(until=lambda: pool.closed).patch(pool.drain, spec={"paused": True})
    losing_a_write(pool.play(seconds=20), lambda _, changes: changes == {"spec": {"paused": False}})
    pool.patch(pool.drain, spec={"paused": False}, metadata={"generation": 2})
    assert pool.play().status.phase == "Succeeded"


@pytest.mark.parametrize("by", ["hand", "Berth"])
def test_an_uncordoned_node_saves_nothing_and_is_not_freed_again_at_once(pool, by):
    start(pool).play(until=lambda: pool.status.freed == 2)
    losing_a_write(pool, lambda target, _: target.uid == pool.drain.uid)
    if by == "hand":
        pool.patch(pool.node("n2"), spec={"unschedulable": None})
    else:
        pool.remove(pending(pool, "large", 3))
    pool.play(seconds=5).advance(300)
    assert (pool.closed, pool.status.saving, pool.status.handed_back) == (["n3"], 3, 1)


def test_a_pod_that_lacks_something_else_than_room_gets_no_node_back():
    pool = priced(Pool(n1=4, n2=4), n1=1, n2=2)
    pool.serving(node="n1", annotations=planners.KEPT)
    claim = {"name": "data", "persistentVolumeClaim": {"claimName": "missing"}}
    refused = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no claim"}
    pool.add(make.pod("stuck", 1, {"app": "stuck"}, volumes=[claim]), {"phase": "Pending", "conditions": [refused]})
    start(pool).advance(3600)
    assert (pool.closed, pool.status.freed, pool.status.handed_back) == (["n2"], 1, 0)


def test_two_of_them_hand_back_one_node_for_one_pod(pool):
    for name in "n2", "n3":
        pool.patch(pool.node(name), metadata={"labels": {"pool": name}})
        pool.drain = pool.add(
            make.consolidation(name, after="1m", keepFree=0, nodeSelector={"matchLabels": {"pool": name}})
        )
    assert pool.play(seconds=150).closed == ["n2", "n3"]
    assert (bool(pending(pool, "large", 3).node), len(pool.closed)) == (True, 1)


def test_a_bad_price_stops_it_and_names_the_node(pool):
    pool.patch(pool.node("n2"), metadata={"annotations": {keys.PRICE: "1,50"}})
    start(pool).advance(300)
    assert (pool.closed, "node n2 has" in pool.status.message, pool.status.conditions[0].status) == ([], True, "False")


def test_two_of_them_carry_out_one_plan_at_a_time(pool):
    pool.add(make.consolidation("other", after="1m", keepFree=0, maxNodes=3))
    start(pool, maxNodes=3).play(seconds=200)
    assert (pool.closed, pool.outages, sum(pool.placements.values())) == (["n2", "n3"], {}, 2)


@pytest.mark.parametrize("spec", [{}, {"once": {}}])
def test_a_drain_that_is_refused_is_not_asked_for_again_and_again(pool, spec):
    pool.store.refusals[NodeDrain] = 403, "a policy says no"
    start(pool, **spec).advance(600)
    assert pool.events.count((type(pool.drain), "WriteRefused")) == 1


def test_once_frees_all_at_once_and_hands_nothing_back(pool):
    start(pool, once={}).play()
    assert (pool.status.phase, pool.closed, len(pool.snapshot[NodeDrain])) == ("Succeeded", ["n2", "n3"], 1)
    assert pending(pool, "large", 3).node == ""


@pytest.mark.parametrize(
    ("once", "phase", "closed"),
    [({"nodes": 1}, "Succeeded", ["n3"]), ({"nodes": 3}, "Failed", []), ({"abort": True}, "Aborted", [])],
)
def test_how_once_ends(pool, once, phase, closed):
    assert (start(pool, once=once).play().status.phase, pool.closed) == (phase, closed)


@pytest.mark.parametrize(
    ("spec", "problem"),
    [
        ({"keepFree": "10"}, "spec.keepFree"),
        ({"after": "soon"}, "spec.after"),
        ({"minSavingPerMove": -1}, "spec.minSavingPerMove"),
    ],
)
def test_what_is_refused(spec, problem):
    assert problem in "; ".join(check_consolidation(make.consolidation(**spec)))
