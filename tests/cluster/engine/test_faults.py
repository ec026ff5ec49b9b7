"""Breaking Berth and its surroundings, and checking the promises from the tests' own watch."""

import os
import random
import signal

import pytest

from berth.api.config import HoldConfig
from berth.kube.election import LEASE_SECONDS
from berth.move.preflight import webhook_doubt
from tests.support import crashing, make
from tests.support.faults import assert_nothing_is_left, frozen, is_ready, leader, other_controllers, send
from tests.support.read import (
    allocated,
    annotations,
    eventually,
    gated,
    name,
    node_of,
    phase,
    ready,
    terminating,
    unschedulable,
)

OWNER = {"app": "owner"}


@pytest.mark.parametrize("plan", [{}, {"berth.dev/planned-node": "b"}], ids=["sought", "planned"])
@pytest.mark.parametrize("mode", ["ReservationFirst", "Surge"])
def test_the_controllers_die_after_each_write_of_a_move_and_its_handovers(cluster, mode, plan, tmp_path):
    (old,) = cluster.crowd(1)
    cluster.add_nodes(b=1)
    (record := tmp_path / "writes").touch()

    with cluster.down("controllers"), other_controllers(cluster, "controllers", [crashing.__file__, record]):
        job = cluster.create(make.job("move", old, annotations=plan, mode=mode))
        cluster.until_phase(cluster.reservation_of(job), "Available", 120)
        stranger = cluster.create(make.pod("stranger", on="b"))
        cluster.until_phase(job, "Succeeded", 120)
        assert_nothing_is_left(cluster)

    assert len(record.read_text().splitlines()) > (15 if plan else 20)
    assert cluster.evictions() == [name(old)]
    assert (node_of(cluster.pods("app-0")[0]), node_of(cluster.get(stranger))) == ("b", None)
    assert cluster.fewest_ready("app-0") == (mode == "Surge")


@pytest.mark.soak
def test_the_controllers_die_after_each_write_for_a_shared_reservation(cluster, tmp_path):
    cluster.add_nodes(a=3)
    (record := tmp_path / "writes").touch()

    with cluster.down("controllers"), other_controllers(cluster, "controllers", [crashing.__file__, record]):
        reservation = cluster.until_phase(
            cluster.create(make.reservation("room", cpu=3, allocateOnce=False)), "Available"
        )
        stranger = cluster.until(cluster.create(make.pod("stranger")), unschedulable)
        for number, remainder in ((1, ["2"]), (2, ["1"])):
            owner = cluster.until(cluster.create(make.pod(f"owner-{number}", labels=OWNER)), ready, 120)
            assert allocated(owner) == "room"
            eventually(lambda remainder=remainder: cluster.held(reservation) == remainder, 120)

    assert len(record.read_text().splitlines()) > 10
    assert not node_of(cluster.get(stranger))


def test_a_leader_that_is_told_to_end_frees_the_lease_for_the_standby(cluster):
    with cluster.down("controllers"), other_controllers(cluster, "controllers"):
        eventually(lambda: is_ready(cluster, "other") and cluster.metric("berth_leader", "other"))
        with other_controllers(cluster, "standby", part="standby"):
            eventually(lambda: is_ready(cluster, "standby"))
            send(cluster, "other", signal.SIGTERM)
            eventually(lambda: leader(cluster) == "standby", LEASE_SECONDS - 5)  # Before the Lease could run out.
            send(cluster, "standby", signal.SIGTERM)
            eventually(lambda: not leader(cluster))


@pytest.mark.parametrize("fate", ["killed", "frozen"])
def test_a_second_replica_takes_over_and_nothing_is_done_twice(cluster, fate):
    (old,) = cluster.crowd(1)
    job = cluster.until_phase(cluster.create(make.job("move", old)), "Running")

    with other_controllers(cluster, "other"):
        cluster.pass_time(3)
        with cluster.down("controllers", serves_again=False) if fate == "killed" else frozen(cluster, "controllers"):
            cluster.add_nodes(b=1)
            eventually(lambda: leader(cluster) == "other", 20)
        cluster.until_phase(job, "Succeeded")
        assert_nothing_is_left(cluster)
    eventually(lambda: leader(cluster) == "controllers")
    cluster.sandbox.wait_until_serving()

    assert cluster.evictions(accepted=False) == [name(old)]


@pytest.mark.with_extender
@pytest.mark.parametrize("part", ["webhook", "extender"])
def test_with_a_server_hanging_pods_are_scheduled_and_room_stays_held(cluster, part):
    cluster.add_nodes(a=2)
    cluster.reserve(make.reservation("room"))

    with frozen(cluster, part):
        cluster.run(make.pod("first"))
        cluster.until(cluster.create(make.pod("second")), unschedulable)
        assert allocated(cluster.run(make.pod("owner", labels=OWNER))) == "room"


