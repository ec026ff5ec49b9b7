"""What the planners leave alone by default, and what consent changes. Nodes a and b have four CPUs each."""

import json

import pytest

from berth.api import keys
from berth.api.config import Config, RebalanceConfig
from berth.api.job import PodMigrationJob
from berth.api.schemas.policy import read_policy
from berth.api.workloads import Deployment
from berth.fit.assumptions import Assuming
from berth.kube.kinds import type_fields
from berth.model.lookups import Figures, Reading
from berth.plan.consolidation import Wishes, plan_consolidation, planned_moves
from berth.plan.making_room import choose_victims, jobs_for, plan_room
from berth.plan.packing import Effort
from berth.rebalance.cycle import Cycle
from berth.reserve.standin import StandIn
from tests.support import make
from tests.support.commands import berth
from tests.support.objects import pod

KEPT = {keys.DO_NOT_DISRUPT: "true"}
GATED = {"schedulingGates": [{"name": "example.com/queue"}]}
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def plan(stage, measured=None, only=None, **wishes):
    nodes = only or [node.name for node in stage.snapshot.nodes]
    use = {f"default/{name}": {"cpu": cpu} for name, cpu in (measured or {}).items()}
    return plan_consolidation(stage.snapshot, Wishes(nodes, **wishes), stage.now, Config(), Effort(6), use)


def moves(found):
    return {move.pod.name: move.destination for move in found.moves}


def pins(found):
    return {each.node: "; ".join(each.reasons) for each in found.pinned}


def anchor(stage, node, cpu="1m"):
    stage.make_ready(stage.add(make.pod(f"anchor-{node}", cpu, nodeName=node)))


def room_for(stage, *waiting, **how):
    return plan_room(waiting, stage.snapshot, stage.now, Config(), Effort(6), {}, **how)


def cycle(stage, allow_gap=False, measured=None, figures=None, **strategies):
    """By pod, its candidate."""
    policy, config = read_policy(make.policy(**strategies)), Config(rebalance=RebalanceConfig(allow_gap=allow_gap))
    use = {f"default/{name}": {"cpu": cpu} for name, cpu in (measured or {}).items()}
    readings = {node: [Reading(stage.now, stage.now, {"cpu": cpu})] for node, cpu in (figures or {}).items()}
    asked = dict.fromkeys(policy.measurements, Figures(readings, use))
    run, found = Cycle(policy, stage.snapshot, stage.now, config, asked, use), {}
    for candidate in run.candidates(lambda _: False):
        found[candidate.pod.name] = candidate
        if not candidate.refusal:
            run.accept(candidate)
    return found


def going(candidates):
    return {name: each.verdict.destination for name, each in candidates.items() if not each.refusal}


def a_primary(stage):
    stage.serving("x", "StatefulSet", 2, ["a", "b"], cpu=1)
    stage.patch(stage.snapshot.pods.get("default/x-0"), metadata={"labels": {"role": "primary"}})
    stage.add(make.service("primary", {"role": "primary"}))


FRAIL = {
    "a set's only pod": lambda stage: stage.serving("x", "StatefulSet"),
    "no surge": lambda stage: stage.serving("x", spec={"strategy": {"type": "Recreate"}}),
    "a Job with a sibling": lambda stage: stage.serving("x", "Job", 2, ["a", "b"], spec={"backoffLimit": 6}),
    "a Service's only pod": a_primary,
}


@pytest.mark.parametrize("frail", FRAIL.values(), ids=FRAIL)
def test_each_planner_refuses_a_harmful_move_and_names_the_flag_that_allows_it(stage, frail):
    frail(stage)
    anchor(stage, "b", "1500m")
    big, packing = pod("big", cpu=4), {"HighNodeUtilization": {"thresholds": {"cpu": 30}}}

    assert "--allow-gap" in pins(plan(stage))["a"]
    assert (room_for(stage, big).nodes, "--allow-gap" in room_for(stage, big).why[-1]) == ([], True)
    assert "--allow-gap" in cycle(stage, **packing)["x-0"].refusal

    assert moves(plan(stage, allow_gap=True, keep_free=0)) == {"x-0": "b"}
    assert moves(room_for(stage, big, allow_gap=True)) == {"x-0": "b"}
    assert going(cycle(stage, True, **packing)) == {"x-0": "b"}
    victims = choose_victims(StandIn(big, Assuming()), 1, stage.snapshot, Config(), stage.now)
    assert [victim.name for victim, _ in victims] == ["x-0"]


