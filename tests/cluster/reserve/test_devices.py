"""Holding devices and handing them over. The real scheduler allocates them, from made-up ResourceSlices."""

import subprocess

import pytest

from berth.kube.client import MERGE_PATCH
from berth.kube.errors import ApiError
from sandbox.cluster import Options, running
from tests.support import crashing, make
from tests.support.cluster import Cluster
from tests.support.devices import (
    DRIVER,
    GPU,
    GPUS,
    SLOW,
    add_gpu_nodes,
    assert_guarded_and_gone,
    claim_template,
    claiming,
    device,
    device_class,
    having,
    held_devices,
    naming,
    placed,
    request,
    resource_claim,
    resource_slice,
    rivals,
    tainted,
    where,
)
from tests.support.faults import assert_nothing_is_left, other_controllers
from tests.support.history import History
from tests.support.read import HOLDS, eventually, message, name, node_of, ready, terminating, unschedulable, waiting_for
from tests.support.view import path_of

ADMINS = {"metadata": {"labels": {"resource.kubernetes.io/admin-access": "true"}}}
NODE_UPDATES = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["nodes"], "operations": ["UPDATE"]}


@pytest.mark.parametrize("nodes", [4, pytest.param(100, marks=pytest.mark.soak)])
def test_the_owner_gets_the_device_ahead_of_rivals_of_higher_priority(gpus, nodes):
    gpus.create(make.priority_class("urgent", 1000))
    for first in range(0, nodes, 10):
        names = [f"n{n}" for n in range(first, min(first + 10, nodes))]
        add_gpu_nodes(gpus, **dict.fromkeys(names, 1))
        reservations = gpus.create_all(make.reservation(n, f"owner-{n}", pod=GPU | {"on": n}) for n in names)
        for reservation in reservations:
            gpus.until_phase(reservation, "Available")
        waiting = rivals(gpus, priorityClassName="urgent")

        owners = gpus.create_all(make.pod(f"owner-{n}", labels={"app": f"owner-{n}"}, **GPU) for n in names)

        assert [node_of(gpus.until(owner, ready)) for owner in owners] == names
        assert placed(gpus, "rival") == []
        for rival in waiting:
            gpus.delete(rival, gracePeriodSeconds=0)
    assert {name(node) for _, node in gpus.history.events("Node") if tainted(node)} == {f"n{n}" for n in range(nodes)}


def test_a_hold_has_no_admin_access_or_configuration_and_leaves_no_template(gpus):
    gpus.patch({"kind": "Namespace", "metadata": {"name": gpus.namespace}}, ADMINS)
    add_gpu_nodes(gpus, a=[device(model="small"), device(model="large")])
    config = [{"opaque": {"driver": DRIVER, "parameters": {"token": "secret"}}}]
    requests = request(**having("model", "large")), request(name="monitor", adminAccess=True)
    constraints = [{"requests": ["monitor"], "matchAttribute": f"{DRIVER}/model"}]
    gpus.create(claim_template("special", *requests, config=config, constraints=constraints))

    reservation = gpus.reserve(make.reservation("room", pod=claiming("special")))

    assert reservation["status"]["allocatable"] == {"cpu": "1", GPUS: "1"}
    assert held_devices(gpus) == [("a", "gpu-1")]
    (template,) = gpus.list("ResourceClaimTemplate", HOLDS)
    assert template["spec"]["spec"]["devices"] == {
        "requests": [request(allocationMode="ExactCount", **having("model", "large"))]
    }
    assert gpus.berth_json("status")["nodes"][0]["resources"][GPUS] == {"used": "0", "reserved": "1", "free": "1"}
    gpus.run(make.pod("owner", labels={"app": "owner"}, **claiming("special")))
    eventually(lambda: not gpus.list("ResourceClaimTemplate", HOLDS) and not held_devices(gpus))


@pytest.mark.both_ways
def test_a_shared_reservation_holds_what_its_owners_leave(gpus):
    """Only the extender guards the device of an owner that goes at once."""
    add_gpu_nodes(gpus, a=3)
    gpus.create(claim_template("three", request(3)))
    gpus.reserve(make.reservation("room", cpu=3, pod=claiming("three"), allocateOnce=False))
    rivals(gpus)

    first, _ = (
        gpus.run(make.pod(f"owner-{n}", labels={"app": "owner"}, annotations=make.slow(stop="never"), **GPU))
        for n in range(2)
    )

    eventually(lambda: len(held_devices(gpus)) == 1)
    if not gpus.has_extender:
        gpus.delete(first)
        gpus.until(make.node("a"), tainted)
    gpus.delete(first, gracePeriodSeconds=0)
    eventually(lambda: len(held_devices(gpus)) == 2)
    assert placed(gpus, "rival") == []


