"""Who gets a Reservation. "Case N" is the scenario of that number among Koordinator's end-to-end tests."""

import json

import pytest

from tests.support import make
from tests.support.read import (
    AFFINITY,
    allocated,
    condition,
    gated,
    name,
    node_of,
    owners,
    ready,
    uid,
    unschedulable,
    waiting_for,
)

OWNER = {"app": "owner"}
ORDER = "scheduling.koordinator.sh/reservation-order"


def demanding(name, /, labels=OWNER, **affinity):
    return make.pod(name, labels=labels, annotations={AFFINITY: json.dumps(affinity)})


@pytest.mark.both_ways
def test_one_owner_spends_it_for_good(cluster):
    """Cases 1, 14, 15, 16 and 17."""
    cluster.add_nodes(a=4, b=4, c=4)
    size = {"cpu": "1", "memory": "1Gi"}
    reservation = cluster.reserve(
        make.reservation("room", "custom", pod={"requests": size, "affinity": make.only_on(make.HOST, "b")})
    )
    assert [(c["type"], c["status"], c["reason"]) for c in reservation["status"]["conditions"]] == [
        ("Scheduled", "True", "Scheduled"),
        ("Ready", "True", "Available"),
    ]
    assert allocated(cluster.run(make.pod("stranger", requests=size, on="b"))) is None
    assert owners(cluster.get(reservation)) == []

    owner = cluster.run(make.pod("owner", requests=size, labels={"app": "custom"}))

    status = cluster.until_phase(reservation, "Succeeded")["status"]
    assert node_of(owner) == status["nodeName"] == "b"
    record = json.loads(owner["metadata"]["annotations"]["scheduling.koordinator.sh/reservation-allocated"])
    assert record == {"name": "room", "uid": uid(reservation)}
    assert status["allocatable"] == status["allocated"] == size
    assert status["currentOwners"] == [{"namespace": cluster.namespace, "name": "owner", "uid": uid(owner)}]

    cluster.delete(owner)
    cluster.until_gone(owner)
    assert allocated(cluster.run(make.pod("second", labels={"app": "custom"}))) is None
    assert cluster.get(reservation)["status"] == status
    assert cluster.holds() == []


@pytest.mark.both_ways
def test_a_stranger_cannot_have_or_preempt_reserved_room(cluster):
    """Case 3."""
    cluster.add_nodes(make.node("a", resources={make.FAKE: 1000}))
    cluster.create(make.priority_class("highest", 1_000_000_000))
    reservation = cluster.reserve(make.reservation("room", pod={"requests": {make.FAKE: 1000}}))

    cluster.until(
        cluster.create(make.pod("stranger", requests={make.FAKE: 1000}, priorityClassName="highest")), unschedulable
    )

    assert cluster.held(reservation, make.FAKE) == ["1k"]


def test_owners_by_object_and_by_all_parts_of_an_entry(cluster):
    cluster.add_nodes(a=8)
    entry = {"object": {"namespace": cluster.namespace, "name": "chosen"}, "labelSelector": make.selector("owner")}
    cluster.reserve(make.reservation("room", allocateOnce=False, cpu=4, owners=[entry, {"object": {"name": "other"}}]))

    assert allocated(cluster.run(make.pod("unnamed", labels=OWNER))) is None
    assert allocated(cluster.run(make.pod("chosen", labels=OWNER), "default")) is None
    assert allocated(cluster.run(make.pod("chosen", labels=OWNER))) == "room"
    assert allocated(cluster.run(make.pod("other"))) == "room"


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "ReplicaSet"])
def test_owners_by_controller(cluster, kind):
    cluster.add_nodes(a=8)
    workload = cluster.create(make.workload(kind, "web", 0))
    controller = {
        "apiVersion": "apps/v1",
        "kind": kind,
        "name": "web",
        "uid": uid(workload),
        "namespace": cluster.namespace,
    }
    cluster.reserve(make.reservation("room", owners=[{"controller": controller}]))
    assert allocated(cluster.run(make.workload(kind, "web-too"))[0]) is None

    cluster.patch(workload, {"spec": {"replicas": 1}})

    assert allocated(cluster.ready_pods("web", 1)[0]) == "room"