@pytest.mark.parametrize("part", ["kube-scheduler", pytest.param("kube-apiserver", marks=pytest.mark.soak)])
def test_the_control_plane_restarts_in_mid_handover(cluster, part):
    (old,) = cluster.crowd(1)
    cluster.add_nodes(b=1)
    job, new, hold = cluster.stall_handover(make.job("move", old, mode="Surge"))

    with cluster.down(part):
        if part == "kube-apiserver":
            for process in cluster.sandbox.berth.parts:
                eventually(lambda process=process: not is_ready(cluster, process))
    stranger = cluster.until(cluster.create(make.pod("stranger", on="b")), unschedulable)
    nudged = annotations(cluster.get(new)).get("berth.dev/nudged-at")
    cluster.until(new, lambda pod: annotations(pod).get("berth.dev/nudged-at") != nudged)
    cluster.delete(hold, gracePeriodSeconds=0)

    cluster.until_phase(job, "Succeeded")
    assert (cluster.fewest_ready("app-0"), node_of(cluster.get(stranger))) == (1, None)
    assert_nothing_is_left(cluster)


@pytest.mark.parametrize("steering", ["nominate", "pin"])
@pytest.mark.parametrize("when", ["gated", "lifted"])
def test_the_reserved_node_vanishes(cluster, steering, when):
    cluster.configure(**({"steering": steering} if steering == "pin" else {}))
    (old,) = cluster.crowd(1)
    cluster.add_nodes(b=1)
    job, new, hold = cluster.stall_handover(make.job("move", old))
    cluster.cordon("a")
    cluster.add_nodes(c=1)

    with cluster.down("kube-scheduler"):
        if when == "lifted":
            cluster.delete(hold, gracePeriodSeconds=0)
            cluster.until(new, lambda pod: not gated(pod))
        cluster.delete(make.node("b"))
        cluster.delete(hold, gracePeriodSeconds=0)

    assert node_of(cluster.ready_pods("app-0", 1)[0]) == "c"
    job = cluster.until(job, lambda job: phase(job) != "Running")
    assert (phase(job) == "Succeeded") == bool(allocated(cluster.pods("app-0")[0]))
    assert_nothing_is_left(cluster)


@pytest.mark.soak
def test_certificates_and_their_authority_rotate_with_no_failed_call(disposable_cluster):
    cluster = disposable_cluster
    cluster.configure(certificates={"lifetime": "9s", "authorityLifetime": "30s"})
    first = cluster.sandbox.berth.certificates()["ca.key"]
    cluster.kubectl("-n", "berth-system", "patch", "secret", "berth-certificates", "-p", '{"data":null}')
    eventually(lambda: cluster.sandbox.berth.certificates().get("ca.key", first) != first)
    cluster.pass_time(2)
    cluster.sandbox.wait_until_serving()
    seen = set()

    def rotated_twice():
        assert webhook_doubt(cluster.sandbox.client, HoldConfig()) == ""
        seen.add(cluster.sandbox.berth.certificates()["ca.key"])
        return len(seen) == 3

    eventually(rotated_twice, 70)


@pytest.mark.soak
@pytest.mark.with_extender
def test_random_moves_churn_and_kills_break_no_promise(cluster):
    dice = random.Random(int(os.environ.get("SEED", "1")))
    cluster.add_nodes(a=6, b=6, c=6)
    apps = [f"app-{n}" for n in range(6)]
    for app in apps:
        cluster.run(make.deployment(app, annotations=make.slow(ready=0.3, stop=0.3)))
    cluster.run(make.workload("StatefulSet", "db", 2))

    for step in range(int(os.environ.get("STEPS", "60"))):
        action = dice.choices(["move", "abort", "churn", "kill", "wait"], [6, 1, 3, 1, 2])[0]
        if action == "move" and (pods := [p for p in cluster.pods(dice.choice([*apps, "db"])) if ready(p)]):
            cluster.create(make.job(f"move-{step}", dice.choice(pods), mode="Auto", ttl="10s"))
        elif action == "abort" and (jobs := cluster.list("PodMigrationJob")):
            cluster.delete(jobs[-1])
        elif action == "churn":
            churn = [pod for pod in cluster.pods("churn") if not terminating(pod)]
            for pod in churn[2:]:
                cluster.delete(pod)
            cluster.create(make.pod(f"churn-{step}", cpu=dice.randint(1, 3), labels={"app": "churn"}))
        elif action == "kill":
            cluster.restart(dice.choice(cluster.sandbox.berth.parts))
        elif action == "wait":
            cluster.pass_time(1)

    eventually(lambda: all(job.get("status", {}).get("completionTime") for job in cluster.list("PodMigrationJob")), 120)
    assert_nothing_is_left(cluster)
    assert [cluster.fewest_ready(app) for app in apps] == [1] * len(apps)
    surged = [pod for pod in cluster.evictions() if not pod.startswith("db-")]
    assert len(surged) == len(set(surged)) > 0
    for pod in cluster.pods("churn"):
        cluster.delete(pod)
    cluster.ready_pods("db", 2)
