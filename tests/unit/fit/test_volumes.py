"""What a node's storage, and the other users of a disk, say against a move."""

import pytest

from berth.plan.drain_pods import DrainOptions
from berthctl.forecasting import forecast_drain
from tests.support import make

DRIVER = "disks.example.com"
OLD_ZONE = "failure-domain.beta.kubernetes.io/zone"
BOUND = {"phase": "Bound"}


def forecast(stage):
    return forecast_drain(stage.snapshot, DrainOptions(("a",)), stage.config, stage.now)


def add_volume(stage, *modes, labels=None):
    volume, claim = make.volume("disk", labels=labels), make.claim("data", volumeName="disk")
    for manifest, status in ((volume, None), (claim, BOUND)):
        manifest["spec"]["accessModes"] = list(modes or ["ReadWriteOnce"])
        stage.add(manifest, status)


def mounting(read_only=False):
    return [{"name": "data", "persistentVolumeClaim": {"claimName": "data", "readOnly": read_only}}]


@pytest.mark.parametrize(
    ("modes", "read_only", "shareable"),
    [
        (["ReadWriteOnce"], True, False),
        (["ReadWriteOnce", "ReadOnlyMany"], False, False),
        (["ReadWriteOnce", "ReadOnlyMany"], True, True),
        (["ReadOnlyMany"], False, True),
        (["ReadWriteOnce", "ReadWriteMany"], False, True),
    ],
)
def test_one_answer_to_whether_two_nodes_can_have_a_volume(stage, modes, read_only, shareable):
    add_volume(stage, *modes)
    stage.serving(volumes=mounting(read_only))
    assert (forecast(stage)[0].mode == "Surge") == shareable

    stage.add(make.pod("zealot", nodeName="a", volumes=mounting(read_only)))
    assert (forecast(stage)[0].result == "would move") == shareable


@pytest.mark.parametrize(
    "disk",
    [
        {"iscsi": {"iqn": "one", "lun": 0}},
        {"rbd": {"monitors": ["m"], "pool": "rbd", "image": "one"}},
        {"fc": {"wwids": ["one"]}},
        {"gcePersistentDisk": {"pdName": "one"}},
    ],
)
@pytest.mark.parametrize("other_user_on", ["a", "b", None])
def test_an_inline_disk_has_one_writer(stage, disk, other_user_on):
    stage.serving(volumes=[{"name": "disk", **disk}])
    if other_user_on:
        stage.add(make.pod("zealot", nodeName=other_user_on, volumes=[{"name": "same", **disk}]))
    row = forecast(stage)[0]
    assert (row.mode, row.result) == ("ReservationFirst", "blocked" if other_user_on else "would move")


@pytest.mark.parametrize(
    ("on_volume", "on_node", "fits"),
    [
        (OLD_ZONE, {OLD_ZONE: "1"}, True),
        (OLD_ZONE, {make.ZONE: "1"}, True),
        (OLD_ZONE, {OLD_ZONE: "2", make.ZONE: "1"}, False),
        (make.ZONE, {OLD_ZONE: "1"}, False),
        (make.ZONE, {}, True),
    ],
)
def test_zone_labels_are_read_as_the_scheduler_reads_them(stage, on_volume, on_node, fits):
    add_volume(stage, labels={on_volume: "1"})
    stage.patch(stage.snapshot.nodes.get("b"), metadata={"labels": on_node})
    stage.serving(volumes=mounting())
    assert (forecast(stage)[0].result == "would move") == fits


@pytest.mark.parametrize("volumes", [mounting(), [{"name": "secrets", "csi": {"driver": DRIVER}}]])
@pytest.mark.parametrize(
    ("drivers", "opts_in", "fits"),
    [([DRIVER], False, True), (["other"], False, False), ([], False, False), (None, False, True), (None, True, False)],
)
def test_a_node_without_the_driver_is_no_destination(stage, volumes, drivers, opts_in, fits):
    add_volume(stage)
    stage.add(make.csi_driver(DRIVER, preventPodSchedulingIfMissing=opts_in))
    if drivers is not None:
        stage.add({"kind": "CSINode", "metadata": {"name": "b"}, "spec": {"drivers": [{"name": d} for d in drivers]}})
    pod = stage.serving(volumes=volumes)

    assert (forecast(stage)[0].result == "would move") == fits
    stage.move(pod)
    (seeker,) = stage.holds()
    assert seeker.spec.affinity.node_affinity.required.matches("b", {}) == fits


def with_capacity(stage, publishes=True, **capacity):
    stage.add(make.csi_driver(DRIVER, storageCapacity=publishes))
    stage.add(make.storage_class("lvm", "WaitForFirstConsumer"))
    return stage.add(make.storage_capacity("lvm", "b", **capacity))


@pytest.mark.parametrize(
    ("capacity", "sizes", "fits"),
    [
        ({"capacity": "500Gi"}, ["500Gi"], True),
        ({"capacity": "10Gi"}, ["500Gi"], False),
        ({"capacity": "10Gi", "publishes": False}, ["500Gi"], True),
        ({"capacity": "900Gi", "maximumVolumeSize": "100Gi"}, ["500Gi"], False),
        ({"maximumVolumeSize": "500Gi"}, ["500Gi"], True),
        ({}, ["1Gi"], False),
        ({"capacity": "900Gi"}, ["500Gi", "500Gi"], False),
    ],
)
def test_new_volumes_need_capacity(stage, capacity, sizes, fits):
    with_capacity(stage, **capacity)
    stage.serving(kind="StatefulSet", volumes=make.scratch("lvm", *sizes))
    assert (forecast(stage)[0].result == "would move") == fits


def test_two_moves_do_not_count_on_the_same_capacity(stage):
    pool = with_capacity(stage, capacity="900Gi")
    pods = [stage.serving(name, "StatefulSet", volumes=make.scratch("lvm", "500Gi")) for name in ("one", "two")]
    assert [row.result for row in forecast(stage)] == ["would move", "blocked"]

    stage.with_room(pods[0], "one")
    second = stage.reservation_of(stage.move(pods[1], "two"))

    def may_go_to_b():
        return stage.snapshot.holds(second.uid)[0].spec.affinity.node_affinity.required.matches("b", {})

    assert (stage[pods[0]].terminating, may_go_to_b()) == (True, False)
    stage.patch(pool, capacity="1Ti")
    assert may_go_to_b()


def test_when_capacity_shrinks_the_later_move_gives_way(stage):
    pool = with_capacity(stage, capacity="1100Gi")
    pods = [stage.serving(name, "StatefulSet", volumes=make.scratch("lvm", "500Gi")) for name in ("one", "two")]
    jobs = [stage.with_room(pod, pod.name) for pod in pods]
    stage.patch(pool, capacity="600Gi")
    assert [stage.reservation_of(job).node for job in jobs] == ["b", ""]


@pytest.mark.parametrize("registers", [True, False])
def test_a_node_that_was_added_for_the_move_has_time_for_its_driver(stage, registers):
    add_volume(stage)
    pod = stage.serving(kind="StatefulSet", volumes=mounting())
    room = stage.reservation_of(stage.move(pod))
    stage.advance(60)
    stage.add_node("new")
    drivers = stage.add({"kind": "CSINode", "metadata": {"name": "new"}, "spec": {"drivers": []}})
    assert (stage.place(room, "new").node, stage[pod].active) == ("new", True)

    if registers:
        stage.patch(drivers, spec={"drivers": [{"name": DRIVER}]})
    stage.advance(301)

    assert (stage[room].node, stage[pod].active) == (("new", False) if registers else ("", True))
