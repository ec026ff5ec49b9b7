"""Small random clusters, on which every set of nodes, destination and order of moves can be tried."""

import random
from itertools import combinations, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from berth.api.config import Config
from berth.fit.assumptions import Assuming
from berth.fit.checks import fit_error
from berth.fit.topology import affinity_is_satisfied
from berth.model.snapshot import Snapshot
from berth.move.verdict.destination import Search
from berth.move.verdict.request import MoveRequest
from berth.plan.consolidation import plan_consolidation
from berth.plan.forecast import Forecast
from berth.plan.making_room import plan_room
from berth.plan.packing import Effort
from berth.plan.packing.binpacking import Puzzle, solve
from berth.plan.packing.sizes import Sizes
from berth.plan.undrainable import no_longer_drainable
from berth.plan.wishes import Wishes
from tests.support import make, objects
from tests.support.cast import Cast
from tests.support.objects import NOW, pod

REQUEST = MoveRequest()
NODES = "abcde"
RULES = (
    *[lambda _: {}] * 4,
    lambda _: {"tolerations": [{"key": "special", "operator": "Exists"}]},
    lambda _: {"nodeSelector": {make.ZONE: "1"}},
    lambda _: {"ports": [80]},
    lambda app: {"affinity": make.apart_from(app)},
    lambda _: {"affinity": make.apart_from("app0")},
    lambda _: {"affinity": make.close_to("app0", make.ZONE)},
    lambda app: {"topologySpreadConstraints": make.spread(app, make.ZONE)},
)


def seeds(few):
    return [n if n < few else pytest.param(n, marks=pytest.mark.soak) for n in range(600)]


def random_cluster(dice, pods):
    stage, free = Cast(), {name: dice.choice([4, 5, 6, 8]) for name in NODES}
    for name, cpu in free.items():
        taints = [{"key": "special", "effect": "NoSchedule"}] * (dice.random() < 0.15)
        labels = {make.HOST: name, make.ZONE: dice.choice("12")}
        stage.add(make.node(name, cpu, labels, taints=taints), {"allocatable": {"cpu": cpu, "pods": 110}})
    for number in range(pods):
        cpu, app = dice.choice([1, 1, 2, 3]), f"app{number}"
        roomy = [name for name in NODES if free[name] >= cpu]
        if len(stage.snapshot.pods) < pods and (nodes := dice.sample(roomy, min(dice.choice([1, 2]), len(roomy)))):
            kind = dice.choice(["Deployment", "Deployment", "StatefulSet"])
            stage.serving(app, kind, len(nodes), nodes, cpu=cpu, **dice.choice(RULES)(app))
            free |= {name: free[name] - cpu for name in nodes}
            if dice.random() < 0.25:
                stage.budget(app, len(nodes), dice.choice([1, len(nodes)]))
    return stage


def in_company(world):
    zones = {each.uid: world.domain(each.node, make.ZONE) for each in world.pods}
    leaders = [each for each in world.pods if each.labels["app"] == "app0"]

    def has_company(each):
        others = [zones[other.uid] for other in leaders if other is not each]
        return zones[each.uid] in others or (each in leaders and not others)

    return {each.uid for each in world.pods if each.spec.required_affinity and has_company(each)}


def can_all_move(forecast, pods, closed, then=lambda: True, done=frozenset(), seen=None, held=lambda *_: True):
    seen = set() if seen is None else seen
    if done in seen:
        return False
    seen.add(done)
    for each in pods:
        verdict = forecast.consider(REQUEST, each, sorted(set(NODES) - set(closed)))
        to_stay_so = in_company(forecast.world) - {other.uid for other in pods}
        for node in () if verdict.obstacle else verdict.fitting:
            with forecast.trial():
                forecast.carry_out(each, node)
                rest = [other for other in pods if other is not each]
                if not held(each, node) or to_stay_so - in_company(forecast.world):
                    continue
                if can_all_move(forecast, rest, closed, then, done | {(each.uid, node)}, seen, held):
                    return True
    return not pods and then()


def replay(forecast, moves):
    for move in moves:
        verdict = forecast.play(REQUEST, move.pod, [move.destination])
        assert (verdict.obstacle, verdict.mode, verdict.gap) == (None, move.verdict.mode, move.verdict.gap)