@pytest.mark.parametrize("homes", ["ab", "ba"])
def test_with_consent_fewer_outages_come_before_fewer_moves(stage, homes):
    stage.serving("db", "StatefulSet", node=homes[0], cpu=1)
    stage.serving("web", replicas=2, node=homes[1], cpu="500m")
    big = pod("big", cpu=4)

    assert plan(stage, allow_gap=True).nodes == [homes[1]]
    assert room_for(stage, big, allow_gap=True).nodes == [homes[1]]
    victims = choose_victims(StandIn(big, Assuming()), 1, stage.snapshot, Config(), stage.now)
    assert sorted(victim.name for victim, _ in victims) == ["web-0", "web-1"]


@pytest.mark.parametrize(
    ("kind", "priority", "moved"), [("StatefulSet", 9, False), ("StatefulSet", 10, True), ("Deployment", -5, True)]
)
def test_no_pod_goes_down_for_one_of_lower_priority(stage, kind, priority, moved):
    stage.serving("db", kind, priority=10)
    anchor(stage, "b")
    found = room_for(stage, pod("big", cpu=4, priority=priority), allow_gap=True)
    assert (bool(found.moves), "priority 10 or more" in str(found.why)) == (moved, not moved)


def test_a_move_that_is_planned_without_a_gap_makes_none_if_a_sibling_fails(stage):
    stage.serving("db", "StatefulSet", 2, ["a", "b"], spec={"podManagementPolicy": "Parallel"})
    anchor(stage, "b")
    assert [move.no_gap for move in planned_moves(plan(stage).moves)] == [True]
    (balanced,) = cycle(stage, HighNodeUtilization={"thresholds": {"cpu": 25}}).values()
    assert balanced.request.no_gap

    big = stage.add(make.pod("big", 4))
    (manifest,) = jobs_for([big], room_for(stage, big), "gang")
    manifest["metadata"]["name"] = "room"
    job = stage.add(type_fields(PodMigrationJob) | manifest)
    stage.find_no_room(stage.reservation_of(job))
    (entry,) = stage[job].status.preempted_pods_reservation
    stage.patch(stage.snapshot.pods.get("default/db-1"), status={"conditions": []})
    stage.place(stage.snapshot.reservations.get(entry.name), "b")
    stage.advance(20)

    assert "so as to leave no gap" in stage.snapshot.jobs.get(entry.name).status.message
    assert stage.snapshot.pods.get("default/db-0").ready


def test_a_strategy_that_names_its_pods_is_consent(stage):
    stage.serving("db", "StatefulSet")
    stage.patch(stage.snapshot.nodes.get("a"), spec={"taints": [{"key": "old", "effect": "NoSchedule"}]})
    found = cycle(stage, RemovePodsViolatingNodeTaints={})
    assert (going(found), found["db-0"].request.no_gap) == ({"db-0": "b"}, False)


HOT = {"thresholds": {"cpu": 30}, "targetThresholds": {"cpu": 60}}
API = {"source": "KubernetesMetrics"}


@pytest.mark.parametrize("allow_gap", [False, True])
@pytest.mark.parametrize("by_use", [False, True])
def test_a_node_is_relieved_of_a_pod_that_can_surge_before_one_that_cannot(stage, allow_gap, by_use):
    stage.serving("db", "StatefulSet", cpu=1)
    stage.serving("web", cpu=2)
    args = HOT | ({"metricsUtilization": API} if by_use else {})
    use, load = {"db-0": 1000, "web-0": 2000}, {"a": 3000, "b": 0}
    found = cycle(stage, allow_gap, use, load, top={"metricsProviders": [API]}, LowNodeUtilization=args)
    assert going(found) == {"web-0": "b"}


@pytest.mark.parametrize("strategy", ["RemoveDuplicates", "RemovePodsViolatingTopologySpreadConstraint"])
def test_of_pods_that_would_do_equally_a_services_only_one_stays(stage, strategy):
    stage.serving("db", "StatefulSet", 2, topologySpreadConstraints=make.spread("db"))
    stage.patch(stage.snapshot.pods.get("default/db-0"), metadata={"labels": {"role": "primary"}})
    stage.add(make.service("primary", {"role": "primary"}))
    assert going(cycle(stage, True, **{strategy: {}})) == {"db-1": "b"}


