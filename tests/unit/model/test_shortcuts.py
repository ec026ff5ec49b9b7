"""Each shortcut that was taken for speed gives the same answer as the long way round."""

from contextlib import ExitStack
from functools import partial
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from berth.api.config import Config
from berth.api.meta import Memo
from berth.api.pod import Pod
from berth.api.profiles import PodMatch, Profiles, WorkloadProfile
from berth.api.resources import HostPort, Room
from berth.api.workloads import ReplicaSet
from berth.fit.assumptions import Assuming
from berth.fit.checks import add_pod, fit_error, footprint, remove_pod, shortage, taken, used_on
from berth.fit.ranking import Ranking
from berth.fit.topology import selects, topology_waits
from berth.model.lookups import Preview
from berth.model.snapshot import Snapshot
from berth.model.wakeups import Change, topics
from berth.move.verdict.request import MoveRequest
from berth.plan.forecast import Forecast
from berth.rebalance.gauge import usage
from berth.rebalance.survey import MeanUsage
from berth.reserve.fence import Fence, fence_on, refusals
from berth.workloads.pods import profile_of, workload_of
from berth.workloads.replacement import as_recreated
from extender.app import Fences
from tests.support import make
from tests.support.objects import NOW, available, node, owned, pod, typed

NAMES = st.sampled_from("abc")
AMOUNTS = st.dictionaries(st.sampled_from(["cpu", "memory", "pods"]), st.integers(0, 3))
ROOMS = st.builds(Room.of, AMOUNTS, st.lists(st.builds(HostPort, st.integers(1, 2))))


@given(st.lists(st.tuples(st.integers(0, 3), st.sampled_from(["put", "remove", "copy"]), NAMES, NAMES), max_size=30))
def test_copies_of_a_snapshot_are_independent_and_remember_nothing_stale(steps):
    worlds = [(Snapshot(), {})]
    for size, (which, step, name, where) in enumerate(steps):
        snapshot, expected = worlds[which % len(worlds)]
        if step == "copy":
            worlds.append((snapshot.copy(), dict(expected)))
        elif step == "put":
            expected[name] = pod(name, where, cpu=size)
            snapshot.put(expected[name])
        else:
            snapshot.pods.remove(f"default/{name}")
            expected.pop(name, None)
        for snapshot, expected in worlds:
            for where in "abc":
                there = [each for each in expected.values() if each.node == where]
                assert {each.name for each in snapshot.pods_on(where)} == {each.name for each in there}
                assert used_on(where, snapshot) == footprint(there)


@given(st.lists(st.tuples(st.sampled_from(["workload", "preview", "profiles", "unread", "trial"]), st.integers(0, 3))))
def test_what_is_remembered_of_a_pod_follows_its_workload_its_preview_and_the_profiles(steps):
    old, snapshot = owned(node="a", labels={"app": "web"}), Snapshot(kinds=(Pod, ReplicaSet))
    for step, size in steps:
        replica_set = typed(make.workload("ReplicaSet", "rs", cpu=size))
        if step == "workload":
            snapshot.put(replica_set) if size else snapshot[ReplicaSet].remove(replica_set.key)
        elif step == "preview":
            snapshot.put(Preview(old.metadata, pod("new", cpu=size))) if size else snapshot[Preview].remove(old.key)
        elif step == "profiles":
            snapshot.profiles = Profiles([WorkloadProfile(str(size), PodMatch(labels={"app": "web"}), "Replaced")])
        elif step == "unread":
            snapshot.set_read(ReplicaSet, True)
        else:
            with snapshot.trial(ReplicaSet):
                snapshot.put(replica_set)
                as_recreated(old, snapshot)
        for fact in (as_recreated, profile_of, workload_of):
            assert fact(old, snapshot) == fact(old, snapshot.copy())


@given(st.lists(st.tuples(NAMES, st.integers(0, 3))))
def test_a_ranking_stays_sorted(changes):
    measures = dict.fromkeys("abc", 1)
    ranking = Ranking(map(node, "ab"), lambda each: measures[each.name])
    for name, measure in changes:
        measures[name] = measure
        ranking.refresh(name)
        assert [each.name for each in ranking] == sorted("ab", key=lambda name: (measures[name], name))