def outages(pods, snapshot):
    """Of these clusters' pods, only a StatefulSet's cannot surge, and those whose own rules leave no node to."""
    forecast = Forecast(snapshot, NOW, Config())
    return sum(forecast.room_aside(REQUEST, each).gap for each in pods)


def can_roll_out(world):
    """The Deployments for whose next pod some node has room."""
    pods = (each for each in world.pods if each.controller.kind == "ReplicaSet")
    twins = (replace(each, metadata=replace(each.metadata, uid="next")) for each in pods)
    return {each.labels["app"] for each in twins if any(not fit_error(each, node, world) for node in NODES)}


def can_restart(world):
    """The workloads whose last pod would have a node once it was deleted."""
    last = {each.labels["app"]: each for each in sorted(world.pods, key=lambda each: each.name)}
    return {
        app
        for app, each in last.items()
        if any(not fit_error(each, node, world, Assuming({each.uid})) for node in NODES)
    }


@pytest.mark.parametrize("seed", seeds(25))
def test_by_default_it_frees_the_most_nodes_that_it_can_with_no_outage_and_no_rollout_wedged(seed):
    stage = random_cluster(random.Random(seed), 7)
    snapshot, now = stage.snapshot, stage.now
    surging = can_roll_out(snapshot)
    restarting = can_restart(snapshot) - surging

    def is_well(world):
        return surging <= can_roll_out(world) and restarting <= can_restart(world)

    def can_be_freed(nodes):
        forecast, pods = Forecast(snapshot, now, Config(), nodes), [p for n in nodes for p in snapshot.pods_on(n)]
        return not outages(pods, snapshot) and can_all_move(forecast, pods, nodes, lambda: is_well(forecast.world))

    plan = plan_consolidation(snapshot, Wishes(NODES), now, Config(), Effort(6))

    replay(forecast := Forecast(snapshot, now, Config(), plan.nodes), plan.moves)
    assert is_well(forecast.world)
    assert not any(move.verdict.gap for move in plan.moves)
    # Where pods must follow others, the search may miss a plan.
    if len(plan.nodes) < len(NODES) - 1 and not snapshot.pods_with_affinity():
        assert not any(map(can_be_freed, combinations(NODES, len(plan.nodes) + 1)))


@pytest.mark.parametrize("seed", seeds(25))
def test_full_packing_frees_the_most_nodes_by_the_fewest_outages_and_then_moves(seed):
    stage = random_cluster(random.Random(seed), 7)
    snapshot, now = stage.snapshot, stage.now

    def pods_on(nodes):
        return [each for node in nodes for each in snapshot.pods_on(node)]

    sets = (nodes for count in range(len(NODES)) for nodes in combinations(NODES, count))
    ranked = sorted(sets, key=lambda nodes: (-len(nodes), outages(pods_on(nodes), snapshot), len(pods_on(nodes))))
    best = next(
        nodes for nodes in ranked if can_all_move(Forecast(snapshot, now, Config(), nodes), pods_on(nodes), nodes)
    )

    plan = plan_consolidation(snapshot, Wishes(NODES, allow_gap=True, keep_free=0), now, Config(), Effort(6))

    assert outages(pods_on(plan.nodes), snapshot) == outages(pods_on(best), snapshot)
    assert (len(plan.nodes), len(plan.moves)) == (len(best), len(pods_on(best)))
    assert plan.most_nodes >= len(plan.nodes)
    assert plan.fewest_moves <= len(plan.moves)
    replay(forecast := Forecast(snapshot, now, Config(), plan.nodes), plan.moves)
    assert not any(forecast.world.pods_on(node) for node in plan.nodes)
    assert in_company(snapshot) <= in_company(forecast.world)
    again = plan_consolidation(forecast.world, Wishes(NODES), now, Config(), Effort(6))
    assert {move.destination for move in again.moves}.isdisjoint(plan.nodes)


def all_fit(forecast, waiting, nodes):
    with forecast.trial():
        for each, node in zip(waiting, nodes, strict=True):
            if fit_error(each, node, forecast.world):
                return False
            forecast.world.put(replace(each, spec=replace(each.spec, node_name=node)))
    return True


