"""From the first release, with its own code and manifests, to the present."""

import subprocess

import pytest

import manifests
from manifests.rendering import render
from tests.support import make
from tests.support.evicting import INTERCEPT, evict
from tests.support.manual import ROOT
from tests.support.read import allocated, eventually, message, node_of, uid

FIRST_RELEASE = "083eb2e936f866fbdcec9b1f2137d7ba7cc101a8"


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


@pytest.mark.soak
def test_moves_in_flight_and_held_room_come_through(disposable_cluster, tmp_path):
    cluster = disposable_cluster
    subprocess.run(f"git archive {FIRST_RELEASE} | tar -x -C {tmp_path}", shell=True, check=True, cwd=ROOT)
    remove(cluster)
    install(cluster, tmp_path)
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