@given(st.lists(st.tuples(st.integers(0, 2), st.sampled_from(["", "x", "y"])), max_size=6))
def test_a_ranking_puts_last_the_nodes_whose_taints_keep_a_pod_away(shapes):
    measures, keys = ({f"n{n}": shape[part] for n, shape in enumerate(shapes)} for part in (0, 1))
    hard = {name: [{"key": key, "effect": "NoSchedule"}] if key else [] for name, key in keys.items()}
    nodes = [node(name, taints=[*hard[name], {"key": name, "effect": "PreferNoSchedule"}]) for name in keys]
    ranking = Ranking(nodes, lambda each: measures[each.name])

    found = [each.name for each in ranking.for_pod(pod("p", tolerations=[{"key": "x", "operator": "Exists"}]))]

    assert found == sorted(keys, key=lambda name: (keys[name] == "y", measures[name], name))


@given(st.lists(st.tuples(st.sampled_from(["node", "pod", "reservation"]), NAMES, st.integers(0, 4)), max_size=20))
def test_remembered_fences_refuse_what_fresh_ones_do(steps):
    snapshot, fences = Snapshot([node("a"), node("b"), available("on-a", "a")]), Fences()
    for kind, where, cpu in steps:
        makers = {
            "node": partial(node, where),
            "pod": partial(pod, f"on-{where}", where, None, None),
            "reservation": partial(available, f"on-{where}", where),
        }
        obj = makers[kind](cpu=cpu or 1)
        table, change = snapshot[type(obj)], Change(snapshot[type(obj)].get(obj.key), obj if cpu else None)
        table.put(obj) if cpu else table.remove(obj.key)
        if change.old or change.new:
            fences.forget(change)
        for asking in (pod("p", cpu=1), pod("p", cpu=3)):
            remembered = refusals(asking, "abc", snapshot, fences.against(asking, snapshot))
            assert remembered == refusals(asking, "abc", snapshot, partial(fence_on, snapshot=snapshot))


def test_fences_are_right_for_more_sizes_than_they_remember():
    snapshot, fences = Snapshot([node("a", 50), available("room", "a", 10)]), Fences()
    sizes = [*range(1, 61), *sorted([*range(1, 61)] * 3)]
    pods = [pod("p", cpu=cpu) for cpu in sizes]
    refused = [bool(refusals(each, "a", snapshot, fences.against(each, snapshot))) for each in pods]
    assert refused == [cpu > 40 for cpu in sizes]


@pytest.mark.slow
@given(AMOUNTS, ROOMS, ROOMS, st.booleans())
def test_a_fence_refuses_exactly_when_there_is_a_shortage(size, used, room, exposed):
    """What the node does not list may come from DRA, and counts only while reserved devices are exposed."""
    host = typed(make.node("a"), {"allocatable": {k: f"{v}m" if k == "cpu" else v for k, v in size.items()}})
    room = Room({name: amount for name, amount in room.amounts.items() if name != "pods"}, room.ports)
    counted = Room({name: n for name, n in room.amounts.items() if exposed or size.get(name)}, room.ports)
    assert bool(Fence(host, False, used, (), exposed).refusal_of(room, False)) == bool(shortage(counted, host, used))


@given(NAMES, NAMES, st.lists(NAMES, max_size=2), st.booleans())
def test_anti_affinity_is_found_and_wakes_across_namespaces(ours, theirs, listed, any_namespace):
    term = {"labelSelector": make.selector("web"), "topologyKey": make.HOST, "namespaces": listed}
    affinity = {"podAntiAffinity": {make.REQUIRED: [term | ({"namespaceSelector": {}} if any_namespace else {})]}}
    repeller = pod("repeller", "a", metadata={"namespace": theirs}, affinity=affinity)
    web, snapshot = pod("web", metadata={"namespace": ours}, labels={"app": "web"}), Snapshot([node("a"), repeller])
    change = Change(None, repeller)

    repelled = selects(repeller.spec.required_anti_affinity[0], repeller, web, snapshot)

    assert bool(fit_error(web, "a", snapshot)) == repelled
    assert any(w.topic in topics(change) and w.ended_by(change) for w in topology_waits(web, snapshot)) == repelled