# Room for the pods that are yet to come


def by_revision(hash_in_selector):
    term = make.apart_from("web")["podAntiAffinity"][make.REQUIRED][0] | {"matchLabelKeys": [keys.TEMPLATE_HASH]}
    term["labelSelector"]["matchExpressions"] = hash_in_selector
    return {"podAntiAffinity": {make.REQUIRED: [term]}}


@pytest.mark.parametrize(
    ("fields", "freed"),
    [
        ({"cpu": 1}, 1),
        ({"cpu": 3}, 0),
        ({"affinity": make.apart_from("web")}, 0),
        ({"ports": [80]}, 0),
        ({"topologySpreadConstraints": make.spread("web")}, 0),
        ({"cpu": 3, "spec": {"strategy": {"type": "Recreate"}}}, 1),
        ({"cpu": 3, "spec": {"strategy": {"rollingUpdate": {"maxSurge": 0}}}}, 1),
        ({"affinity": by_revision([{"key": keys.TEMPLATE_HASH, "operator": "In", "values": ["1"]}])}, 1),
    ],
)
def test_a_rollout_that_could_start_still_can(stage, fields, freed):
    stage.add_node("c")
    stage.serving("web", replicas=2, node=["a", "b"], annotations=KEPT, **fields)

    found = plan(stage)

    assert (len(found.nodes), found.room_kept_for) == (freed, () if freed else ["a rollout of Deployment default/web"])
    assert (len(plan(stage, keep_free=0.01).nodes), plan(stage, keep_free=0).nodes) == (freed, ["c"])


def test_pods_are_packed_around_the_room_for_a_rollout(stage):
    stage.add_node("c")
    stage.serving("big", node="b", cpu=2, on="b", annotations=KEPT)
    anchor(stage, "c")
    stage.serving("web")
    assert [moves(plan(stage, keep_free=share)) for share in (0, None)] == [{"web-0": "b"}, {"web-0": "c"}]


def test_a_set_whose_spread_would_strand_a_restarted_pod_keeps_the_empty_node(stage):
    stage.add_node("c")
    stage.serving("db", "StatefulSet", 4, [*"aabb"], annotations=KEPT, topologySpreadConstraints=make.spread("db"))
    assert (list(plan(stage).nodes), plan(stage, keep_free=0).nodes) == ([], ["c"])


@pytest.mark.parametrize(("surge", "freed"), [(0, ["a"]), (1, [])])
def test_a_daemon_set_that_surges_keeps_room_on_each_node(stage, surge, freed):
    strategy = {"updateStrategy": {"rollingUpdate": {"maxSurge": surge}}}
    stage.serving("agent", "DaemonSet", node=["b"], cpu="1500m", spec=strategy)
    anchor(stage, "b")
    stage.serving("web", cpu="1100m")
    assert list(plan(stage).nodes) == freed


def declared(stage, replicas, cpu):
    stage.serving("db", "StatefulSet", replicas, ["a"], cpu=cpu, annotations=KEPT)


@pytest.mark.parametrize(
    ("waiting", "freed"),
    [
        (lambda s: s.add(make.pod("queued", 4, **GATED)), 2),
        (lambda s: [s.add(make.pod(f"queued-{n}", 2, **GATED)) for n in range(5)], 1),
        (lambda s: s.add(make.pod("hopeless", 5)), 3),
        (lambda s: s.add(make.pod("picky", 1, on="c", **GATED)), 2),
        (lambda s: declared(s, 3, 3), 1),
        (lambda s: s.add(make.workload("StatefulSet", "new", 2, cpu=3)), 2),
        (lambda s: s.add(make.workload("StatefulSet", "off", 0, cpu=4)), 3),
    ],
)
def test_pending_pods_and_declared_replicas_that_had_room_still_have_it(stage, waiting, freed):
    stage.add_node("c")
    stage.add_node("d")
    anchor(stage, "a")
    waiting(stage)
    assert (len(plan(stage).nodes), len(plan(stage, keep_free=0).nodes)) == (freed, 3)


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_replicas_of_which_none_exists_keep_the_only_node_that_their_template_allows(stage, kind):
    anchor(stage, "a")
    stage.patch(stage.snapshot.nodes.get("b"), spec={"taints": [{"key": "gpu", "effect": "NoSchedule"}]})
    rules = {"affinity": make.only_on(make.HOST, "b"), "tolerations": [{"key": "gpu", "operator": "Exists"}]}
    stage.remove(stage.serving("model", kind, node="b", **rules))
    assert (list(plan(stage).nodes), plan(stage, keep_free=0).nodes) == ([], ["b"])