@pytest.mark.parametrize("seed", seeds(25))
def test_room_is_made_by_the_fewest_outages_and_then_moves(seed):
    stage = random_cluster(dice := random.Random(seed), 9)
    snapshot, now, rule = stage.snapshot, stage.now, dice.choice(RULES)("big")
    waiting = [
        pod(f"big-{n}", cpu=dice.choice([3, 4, 5, 6]), labels={"app": "big"}, **rule)
        for n in range(dice.choice([1, 2]))
    ]
    forecast = Forecast(snapshot, now, Config())

    def works(nodes, victims):
        roomy = all(
            sum(p.room["cpu"] for p in snapshot.pods_on(node) if p not in victims)
            + sum(p.room["cpu"] for p, at in zip(waiting, nodes, strict=True) if at == node)
            <= snapshot.nodes.get(node).allocatable["cpu"]
            for node in nodes
        )
        return (
            roomy
            and all(can_stand_by(each, node, victims) for each, node in zip(waiting, nodes, strict=True))
            and can_all_move(forecast, victims, nodes, lambda: all_fit(forecast, waiting, nodes), held=held)
        )

    def can_stand_by(each, node, victims):
        """Its hold does so before any victim has landed, so it cannot count on their company."""
        placed = replace(each, spec=replace(each.spec, node_name=node))
        return affinity_is_satisfied(
            placed, snapshot, Assuming({victim.uid for victim in victims if victim.node == node})
        )

    def held(each, node):
        return Search(each, snapshot).allows_any([snapshot.nodes.get(node)])

    def is_possible(down, count):
        for nodes in product(NODES, repeat=len(waiting)):
            there = [each for node in sorted(set(nodes)) for each in snapshot.pods_on(node)]
            sets = (victims for victims in combinations(there, count) if sum(p.uid in frail for p in victims) == down)
            if any(works(nodes, victims) for victims in sets):
                return True
        return False

    frail = {each.uid for each in snapshot.pods if outages([each], snapshot)}
    best = next((cost for cost in product(range(len(frail) + 1), range(10)) if is_possible(*cost)), None)

    plan = plan_room(waiting, snapshot, now, Config(), Effort(6), {}, allow_gap=True)
    careful = plan_room(waiting, snapshot, now, Config(), Effort(6), {})

    assert ((sum(move.verdict.gap for move in plan.moves), len(plan.moves)) if plan.nodes else None) == best
    assert ((0, len(careful.moves)) if careful.nodes else None) == (best if best and not best[0] else None)
    if plan.nodes:
        assert plan.fewest_moves <= best[1]
        replay(forecast, plan.moves)
        assert all_fit(forecast, waiting, plan.nodes)


@pytest.mark.parametrize("key", [make.HOST, make.ZONE])
@pytest.mark.parametrize(("cpu", "moved"), [(3, ["web"]), (4, None)], ids=["beside it", "only in its place"])
def test_the_pod_that_a_waiting_one_must_be_near_stays(key, cpu, moved):
    stage = Cast()
    for name, zone in ("a1", "b2"):
        stage.add(make.node(name, 4, {make.HOST: name, make.ZONE: zone}), {"allocatable": {"cpu": 4, "pods": 110}})
    stage.serving("cache", "Deployment", 1, ["a"], cpu=1)
    stage.serving("web", "Deployment", 1, ["a"], cpu=2)
    waiting = pod("big", cpu=cpu, affinity=make.close_to("cache", key))

    plan = plan_room([waiting], stage.snapshot, stage.now, Config(), Effort(6), {})

    assert ([move.pod.labels["app"] for move in plan.moves] if plan.nodes else None) == moved


PAIRS = st.tuples(st.integers(0, 5), st.integers(1, 4))


@given(st.lists(st.tuples(PAIRS, st.integers(0, 1)), min_size=1, max_size=6), st.lists(PAIRS, min_size=3, max_size=3))
def test_items_are_packed_whenever_they_can_be(items, gaps):
    sizes, kinds, free = (
        np.array([size for size, _ in items]),
        np.array([kind for _, kind in items]),
        2 * np.array(gaps),
    )
    allowed = np.array([[True, True, True], [False, True, True]])

    def holds(homes):
        loads = [sizes[np.array(homes) == gap].sum(axis=0) for gap in range(3)]
        return (loads <= free).all() and all(home < 0 or allowed[k, home] for k, home in zip(kinds, homes, strict=True))

    packing = solve(Puzzle(np.arange(len(items)), sizes, kinds, allowed, free), Effort(1))

    assert holds(packing.target_of)
    assert (not len(packing.unplaced)) == any(map(holds, product(range(3), repeat=len(items))))


