"""A PodMigrationJob from end to end."""

import json

import pytest
import yaml

from tests.support import make
from tests.support.manual import ROOT
from tests.support.read import (
    allocated,
    annotations,
    condition,
    eventually,
    gated,
    message,
    name,
    node_of,
    phase,
    ready,
    terminating,
    uid,
    version,
)

pytestmark = pytest.mark.both_ways

EXAMPLE = ROOT / "examples" / "migration-job.yaml"
MILESTONES = ["ReservationCreated", "ReservationScheduled", "Evicting", "EvictComplete", "Complete"]


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_the_example_moves_a_pod(cluster, kind, tmp_path):
    cluster.add_nodes(a=1, b=1)
    (old,) = cluster.run(make.workload(kind, "web", annotations=make.slow(ready=0.5)), "default")
    example = tmp_path / "job.yaml"
    example.write_text(EXAMPLE.read_text().replace("web-0", name(old)))

    cluster.sandbox.plane.kubectl("apply", "-f", str(example))
    job = cluster.until_phase(yaml.safe_load(example.read_text()), "Succeeded")

    (new,) = cluster.pods("web", "default")
    destination = ({"a", "b"} - {node_of(old)}).pop()
    header, row = (line.split() for line in cluster.kubectl("get", "podmigrationjob").splitlines())
    columns = dict(zip(header, row, strict=True))
    del columns["AGE"]
    assert columns == {
        "NAME": "move-web",
        "PHASE": "Succeeded",
        "STATUS": "Complete",
        "NODE": destination,
        "RESERVATION": uid(job),
        "PODNAMESPACE": "default",
        "POD": name(old),
        "NEWPOD": name(new),
        "TTL": "30m",
        "STEP": "Done",
    }
    for type_ in ("ReservationCreated", "ReservationScheduled", "Eviction", "PodBoundReservation"):
        assert condition(job, type_)["status"] == "True"
    cluster.until_event(job, "Complete")
    assert [e["reason"] for e in cluster.events(job) if e["reason"] in MILESTONES] == MILESTONES

    born = cluster.history.of(new)[0]
    assert gated(born)
    assert json.loads(annotations(born)["berth.dev/reservation-candidates"]) == [uid(job)]
    assert (node_of(new), allocated(new)) == (destination, uid(job))

    def first(obj, check):
        return version(next(filter(check, cluster.history.of(obj))))

    held = first(cluster.reservation_of(job), lambda reservation: phase(reservation) == "Available")
    assert held < first(old, terminating) < first(new, ready) < first(job, lambda job: phase(job) == "Succeeded")
    assert cluster.evictions() == [name(old)]
    assert not cluster.holds()


def test_without_room_the_pod_stays_until_room_appears(cluster):
    cluster.add_nodes(a=1)
    (old,) = cluster.run(make.deployment("web"))
    cluster.add_nodes(small="500m")
    job = cluster.create(make.job("move", old))

    waiting = cluster.until(job, lambda job: "Insufficient cpu" in message(job))
    assert condition(waiting, "ReservationScheduled")["reason"] == "Unschedulable"
    assert cluster.evictions(accepted=False) == []

    cluster.add_nodes(b=1)
    assert node_of(cluster.until_phase(job, "Succeeded")) == "b"


def test_without_room_the_job_times_out_and_frees_everything(cluster):
    cluster.add_nodes(a=1)
    (old,) = cluster.run(make.deployment("web"))
    cluster.add_nodes(small="500m")

    job = cluster.until_phase(cluster.create(make.job("move", old, ttl="3s")), "Failed")

    assert job["status"]["reason"] == "Timeout"
    assert "Insufficient cpu" in message(job)
    eventually(lambda: not cluster.list("Reservation") and not cluster.holds())
    cluster.until(job, lambda job: not job["metadata"].get("finalizers"))
    assert ready(cluster.get(old))
    assert cluster.evictions(accepted=False) == []


def test_evict_directly_reserves_nothing(cluster):
    cluster.add_nodes(a=1)
    (old,) = cluster.run(make.deployment("web", annotations=make.slow(stop=0.5)))

    job = cluster.until_phase(cluster.create(make.job("move", old, mode="EvictDirectly")), "Succeeded")

    assert cluster.get(old) is None
    assert [(c["type"], c["status"]) for c in job["status"]["conditions"]] == [("Eviction", "True")]
    assert cluster.history.events("Reservation") == []


def test_a_paused_job_neither_acts_nor_times_out(cluster):
    cluster.add_nodes(a=2)
    web, other = cluster.run(make.deployment("web", 2))
    unstarted = cluster.create(make.job("unstarted", web, paused=True, ttl="3s"))
    started = cluster.until_phase(cluster.create(make.job("started", other, ttl="4s")), "Running")
    cluster.patch(started, {"spec": {"paused": True}})
    cluster.until(started, lambda job: job["status"].get("reason") == "Paused")
    cluster.add_nodes(b=2)

    cluster.pass_time(5)
    assert [phase(cluster.get(job)) for job in (unstarted, started)] == ["Pending", "Running"]
    assert cluster.evictions(accepted=False) == []

    for job in (started, unstarted):
        cluster.patch(job, {"spec": {"paused": False}})
        cluster.until_phase(job, "Succeeded")


def test_nothing_is_evicted_while_the_webhook_is_down(cluster):
    cluster.add_nodes(a=1, b=1)
    (old,) = cluster.run(make.deployment("web"))

    with cluster.down("webhook"):
        job = cluster.create(make.job("move", old))
        cluster.until(job, lambda job: "not reaching the webhook" in message(job))
        assert cluster.evictions(accepted=False) == []
        cluster.run(make.pod("unrelated", cpu=0))

    cluster.until_phase(job, "Succeeded")