@pytest.mark.parametrize(("cpu", "freed"), [(1, ["b"]), (4, [])])
def test_a_paused_deployment_keeps_room_for_the_template_that_waits(stage, cpu, freed):
    stage.serving("web", annotations=KEPT)
    stage.patch(stage.snapshot[Deployment].get("default/web"), spec={"paused": True, "template": make.template(cpu)})
    assert list(plan(stage).nodes) == freed


def test_a_long_queue_is_packed_together_with_the_pods_that_move(stage):
    for name in "cd":
        stage.add_node(name)
    stage.serving("web", replicas=4, node=[*"abcd"], cpu="100m")
    for number in range(20):
        stage.add(make.pod(f"queued-{number}", "500m", **GATED))
    assert len(plan(stage).nodes) == 1


def test_the_command_says_what_room_is_kept_for_and_what_can_no_longer_be_drained(stage):
    stage.add_node("c")
    stage.serving("web", replicas=2, node=["a", "b"], affinity=make.apart_from("web"))
    said = [
        berth(f"consolidate --dry-run --from - {flags}", stage.manifests()).stdout
        for flags in ("", "--keep-free 0", "--keep-free 0 -o json")
    ]
    assert "Room is kept for a rollout of Deployment default/web; --keep-free 0" in said[0]
    assert "2 nodes could then no longer be drained: a, b" in said[1]
    assert json.loads(said[2])["noLongerDrainable"] == ["a", "b"]


def test_a_node_that_could_not_be_drained_before_or_still_can_is_not_named(stage):
    for name in "cd":
        stage.add_node(name)
    stage.serving("tied", on="a")
    stage.serving("web", node="b", annotations=KEPT)
    stage.serving("free", node="b")
    report = json.loads(berth("consolidate --dry-run --from - -o json", stage.manifests()).stdout)
    assert (report["nodes"], report["noLongerDrainable"]) == (["c", "d"], [])


# Soft spread


def rather_apart(key):
    term = {"labelSelector": make.selector("web"), "topologyKey": key}
    return {"affinity": {"podAntiAffinity": {PREFERRED: [{"weight": 1, "podAffinityTerm": term}]}}}


def soft_spread(key):
    return {"topologySpreadConstraints": make.spread("web", key, whenUnsatisfiable="ScheduleAnyway")}


@pytest.mark.parametrize("rule", [rather_apart, soft_spread])
@pytest.mark.parametrize("more", [{}, {"volumes": make.mounts("shared")}], ids=["plain", "judged one by one"])
def test_a_pod_is_not_put_beside_its_sibling_if_another_node_will_do(stage, rule, more):
    stage.add(make.volume("shared", mode="ReadWriteMany"))
    stage.add(make.claim("shared", mode="ReadWriteMany", volumeName="shared"), {"phase": "Bound"})
    stage.add_node("c")
    stage.serving("web", replicas=2, node=["a", "b"], **rule(make.HOST), **more)
    anchor(stage, "b", 1)
    anchor(stage, "c")
    assert moves(plan(stage)) == {"web-0": "c"}


def test_two_pods_change_places_to_keep_a_spread(stage):
    stage.add_node("c")
    stage.serving("web", replicas=2, node=["a", "b"], **soft_spread(make.HOST))
    stage.serving("other", cpu="999m")
    anchor(stage, "b", 2)
    anchor(stage, "c", "2900m")
    assert moves(plan(stage, keep_free=0))["web-0"] == "c"


@pytest.mark.parametrize("alone", "abc")
def test_of_nodes_that_cost_the_same_to_free_one_is_taken_that_keeps_the_spread(stage, alone):
    stage.add_node("c")
    first, second = (name for name in "abc" if name != alone)
    for name in "abc":
        stage.patch(stage.snapshot.nodes.get(name), metadata={"labels": {make.ZONE: str(name == alone)}})
    stage.serving("web", replicas=2, node=[alone, first], **soft_spread(make.ZONE))
    stage.serving("other", node=second)
    found = plan(stage, nodes=1)
    assert (len(found.moves), alone in found.nodes, alone in moves(found).get("web-1", "")) == (1, False, False)


# Pods without requests