@pytest.mark.parametrize("seed", seeds(40))
def test_a_verdict_that_is_brought_up_to_date_is_the_one_that_would_be_made_anew(seed):
    dice = random.Random(seed)
    stage = random_cluster(dice, 8)
    forecast = Forecast(stage.snapshot, stage.now, Config())
    earlier = {each.key: forecast.room_aside(REQUEST, each) for each in stage.snapshot.pods}
    with forecast.trial(dice.sample(NODES, dice.randrange(3))):
        for each in dice.sample(list(stage.snapshot.pods), len(earlier)):
            nodes = dice.sample(NODES, dice.randint(1, 5))
            anew = forecast.consider(REQUEST, each, nodes, 2)
            assert forecast.reconsider(earlier[each.key], REQUEST, each, iter(nodes), 2) == anew
            if anew.fitting:
                forecast.carry_out(each, anew.fitting[0])


def test_a_pod_stops_surging_once_other_moves_leave_its_second_copy_no_zone():
    stage = Cast()
    for name, zone in zip("abc", "112", strict=True):
        stage.add(make.node(name, 4, {make.HOST: name, make.ZONE: zone}), {"allocatable": {"cpu": 4, "pods": 110}})
    stage.serving("web", node="a", affinity=make.apart_from("web", make.ZONE))
    (web,), forecast = stage.snapshot.pods, Forecast(stage.snapshot, stage.now, Config())
    earlier = forecast.room_aside(REQUEST, web)

    with forecast.trial(["c"]):
        later = forecast.reconsider(earlier, REQUEST, web, iter("cb"), 1)

    assert (earlier.mode, later.mode, later.fitting) == ("Surge", "ReservationFirst", ["b"])


def test_a_pod_stops_surging_once_other_moves_have_filled_its_quota(stage):
    web = stage.serving("web")
    quota = stage.add(make.quota("team", {"cpu": "2"}), {"hard": {"cpu": "2"}, "used": {"cpu": "1"}})
    forecast = Forecast(stage.snapshot, stage.now, Config())
    earlier = forecast.room_aside(REQUEST, web)

    forecast.world.put(pod("grown", "b", cpu=1))
    forecast.world.put(replace(quota, status=replace(quota.status, used={"cpu": "2"})))

    assert (earlier.mode, forecast.reconsider(earlier, REQUEST, web, "b", 1).mode) == ("Surge", "ReservationFirst")


@pytest.mark.parametrize("seed", seeds(40))
def test_the_nodes_that_lack_room_elsewhere_are_the_same_if_every_pod_is_judged(seed, monkeypatch):
    after = random_cluster(dice := random.Random(seed), dice.randint(3, 9)).snapshot
    before = after.copy()
    for number in range(6):
        before.put(objects.node(f"freed-{number}", 8, {make.HOST: f"freed-{number}", make.ZONE: "12"[number % 2]}))
    named = no_longer_drainable(before, after, NOW, Config())

    monkeypatch.setattr(Sizes, "places_for_any_of", lambda *_, **__: 0)

    assert no_longer_drainable(before, after, NOW, Config()) == named


@given(st.lists(st.integers(1, 9), min_size=2, max_size=4), st.lists(st.integers(1, 4), min_size=1), st.randoms())
def test_as_many_pods_as_there_are_places_fit_wherever_each_goes(capacities, cpus, dice):
    nodes = [objects.node(f"n{number}", cpu) for number, cpu in enumerate(capacities)]
    sizes, free = Sizes(nodes, Snapshot(nodes)), capacities[1:]

    places = sizes.places_for_any_of({sizes.shape_of(pod("p", cpu=cpu)) for cpu in cpus}, but="n0")

    assert places == sum(cpu // max(cpus) for cpu in free)
    for cpu in dice.choices(cpus, k=places):
        free[dice.choice([number for number, left in enumerate(free) if left >= cpu])] -= cpu