def test_a_cronjob_owns_the_pods_of_its_jobs(cluster):
    cluster.add_nodes(a=8)
    for app in ("nightly", "other"):
        template = make.template(labels={"app": app}, restartPolicy="Never")
        spec = {"schedule": "0 0 1 1 *", "suspend": True, "jobTemplate": {"spec": {"template": template}}}
        cluster.create({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": app}, "spec": spec})
    cluster.reserve(make.reservation("room", owners=[{"controller": {"kind": "CronJob", "name": "nightly"}}]))

    for app, expected in (("other", None), ("nightly", "room")):
        cluster.kubectl("create", "job", f"by-hand-{app}", f"--from=cronjob/{app}")
        assert allocated(cluster.ready_pods(app, 1)[0]) == expected


@pytest.mark.both_ways
def test_affinity_by_name_selector_and_terms(cluster):
    """Case 5."""
    cluster.add_nodes(make.node("a", 8, {make.ZONE: "east"}), make.node("b", 8, {make.ZONE: "west"}))
    for reservation, node, tier in (
        ("one", "a", "gold"),
        ("two", "a", "tin"),
        ("three", "b", "tin"),
        ("four", "a", "lead"),
    ):
        cluster.reserve(make.reservation(reservation, labels={"tier": tier}, pod={"on": node}))

    def terms(value):
        return {make.REQUIRED: {"reservationSelectorTerms": make.node_terms("tier", value)["nodeSelectorTerms"]}}

    wrong = cluster.create(demanding("wrong", **terms("silver")))
    assert allocated(cluster.run(demanding("by-name", name="four"))) == "four"
    assert (
        allocated(cluster.run(demanding("by-selector", reservationSelector={"tier": "tin", make.ZONE: "west"})))
        == "three"
    )
    assert allocated(cluster.run(demanding("by-terms", **terms("tin")))) == "two"
    assert gated(cluster.until(wrong, lambda pod: "no Reservation matches" in waiting_for(pod)))


def test_the_lowest_order_wins_and_then_the_tightest_fit(cluster):
    cluster.add_nodes(a=20)
    for reservation, cpu, order in (("loose", 3, "0"), ("tight", 1, "junk"), ("second", 2, "20"), ("first", 4, "3")):
        cluster.reserve(make.reservation(reservation, cpu=cpu, labels={ORDER: order}))

    got = [allocated(cluster.run(make.pod(f"p{n}", labels=OWNER))) for n in range(4)]

    assert got == ["first", "second", "tight", "loose"]


def test_an_ignoring_pod_is_never_an_owner(cluster):
    cluster.add_nodes(a=1)
    reservation = cluster.reserve(make.reservation("room"))

    pod = cluster.create(make.pod("p", labels=OWNER | {"scheduling.koordinator.sh/reservation-ignored": "true"}))

    cluster.until(pod, unschedulable)
    assert allocated(cluster.run(make.pod("owner", labels=OWNER))) == name(reservation)
    assert not any(gated(seen) or allocated(seen) for seen in cluster.history.of(pod))


def test_exact_match(cluster):
    cluster.add_nodes(a=8)
    cluster.reserve(make.reservation("two", cpu=2))
    exact = {"scheduling.koordinator.sh/exact-match-reservation": '{"resourceNames": ["example.com/absent", "cpu"]}'}

    assert allocated(cluster.run(make.pod("smaller", cpu=1, labels=OWNER, annotations=exact))) is None
    assert allocated(cluster.run(make.pod("equal", cpu=2, labels=OWNER, annotations=exact))) == "two"


def test_an_unschedulable_reservation_keeps_its_room_and_takes_no_owner(cluster):
    cluster.add_nodes(a=1)
    reservation = cluster.reserve(make.reservation("room", unschedulable=True))
    owner = cluster.until(cluster.create(make.pod("owner", labels=OWNER)), unschedulable)

    cluster.patch(reservation, {"spec": {"unschedulable": False}})

    assert allocated(cluster.until(owner, ready)) == "room"


def test_taints_bind_every_pod(cluster):
    """Case 13."""
    cluster.add_nodes(a=8)
    cluster.reserve(
        make.reservation(
            "room", cpu=4, allocateOnce=False, taints=[{"key": "team", "value": "x", "effect": "NoSchedule"}]
        )
    )
    tolerations = [{"key": "team", "value": "x"}]

    assert allocated(cluster.run(make.pod("intolerant", labels=OWNER))) is None
    assert allocated(cluster.run(make.pod("tolerant", labels=OWNER, tolerations=tolerations))) == "room"
    assert allocated(cluster.run(demanding("by-annotation", tolerations=tolerations))) == "room"


def test_a_copied_claim_is_void(cluster):
    cluster.add_nodes(a=4)
    reservation = cluster.reserve(make.reservation("room", cpu=2, allocateOnce=False))
    owner = cluster.run(make.pod("owner", labels=OWNER))

    cluster.run(make.pod("copy", labels=OWNER, annotations=owner["metadata"]["annotations"], nodeName="a"))

    cluster.run(make.pod("second", labels=OWNER))
    cluster.until(reservation, lambda r: owners(r) == ["owner", "second"])


def test_koord_scheduler_means_the_default_scheduler(cluster):
    cluster.add_nodes(a=1)
    # As in Koordinator's own fixtures, the container has neither name nor image.
    template = {"spec": {"schedulerName": "koord-scheduler", "containers": [{"resources": {"requests": {"cpu": 1}}}]}}

    reservation = cluster.reserve(make.reservation("room", template=template))

    assert condition(reservation, "Ready")["status"] == "True"
    assert [hold["spec"]["schedulerName"] for hold in cluster.holds()] == ["default-scheduler"]