@pytest.mark.parametrize(
    ("measured", "to"),
    [
        ({}, None),
        ({"x-0": 3000}, "b"),
        ({"x-0": 3000, "there-0": 500}, "b"),
        ({"x-0": 3000, "there-0": 2000}, None),
        ({"x-0": 5000}, None),
    ],
)
def test_a_pod_without_requests_is_as_large_as_its_use_or_stays(stage, measured, to):
    stage.serving("x", requests={}, ports=[80])
    stage.serving("there", node="b", requests={}, annotations=KEPT)
    stage.patch(stage.snapshot.nodes.get("a"), spec={"taints": [{"key": "old", "effect": "NoSchedule"}]})
    big = pod("big", cpu=1, ports=[80], on="a", tolerations=[{"operator": "Exists"}])
    use = {f"default/{name}": {"cpu": cpu} for name, cpu in measured.items()}

    found = plan(stage, measured, keep_free=0)

    assert moves(found).get("x-0") == to
    assert to or ("measured use" if measured else "size is unknown") in pins(found)["a"]
    assert moves(room_for(stage, big, measured=use)).get("x-0") == to
    victims = choose_victims(StandIn(big, Assuming()), 1, stage.snapshot, Config(), stage.now, use)
    assert [node for _, node in victims] == [to] * bool(to)
    assert going(cycle(stage, measured=measured, RemovePodsViolatingNodeTaints={})).get("x-0") == to


@pytest.mark.parametrize("requests", [{"cpu": 0, "memory": "0"}, {"ephemeral-storage": "1Gi"}])
def test_nor_do_requests_of_nothing_or_for_disk_tell_its_size(stage, requests):
    stage.serving("x", requests=requests)
    assert "size is unknown" in pins(plan(stage, {}, keep_free=0))["a"]


def test_a_sidecars_requests_do_not_tell_a_pods_size(stage):
    stage.serving("x", containers=[make.container(), make.container({"cpu": "10m"}, "proxy")])
    stage.serving("there", node="b", annotations=KEPT)
    assert "size is unknown" in pins(plan(stage, {}, keep_free=0))["a"]


def test_a_sidecars_requests_do_not_stand_for_the_whole_pod(stage):
    stage.serving("x", containers=[make.container({"cpu": "10m"}, "proxy"), make.container()])
    anchor(stage, "b", 2)
    assert [len(plan(stage, {"x-0": cpu}).nodes) for cpu in (1000, 3000)] == [1, 0]


def test_a_waiting_pod_needs_room_only_by_requests(stage):
    for name in "ab":
        stage.serving(name, node=name, requests={})
    assert room_for(stage, pod("big", cpu=4), measured={f"default/{n}-0": {"cpu": 3000} for n in "ab"}).room == "enough"


# Data

LVM = "topology.example.com/node"
CLAIMED = {"claimRef": {"namespace": "default", "name": "ledger"}}


def on(*key_and_values):
    return {"nodeAffinity": {"required": make.node_terms(*key_and_values)}}


def by_name(node):
    rule = {"key": "metadata.name", "operator": "In", "values": [node]}
    return {"nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchFields": [rule]}]}}}


@pytest.mark.parametrize(
    ("volume", "claim", "staying"),
    [
        (on(make.HOST, "a") | {"local": {"path": "/d"}}, {}, "a"),
        (on(make.HOST, "a") | {"hostPath": {"path": "/d"}}, {}, "a"),
        (on(LVM, "id-a"), {}, "a"),
        (by_name("a"), {}, "a"),
        (on(make.HOST, "a", "b"), {}, "ab"),
        (on(make.ZONE, "1") | {"local": {"path": "/d"}}, {}, "ab"),
        (on(make.ZONE, "2"), {}, "c"),
        ({"hostPath": {"path": "/d"}}, {keys.SELECTED_NODE: "b"}, "b"),
        (on(LVM, "id-a") | CLAIMED, None, "a"),
        (on(make.HOST, "a") | {"local": {"path": "/d"}}, None, ""),
        (on(make.ZONE, "2") | CLAIMED, None, ""),
        ({}, {}, ""),
    ],
)
def test_data_pins_its_node_while_no_pod_mounts_it(stage, volume, claim, staying):
    stage.add_node("c")
    stage.add_node("main")
    anchor(stage, "main")
    for name, zone in ("a1", "b1", "c2"):
        stage.patch(stage.snapshot.nodes.get(name), metadata={"labels": {LVM: f"id-{name}", make.ZONE: zone}})
    manifest = make.volume("ledger-pv")
    stage.add(manifest | {"spec": manifest["spec"] | volume})
    if claim is not None:
        stage.add(make.claim("ledger", volumeName="ledger-pv"), {"phase": "Bound"}, annotations=claim)

    found = plan(stage)

    assert set("abc") - set(found.nodes) == set(staying)
    assert all("ledger-pv" in pins(found)[node] for node in staying)