def test_an_owner_that_takes_any_device_does_not_get_the_one_held_for_another(gpus):
    add_gpu_nodes(gpus, a=[device(model="large"), device(model="small")])
    gpus.create(claim_template("large", request(**having("model", "large"))))
    gpus.reserve(make.reservation("picky", "picky", pod=claiming("large")))
    gpus.reserve(make.reservation("any", "any", pod=GPU))
    gate = {"schedulingGates": [{"name": "example.com/start"}]}
    owners = [
        gpus.create(make.pod(app, labels={"app": app}, **claiming(of), **gate))
        for app, of in (("any", "gpu"), ("picky", "large"))
    ]

    with gpus.down("controllers"):
        for owner in owners:
            gpus.patch(owner, {"spec": {"schedulingGates": [{"name": "berth.dev/reservation"}]}})

    assert [node_of(gpus.until(owner, ready)) for owner in owners] == ["a", "a"]


def test_a_headroom_holds_a_device_for_the_next_replica(gpus):
    add_gpu_nodes(gpus, a=2)
    gpus.run(deployment := make.deployment("web", **GPU))
    gpus.create(make.headroom("web", replicas=1))
    eventually(
        lambda: [each["status"].get("phase") for each in gpus.list("Reservation") if "status" in each] == ["Available"]
    )
    rivals(gpus)

    gpus.patch(deployment, {"spec": {"replicas": 2}})

    gpus.ready_pods("web", 2)
    assert placed(gpus, "rival") == []