def test_spread_sees_a_node_that_comes_or_changes():
    web = {"labels": {"app": "web"}, "topologySpreadConstraints": make.spread("web", make.ZONE)}
    snapshot = Snapshot([node("a", labels={make.ZONE: "1"}), pod("first", "a", **web)])
    assert not fit_error(pod("second", **web), "a", snapshot)

    snapshot.put(node("b", labels={make.ZONE: "2"}))
    assert "maxSkew" in fit_error(pod("second", **web), "a", snapshot)

    snapshot.put(node("b", labels={make.ZONE: "1"}))
    assert not fit_error(pod("second", **web), "a", snapshot)


def test_a_memo_forgets_when_it_has_too_many_answers_or_too_large_questions():
    for memo, others in ((Memo(most=2), [1, 2]), (Memo(), ["x" * 2**23, 1])):
        assert [memo.once("question", lambda n=n: n) for n in (1, 2)] == [1, 1]
        for other in others:
            memo.once(other, list)
        assert memo.once("question", lambda: 3) == 3


@given(st.lists(st.tuples(NAMES, NAMES)))
def test_the_running_mean_is_the_mean(moves):
    nodes = [node("a", 3), node("b", 7)]
    snapshot, changed = Snapshot([*nodes, node("c")]), []
    running = MeanUsage(nodes, snapshot, ["cpu"])
    for name, where in moves:
        changed += [(snapshot.pods.get(f"default/{name}") or pod(name)).node, where]
        snapshot.put(pod(name, where))
        assert running.after(changed)["cpu"] == fmean(usage(each, snapshot, ["cpu"])["cpu"] for each in nodes)


def test_a_large_node_that_is_nearly_empty_ranks_before_many_tiny_empty_ones():
    moved = owned(node="home", cpu=2)
    objects = [
        *(node(f"tiny-{n}", 2) for n in range(30)),
        node("large", 64),
        pod("small", "large"),
        node("home"),
        moved,
    ]
    job = typed(make.job("j", {"metadata": {"namespace": "default", "name": "p"}}))
    assert Forecast(Snapshot(objects), NOW, Config()).consider(MoveRequest.of(job), moved).destination == "large"


@given(st.lists(st.tuples(st.integers(0, 2), st.lists(st.integers(1, 2), max_size=1), st.booleans()), max_size=5))
def test_what_is_taken_is_what_the_pods_that_stay_take(shapes):
    pods = {f"p{n}": shape for n, shape in enumerate(shapes)}
    present = [pod(name, "a", cpu=cpu, ports=ports) for name, (cpu, ports, _) in pods.items()]
    gone = {name for name, (*_, leaves) in pods.items() if leaves}
    assert taken(node("a"), Snapshot(present), Assuming(gone)) == footprint(p for p in present if p.uid not in gone)


@given(st.lists(st.tuples(st.sampled_from(["place", "displace", "try", "take back"]), NAMES, NAMES), max_size=30))
def test_a_trial_is_taken_back_whole(steps):
    snapshot, expected, trials = Snapshot(), {}, []
    for size, (step, name, where) in enumerate(steps):
        if step == "try":
            trials.append((stack := ExitStack(), dict(expected)))
            stack.enter_context(snapshot.trial(Pod))
        elif step == "take back" and trials:
            stack, expected = trials.pop()
            stack.close()
        elif name in expected:
            remove_pod(expected.pop(name), snapshot)
        elif step == "place":
            expected[name] = pod(name, where, cpu=size, ports=[80] * (size % 2))
            add_pod(expected[name], snapshot)
        assert {each.name: each for each in snapshot.pods} == expected
        assert all(used_on(on, snapshot) == footprint(p for p in expected.values() if p.node == on) for on in "abc")
        staying = (each for each in expected.values() if each.node == where and each.name != name)
        assert taken(node(where), snapshot, Assuming({pod(name).uid})) == footprint(staying)
    for stack, _ in reversed(trials):
        stack.close()


def test_the_least_room_that_contains_both_keeps_the_order_of_resources():
    resources = [f"example.com/{n}" for n in range(20)]
    assert list((Room(dict.fromkeys(resources[:10], 1)) | Room(dict.fromkeys(resources, 2))).amounts) == resources