def test_one_node_stays_from_which_a_zones_volume_can_be_used(stage):
    stage.add_node("main")
    anchor(stage, "main")
    for name in "ab":
        stage.patch(stage.snapshot.nodes.get(name), metadata={"labels": {make.ZONE: "1"}})
    stage.add(make.volume("disk", where=(make.ZONE, "1")))
    stage.add(make.claim("disk", volumeName="disk"), {"phase": "Bound"})
    assert len(plan(stage).nodes) == 1


def test_no_planner_takes_a_pod_from_a_host_path_behind_its_claim(stage):
    manifest = make.volume("dir", mode="ReadWriteMany")
    stage.add(manifest | {"spec": manifest["spec"] | {"hostPath": {"path": "/d"}}})
    stage.add(make.claim("dir", mode="ReadWriteMany", volumeName="dir"), {"phase": "Bound"})
    stage.serving("x", volumes=make.mounts("dir"))
    anchor(stage, "b", 2)

    assert "hostPath" in pins(plan(stage))["a"]
    assert list(room_for(stage, pod("big", cpu=4)).nodes) == []
    assert "hostPath" in cycle(stage, HighNodeUtilization={"thresholds": {"cpu": 30}})["x-0"].refusal


@pytest.mark.parametrize(("where", "moved"), [((make.HOST, "a"), False), (None, True)])
def test_nor_from_an_ephemeral_volume_on_its_nodes_disk(stage, where, moved):
    stage.add(make.storage_class("disk", "WaitForFirstConsumer"))
    stage.add(make.volume("scratch", "disk", where))
    stage.add(make.claim("x-0-v0", "disk", volumeName="scratch"), {"phase": "Bound"})
    stage.serving("x", volumes=make.scratch("disk", "1Gi"))
    anchor(stage, "b", 2)
    stage.patch(stage.snapshot.nodes.get("a"), spec={"taints": [{"key": "old", "effect": "NoSchedule"}]})

    assert bool(room_for(stage, pod("big", cpu=4, tolerations=[{"operator": "Exists"}])).nodes) == moved
    assert bool(going(cycle(stage, RemovePodsViolatingNodeTaints={}))) == moved


def test_a_finished_pods_host_path_pins_its_node_for_both_that_empty_nodes(stage):
    volumes = [{"name": "state", "hostPath": {"path": "/d"}}]
    stage.add(make.pod("nightly", nodeName="a", volumes=volumes), {"phase": "Succeeded"})
    stage.serving("x")
    anchor(stage, "b", 2)

    assert "local data in state" in pins(plan(stage))["a"]
    assert "local data in state" in cycle(stage, HighNodeUtilization={"thresholds": {"cpu": 30}})["x-0"].refusal


# Pods without a gate


def system(stage, name, **fields):
    stage.add({"kind": "Namespace", "metadata": {"name": "default", "labels": {keys.IGNORE: "true"}}})
    return stage.serving(name, **fields)


def test_a_pod_without_a_gate_is_planned_where_the_scheduler_would_put_it(stage):
    stage.add_node("c")
    system(stage, "dns", cpu="100m")
    anchor(stage, "b", 3)
    anchor(stage, "c", 1)
    assert moves(plan(stage)) == {"dns-0": "c"}


def test_one_that_tolerates_the_cordon_pins_its_node(stage):
    system(stage, "dns", tolerations=[{"operator": "Exists"}])
    anchor(stage, "b")
    assert "tolerates a cordon" in pins(plan(stage))["a"]


def test_it_is_not_moved_if_the_scheduler_could_give_it_the_room_that_is_kept(stage):
    stage.add_node("c")
    system(stage, "dns", cpu="100m")
    anchor(stage, "b", 1)
    stage.add(make.pod("queued", 4, **GATED))
    assert (moves(plan(stage, only=["a"])), len(plan(stage, only=["a"], keep_free=0).moves)) == ({}, 1)