def test_the_hold_of_a_pod_that_tolerates_everything_does_not_pass_the_taint(gpus):
    add_gpu_nodes(gpus, a=1)
    gpus.patch(make.node("a"), {"spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}})
    anywhere = GPU | {"tolerations": [{"operator": "Exists"}]}
    gpus.reserve(make.reservation("first", pod=anywhere))
    second = gpus.create(make.reservation("second", "nobody", pod=anywhere))
    seeker = eventually(lambda: [hold for hold in gpus.holds(second) if unschedulable(hold)])[0]

    gpus.run(make.pod("owner", labels={"app": "owner"}, **anywhere))

    assert not any(map(node_of, gpus.history.of(seeker)))


@pytest.mark.soak
def test_no_node_stays_tainted_when_the_controllers_die_after_each_write(gpus, tmp_path):
    add_gpu_nodes(gpus, a=1, b=1)
    (old,) = gpus.run(make.workload("StatefulSet", "db", **GPU))
    (record := tmp_path / "writes").touch()

    with gpus.down("controllers"), other_controllers(gpus, "controllers", [crashing.__file__, record]):
        job = gpus.create(make.job("move", old))
        gpus.until_phase(gpus.reservation_of(job), "Available", 120)
        gpus.until_phase(job, "Succeeded", 200)
        assert_nothing_is_left(gpus)
        assert_guarded_and_gone(gpus)

    assert sum("/spec/taints" in write for write in record.read_text().splitlines()) >= 3
    assert node_of(gpus.ready_pods("db", 1)[0]) != node_of(old)


def stall(cluster):
    """A move whose replacement waits, on a tainted node, for a hold that does not stop."""
    add_gpu_nodes(cluster, a=1, b=1)
    (old,) = cluster.run(make.workload("StatefulSet", "db", **GPU))
    _, new, hold = cluster.stall_handover(make.job("move", old))
    assert tainted(cluster.get(make.node(node_of(hold))))
    return new, hold


def test_a_pause_finishes_the_handover_and_lifts_the_taint_without_the_controllers(gpus):
    new, hold = stall(gpus)
    rivals(gpus, on=node_of(hold))

    with gpus.down("controllers", serves_again=False):
        gpus.delete(hold, gracePeriodSeconds=0)
        gpus.berth("pause")

        assert not any(map(tainted, gpus.list("Node")))
        assert (node_of(gpus.until(new, ready)), placed(gpus, "rival")) == (node_of(hold), [])
    gpus.berth("resume")
    gpus.sandbox.wait_until_serving()


@pytest.mark.soak
def test_uninstalling_lifts_the_taint(disposable_cluster):
    cluster = disposable_cluster
    cluster.create_all([device_class(), claim_template()])
    new, hold = stall(cluster)
    cluster.sandbox.processes.stop("controllers")
    cluster.delete(hold, gracePeriodSeconds=0)

    cluster.berth("uninstall")

    assert not any(map(tainted, cluster.list("Node")))
    assert node_of(cluster.until(new, ready)) == node_of(hold)


def test_the_pod_stays_if_a_policy_forbids_the_taint(gpus):
    add_gpu_nodes(gpus, a=1, b=1)
    (old,) = gpus.run(make.workload("StatefulSet", "db", **GPU))
    with gpus.down("webhook"):  # No pod is disturbed meanwhile.
        job = gpus.create(make.job("move", old))
        gpus.until_phase(gpus.reservation_of(job), "Available")
        policy, binding = make.admission_policy("no-taints", "!has(object.spec.taints)")
        policy["spec"]["matchConstraints"] = {"resourceRules": [NODE_UPDATES]}
        binding["spec"].pop("matchResources", None)
        gpus.create_all([policy, binding])
        eventually(lambda: refuses_a_taint(gpus))

    gpus.until(job, lambda job: "may not add a taint" in message(job))

    assert not terminating(gpus.get(old))
    gpus.delete(binding)
    gpus.until_phase(job, "Succeeded", 60)


def refuses_a_taint(cluster):
    taints = {"spec": {"taints": [{"key": "any", "effect": "NoSchedule"}]}}
    try:
        cluster.request("PATCH", cluster.path(make.node("a")), taints, MERGE_PATCH, dryRun="All")
    except ApiError:
        return True
    return False


@pytest.mark.soak
def test_an_extended_resource_is_held_whether_a_plugin_or_dra_serves_it(own_sandbox, tmp_path, kubernetes):
    resource = "example.com/gpu"
    with running(tmp_path, Options(0, True, kubernetes, feature_gates="DRAExtendedResource=true")) as box:
        history = History(box.client, {kind: path_of(kind) for kind in ("Pod", "Node", "ResourceClaim")})
        cluster = Cluster(box, history, tmp_path / "unused", "shop")
        cluster.create(device_class(extendedResourceName=resource))
        cluster.add_nodes(make.node("plugin", resources={resource: 1}))
        cluster.run(make.deployment("web", requests={resource: 1}, annotations=SLOW))
        add_gpu_nodes(cluster, dra=1, other=1)
        cluster.cordon("other")

        cluster.berth("drain", "plugin")
        assert node_of(cluster.ready_pods("web", 1)[0]) == "dra"
        cluster.cordon("other", False)
        cluster.berth("drain", "dra")

        assert (node_of(cluster.ready_pods("web", 1)[0]), cluster.fewest_ready("web")) == ("other", 1)
        assert {name(node) for _, node in history.events("Node") if tainted(node)} == {"dra", "other"}
        said = cluster.berth("drain", "other", "--dry-run", status=1).stdout
        assert "does not tolerate" in said
        assert_guarded_and_gone(cluster)
        history.close()


def test_a_cluster_without_devices_is_not_watched_for_them(cluster):
    def watches():
        lines = cluster.client.request("GET", "/metrics").decode().splitlines()
        ours = (
            line for line in lines if line.startswith("apiserver_longrunning_requests") and "resourceslices" in line
        )
        return sum(float(line.rpartition(" ")[2]) for line in ours)

    with cluster.down("controllers"):
        before = eventually(lambda: (count := watches()) == watches() and count)
    cluster.add_nodes(a=1, b=1)
    cluster.berth("migrate", name(cluster.run(make.deployment("web"))[0]))
    assert watches() <= before

    cluster.create(make.pod("claims", **GPU))

    eventually(lambda: watches() > before)


def test_another_handover_does_not_open_a_node_that_is_being_cleared(gpus):
    add_gpu_nodes(gpus, a=2)
    quick, slow = (gpus.run(make.deployment(app, **GPU))[0] for app in ("quick", "slow"))
    gpus.patch(slow, {"metadata": {"annotations": make.slow(stop="never")}})
    gpus.reserve(make.reservation("plain"))
    add_gpu_nodes(gpus, b=1, c=1)
    gpus.create(claim_template("two", request(2)))
    large = gpus.until(gpus.create(make.pod("large", **claiming("two"))), unschedulable)
    rivals(gpus, on="a")
    command = subprocess.Popen(gpus.berth_command("make-room", "large"))
    gpus.until_gone(quick)
    gpus.until(slow, terminating)

    gpus.run(make.pod("owner", labels={"app": "owner"}))
    gpus.delete(slow, gracePeriodSeconds=0)

    assert (node_of(gpus.until(large, ready)), placed(gpus, "rival"), command.wait(30)) == ("a", [], 0)


def test_an_owner_that_is_stuck_stopping_keeps_no_move_out_and_the_taint_ends(gpus):
    gpus.configure(handoverTimeout="3s")
    gpus.add_nodes(a=4)
    gpus.run(make.deployment("web"))
    add_gpu_nodes(gpus, b=1)
    gpus.reserve(make.reservation("room", pod=GPU, allocateOnce=False))
    owner = gpus.run(make.pod("owner", labels={"app": "owner"}, annotations=make.slow(stop="never"), **GPU))
    gpus.delete(owner, gracePeriodSeconds=600)
    gpus.until(make.node("b"), tainted)

    gpus.berth("drain", "a")

    assert tainted(gpus.get(make.node("b")))
    gpus.delete(owner, gracePeriodSeconds=1)
    gpus.until(make.node("b"), lambda node: not tainted(node))
    gpus.delete(owner, gracePeriodSeconds=0)


def test_a_template_that_is_created_again_changes_the_held_device(gpus):
    add_gpu_nodes(gpus, a=[device(model="small"), device(model="large")])
    template = gpus.create(claim_template("picky", request(**having("model", "small"))))
    reservation = gpus.reserve(make.reservation("room", pod=claiming("picky")))

    with gpus.down("controllers"):
        gpus.delete(template)
        gpus.create(claim_template("picky", request(**having("model", "large"))))

    eventually(lambda: held_devices(gpus) == [("a", "gpu-1")])
    gpus.until_phase(reservation, "Available")


def test_a_device_of_either_of_two_classes_is_held_again_after_its_owner(gpus):
    add_gpu_nodes(gpus, a=1)
    gpus.create(device_class("tpu", **where("device.driver == 'tpu.example.com'")))
    either = [{"name": each, "deviceClassName": each} for each in ("tpu", "gpu")]
    gpus.create(claim_template("either", {"name": "any", "firstAvailable": either}))
    gpus.reserve(make.reservation("room", cpu=2, pod=claiming("either"), allocateOnce=False))
    owner = gpus.run(make.pod("owner", labels={"app": "owner"}, **claiming("either")))
    eventually(lambda: not held_devices(gpus))

    gpus.delete(owner)

    eventually(lambda: held_devices(gpus) == [("a", "gpu-0")])


def test_a_hold_comes_to_tolerate_the_taint_of_a_later_node(gpus):
    reservation = gpus.create(make.reservation("room", pod=GPU | {"tolerations": [{"operator": "Exists"}]}))
    eventually(lambda: any(map(unschedulable, gpus.holds())))

    gpus.add_nodes(make.node("a", taints=[{"key": "spot", "effect": "NoSchedule"}]))
    gpus.create(resource_slice("a"))

    gpus.until_phase(reservation, "Available")


def test_an_owner_whose_template_is_missing_keeps_no_other_waiting(gpus):
    add_gpu_nodes(gpus, a=1)
    gpus.reserve(make.reservation("room", pod=GPU))
    gpus.until(gpus.create(make.pod("broken", labels={"app": "owner"}, **claiming("missing"))), waiting_for)

    assert node_of(gpus.run(make.pod("sound", labels={"app": "owner"}, **GPU))) == "a"


def test_room_for_one_more_user_of_a_named_claim_takes_no_device(gpus):
    add_gpu_nodes(gpus, a=1)
    gpus.create(resource_claim("ours"))
    gpus.run(make.deployment("web", **naming("ours")))
    gpus.add_nodes(b=64)

    gpus.berth("reserve", "deployment/web", "--wait")

    assert ([node_of(hold) for hold in gpus.holds()], held_devices(gpus)) == (["a"], [])
