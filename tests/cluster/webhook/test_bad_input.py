"""Bad objects are refused by field and cause, and one that gets in fails alone."""

import pytest

from berth.kube.errors import ApiError
from tests.support import make
from tests.support.read import condition, message

POD = {"metadata": {"namespace": "default", "name": "web"}}


def selecting(**requirement):
    return [{"labelSelector": {"matchExpressions": [{"key": "app", **requirement}]}}]


def reservation(**fields):
    return make.reservation("bad", **fields)


CAUGHT_BY_THE_CRD = [
    (reservation(ttl="soon"), "spec.ttl", "soon"),
    (reservation(ttl="-5m"), "spec.ttl", "-5m"),
    (reservation(expires="tomorrow"), "spec.expires", "date-time"),
    (reservation(allocatePolicy="Alligned"), "spec.allocatePolicy", "Aligned"),
    (reservation(owners=[]), "spec.owners", "at least 1"),
    (reservation(owners=[{}]), "spec.owners[0]", "at least 1"),
    (reservation(owners=selecting(operator="Is")), "matchExpressions[0].operator", "NotIn"),
    (make.job("bad", POD, mode="EvictDirect"), "spec.mode", "EvictDirectly"),
    (make.job("bad", POD, ttl="5 minutes"), "spec.ttl", "5 minutes"),
]
CAUGHT_BY_THE_WEBHOOK = [
    (reservation(cpu="two"), "spec.template.spec.containers[0].resources.requests.cpu", "'two' is not a quantity"),
    (reservation(cpu="-1"), "requests.cpu", "negative"),
    (reservation(pod={"requests": {"cpus": 1}}), "requests.cpus", "not a resource"),
    (reservation(ttl="9999999999h"), "spec.ttl", "longest duration"),
    (
        reservation(owners=selecting(operator="In")),
        "spec.owners[0].labelSelector.matchExpressions[0].values",
        "at least one",
    ),
    (reservation(owners=[{"object": {}}]), "spec.owners[0].object", "needs a name"),
    (reservation(pod={"resourceClaims": [{"name": "gpu"}]}), "spec.template.spec.resourceClaims", "needs either"),
    (reservation(pod={"hostNetwork": "yes"}), "spec.template.spec.hostNetwork", "bool"),
    (reservation(preAllocationPolicy={"mode": "Cluster"}), "spec.preAllocationPolicy.mode", "not supported"),
    (reservation(annotations={"berth.dev/preempt": "yes"}), "berth.dev/preempt", '"true" or "false"'),
    (make.job("bad", POD, podRef={"name": "web"}), "spec.podRef.namespace", "missing"),
    (
        make.job("bad", POD, reservationOptions={"template": {"spec": {"template": make.template(cpu="x")}}}),
        "spec.reservationOptions.template.spec.template.spec.containers[0].resources.requests.cpu",
        "not a quantity",
    ),
]


def assert_refused(write, *words):
    with pytest.raises(ApiError) as refusal:
        write()
    for word in words:
        assert word in str(refusal.value)


def test_bad_objects_are_refused_by_field_and_cause(cluster):
    for manifest, field, cause in CAUGHT_BY_THE_CRD + CAUGHT_BY_THE_WEBHOOK:
        assert_refused(lambda manifest=manifest: cluster.create(manifest), field, cause)


def test_the_crds_are_the_backstop(cluster):
    good, job = cluster.create(make.reservation("good")), cluster.create(make.job("good", POD, paused=True))
    edits = [
        (good, "template", make.template(cpu=2)),
        (good, "owners", [{"labelSelector": make.selector("other")}]),
        (good, "allocateOnce", False),
        (job, "podRef", {"name": "other"}),
        (job, "mode", "EvictDirectly"),
    ]
    with cluster.down("webhook"):
        for manifest, field, cause in CAUGHT_BY_THE_CRD:
            assert_refused(lambda manifest=manifest: cluster.create(manifest), field, cause)
        for obj, field, value in edits:
            assert_refused(
                lambda o=obj, f=field, v=value: cluster.patch(o, {"spec": {f: v}}), f"spec.{field}", "cannot change"
            )


def test_only_what_can_change_may_be_edited(cluster):
    good, job = cluster.create(make.reservation("good")), cluster.create(make.job("good", POD, paused=True))

    assert_refused(
        lambda: cluster.patch(good, {"spec": {"allocatePolicy": "Restricted"}}), "spec.allocatePolicy: cannot change"
    )
    redirect = {"spec": {"reservationOptions": {"reservationRef": {"name": "good"}}}}
    assert_refused(lambda: cluster.patch(job, redirect), "reservationRef.name: cannot change")

    edit = {"ttl": "1h", "unschedulable": True, "taints": [{"key": "a", "effect": "NoSchedule"}]}
    assert edit.items() <= cluster.patch(good, {"spec": edit})["spec"].items()


@pytest.mark.with_extender
def test_a_bad_object_that_gets_in_fails_alone(cluster):
    cluster.add_nodes(a=1)
    with cluster.down("webhook"):
        for n, (manifest, field, cause) in enumerate(CAUGHT_BY_THE_WEBHOOK):
            bad = cluster.create(manifest | {"metadata": manifest["metadata"] | {"name": f"bad-{n}"}})
            failed = cluster.until_phase(bad, "Failed")
            reason = message(failed) or condition(failed, "Ready")["message"]
            assert field in reason
            assert cause in reason

    cluster.reserve(make.reservation("good"))
    cluster.run(make.pod("owner", labels={"app": "owner"}))
