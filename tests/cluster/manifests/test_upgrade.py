"""From earlier releases, with their own code and manifests, to the present."""

import subprocess

import pytest

import manifests
from manifests.rendering import render
from tests.support import make
from tests.support.evicting import INTERCEPT, evict
from tests.support.faults import assert_nothing_is_left
from tests.support.manual import ROOT
from tests.support.read import allocated, eventually, message, node_of, terminating, uid

FIRST_RELEASE = "083eb2e936f866fbdcec9b1f2137d7ba7cc101a8"
LAST_RELEASE = "46a97343ffd87432b8f38b3602a0830a1d807a2a"


def remove(cluster):
    for part in cluster.sandbox.berth.parts:
        cluster.sandbox.processes.stop(part)
    objects = [each for each in render(manifests.BASE, "image") if each["kind"] != "Namespace"]
    cluster.sandbox.plane.kubectl("delete", "--ignore-not-found", "--filename=-", documents=objects)


def install(cluster, source):
    """As the manual has it: apply the manifests, and so replace the processes."""
    box = cluster.sandbox
    box.berth.take_from(source)
    box.berth.apply(None)
    for part in box.berth.parts:
        box.processes.stop(part)
    box.berth.start(None)
    box.wait_until_serving()


def go_back_to(release, cluster, folder):
    archive = subprocess.run(["git", "archive", release], capture_output=True, cwd=ROOT)
    if archive.returncode:
        pytest.skip(f"this checkout lacks the commit {release}")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    remove(cluster)
    install(cluster, folder)


def test_the_last_releases_jobs_and_drain_finish(disposable_cluster, tmp_path):
    cluster = disposable_cluster
    go_back_to(LAST_RELEASE, cluster, tmp_path)
    (surging,) = cluster.crowd(1)
    cluster.add_nodes(b=1)
    surge, new = cluster.move_slowly(make.job("surge", surging, mode="Surge"))
    cluster.cordon("a")
    cluster.add_nodes(c=2)
    cluster.run(make.workload("StatefulSet", "db", 1, annotations=make.slow(stop="never")))
    cluster.run(make.deployment("web"))
    (db,) = cluster.pods("db")
    cluster.add_nodes(d=1)
    evicting = cluster.create(make.job("evicting", db))
    cluster.until(db, terminating)
    drain = cluster.create(make.drain("c"))
    eventually(lambda: any("Insufficient" in message(job) for job in cluster.list("PodMigrationJob")))
    assert not any("step" in job["status"]["move"] for job in cluster.list("PodMigrationJob"))

    install(cluster, ROOT)

    for job, step in ((surge, "Surging"), (evicting, "Replacing")):
        cluster.until(job, lambda job, step=step: job["status"]["move"].get("step") == step)
    cluster.patch(new, {"metadata": {"annotations": make.slow(ready=0)}})
    cluster.delete(db, gracePeriodSeconds=0)
    cluster.add_nodes(e=1)
    for each in (surge, evicting, drain):
        cluster.until_phase(each, "Succeeded")
    assert [node_of(cluster.ready_pods(app, 1)[0]) for app in ("app-0", "db", "web")] == ["b", "d", "e"]
    assert [cluster.fewest_ready(app) for app in ("app-0", "web")] == [1, 1]
    assert_nothing_is_left(cluster)


@pytest.mark.soak
def test_moves_in_flight_and_held_room_come_through(disposable_cluster, tmp_path):
    cluster = disposable_cluster
    go_back_to(FIRST_RELEASE, cluster, tmp_path)
    surging, waiting, intercepted = cluster.crowd(3, labels=INTERCEPT)
    cluster.add_nodes(b=2)
    reservation = cluster.reserve(make.reservation("room"))
    surge, new = cluster.move_slowly(make.job("surge", surging, mode="Surge"))
    job = cluster.until(cluster.create(make.job("waiting", waiting)), lambda job: "Insufficient" in message(job))
    (keeper,), authority = cluster.holds(reservation), cluster.sandbox.berth.certificates()["ca.crt"]
    assert "berth_drains" not in cluster.sandbox.berth.health("controllers", "metrics")
    assert "nodedrains" not in cluster.kubectl("get", "customresourcedefinitions")

    install(cluster, ROOT)

    assert (list(map(uid, cluster.holds(reservation))), cluster.sandbox.berth.certificates()["ca.crt"]) == (
        [uid(keeper)],
        authority,
    )
    cluster.patch(new, {"metadata": {"annotations": make.slow(ready=0)}})
    cluster.until_phase(surge, "Succeeded")
    cluster.add_nodes(c=2)
    assert node_of(cluster.until_phase(job, "Succeeded")) == "c"
    assert allocated(cluster.run(make.pod("owner", labels={"app": "owner"}))) == "room"
    eventually(lambda: evict(cluster, intercepted)[0] == 404)
    assert [cluster.fewest_ready(app) for app in ("app-0", "app-2")] == [1, 1]
    cluster.berth("drain", "a")
