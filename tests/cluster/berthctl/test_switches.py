"""`berth pause` and `berth uninstall` in the middle of a move."""

import subprocess

import pytest

from berth.api import keys
from tests.support import make
from tests.support.chart import rendered
from tests.support.read import annotations, eventually, gated, labels, name, node_of, terminating, uid

RECREATE = {"spec": {"strategy": {"type": "Recreate"}}}
SLOW_TO_STOP = {"annotations": make.slow(stop="never"), "terminationGracePeriodSeconds": 300}


def evicted(cluster, kind, **fields):
    """A pod that stops only when it is force-deleted. Its replacement's only room is on b, and a stranger wants it."""
    cluster.add_nodes(a=1)
    (old,) = cluster.run(make.workload(kind, "db", **SLOW_TO_STOP, **fields))
    cluster.cordon("a")
    cluster.add_nodes(b=1)
    cluster.create(make.job("move", old))
    cluster.until(old, terminating)
    return old, cluster.create(make.pod("stranger"))


def successor_of(cluster, old):
    return eventually(lambda: next((pod for pod in cluster.pods("db") if uid(pod) != uid(old)), None))


def start(cluster, *arguments, **how):
    command = cluster.berth_command(*arguments, **how)
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def until_it_waits(command):
    assert any(line.startswith("Waiting:") for line in command.stderr)


def test_a_pause_keeps_a_recreate_deployments_pods_apart(cluster):
    old, stranger = evicted(cluster, "Deployment", **RECREATE)
    first = successor_of(cluster, old)

    assert f"{name(first)} must not start until" in cluster.berth("pause").stdout
    assert gated(cluster.get(first))
    cluster.delete(first)
    second = eventually(lambda: next((p for p in cluster.pods("db") if uid(p) not in (uid(old), uid(first))), None))
    cluster.pass_time(1)
    assert gated(cluster.get(second))

    cluster.delete(old, gracePeriodSeconds=0)
    assert (node_of(cluster.until(second, node_of)), node_of(cluster.get(stranger))) == ("b", None)


@pytest.mark.soak
def test_without_controllers_a_pause_finishes_the_move_itself(cluster):
    old, stranger = evicted(cluster, "Deployment", **RECREATE)
    new = successor_of(cluster, old)

    with cluster.down("controllers", serves_again=False), start(cluster, "pause") as pause:
        until_it_waits(pause)
        assert gated(cluster.get(new))
        cluster.delete(old, gracePeriodSeconds=0)
        assert pause.wait() == 0, pause.stderr.read()
        assert (node_of(cluster.get(new)), node_of(cluster.get(stranger))) == ("b", None)

    cluster.berth("resume")
    cluster.until_phase(make.job("move", old), "Succeeded")


def as_helms_hook(cluster):
    documents = rendered()
    roles = (documents.get((kind, "berth-uninstall"), {"rules": []}) for kind in ("ClusterRole", "Role"))
    rules = (rule for role in roles for rule in role["rules"])
    return cluster.kubeconfig_with(*sorted(rules, key=lambda rule: "resourceNames" in rule))


@pytest.mark.parametrize(
    ("kind", "controllers"),
    [
        ("StatefulSet", "gone"),
        pytest.param("StatefulSet", "running", marks=pytest.mark.soak),
        pytest.param("Deployment", "gone", marks=pytest.mark.soak),
    ],
)
def test_uninstall_gives_an_evicted_pods_replacement_its_room_or_removes_nothing(disposable_cluster, kind, controllers):
    cluster = disposable_cluster
    hook = as_helms_hook(cluster)
    old, stranger = evicted(cluster, kind, **RECREATE if kind == "Deployment" else {})
    if controllers == "gone":
        cluster.sandbox.processes.stop("controllers")

    refusal = cluster.berth("uninstall", "--timeout=1s", status=1, kubeconfig=hook)
    assert (refusal.stdout, name(old) in refusal.stderr, len(cluster.holds())) == ("", True, 1)
    assert "was not paused" in cluster.berth("resume").stdout

    with start(cluster, "uninstall", kubeconfig=hook) as uninstall:
        until_it_waits(uninstall)
        assert not any(node_of(pod) == "b" for pod in cluster.list("Pod"))
        cluster.delete(old, gracePeriodSeconds=0)
        assert uninstall.wait() == 0, uninstall.stderr.read()

    assert (node_of(successor_of(cluster, old)), node_of(cluster.get(stranger))) == ("b", None)
    assert (cluster.marks_of_berth(), cluster.holds()) == ([], [])


@pytest.mark.soak
def test_uninstall_goes_on_past_pods_that_somebody_has_changed(disposable_cluster):
    cluster = disposable_cluster
    relabelled, garbled, guarded = cluster.crowd(3)
    cluster.add_nodes(b=3)
    for pod in (relabelled, garbled, guarded):
        cluster.move_slowly(make.job(name(pod), pod, mode="Surge"))
    waiting = cluster.create(make.pod("waiting", cpu=0, annotations={keys.AFFINITY: "{}"}))
    cluster.sandbox.processes.stop("controllers")
    cluster.patch(relabelled, {"metadata": {"labels": {"app": "debug"}}})
    cluster.patch(garbled, {"metadata": {"annotations": {keys.RELEASED: "{"}}})
    policy, binding = make.admission_policy("frozen", f"!(request.name in ['canary', '{name(guarded)}'])")
    policy["spec"]["matchConstraints"]["resourceRules"][0]["operations"] = ["CREATE", "UPDATE"]
    del binding["spec"]["matchResources"]
    frozen = cluster.create_all([policy, binding])
    eventually(lambda: cluster.refusal_of(make.pod("canary")))

    assert name(guarded) in cluster.berth("uninstall", status=1).stderr

    assert (cluster.holds(), gated(cluster.get(waiting))) == ([], False)
    assert (labels(cluster.get(relabelled)), annotations(cluster.get(relabelled))) == ({"app": "debug"}, {})
    assert list(map(uid, cluster.ready_pods("app-1", 1))) == [uid(garbled)]
    for obj in frozen:
        cluster.delete(obj)
    eventually(lambda: not cluster.refusal_of(make.pod("canary")))
    cluster.berth("uninstall")
    assert list(map(uid, cluster.ready_pods("app-2", 1))) == [uid(guarded)]
    assert cluster.marks_of_berth() == [keys.AFFINITY]


@pytest.mark.soak
def test_uninstall_uncordons_what_a_standing_consolidation_has_emptied_and_no_other_node(disposable_cluster):
    cluster = disposable_cluster
    cluster.add_nodes(a=1, b=1, mended=1)
    cluster.berth("drain", "mended")
    standing = cluster.create(make.consolidation(after="1s", keepFree=0))
    cluster.until(standing, lambda each: each.get("status", {}).get("freed"))

    cluster.berth("uninstall")

    assert [name(node) for node in cluster.list("Node") if node["spec"].get("unschedulable")] == ["mended"]
