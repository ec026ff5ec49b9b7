"""Every parser of the project's own gives a value or a clear error, whatever it is fed."""

import json
from datetime import timedelta
from fractions import Fraction
from math import ceil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from berth.api import keys
from berth.api.config import Config
from berth.api.core import ConfigMap, Lease, LeaseSpec, Namespace, Node, Secret
from berth.api.job import PodMigrationJob
from berth.api.meta import Metadata
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.api.resources import TOO_LARGE, format_quantity, parse_quantity
from berth.api.schemas.kinds import check_job
from berth.api.selectors import parse_selector
from berth.api.times import FAR_FUTURE, format_duration, parse_duration
from berth.api.workloads import ReplicaSet
from berth.kube.cache import Cache
from certs.secret import CALLER_TOKEN
from extender import app as extender
from tests.support import make, objects
from tests.support.cast import Cast
from tests.support.junk import junk, spoiled
from webhook import app as webhook

TIME = "2026-01-01T00:00:00Z"
ANNOTATIONS = {
    keys.ALLOCATION: {"pod": "owner", "reservation": "room", "node": "b", "since": TIME},
    keys.UNDONE: {"count": 1, "last": TIME, "node": "b"},
    keys.WAITING_FOR: {"reason": "room", "reservation": "room", "since": TIME},
    keys.RELEASED: {"pod": "owner", "job": "j", "replicaSet": "r", "templateHash": "1", "overwritten": {"a": None}},
    keys.AFFINITY: {"name": "room", "reservationSelector": {"a": "b"}, "tolerations": [{"key": "a"}]},
    keys.EXACT_MATCH: {"resourceNames": ["cpu"]},
    keys.SHUNNED: {"nodes": ["a"], "count": 2, "last": TIME},
    keys.RESTRICTED_OPTIONS: {"resources": ["cpu"]},
    keys.HOLD_ROOM: {"cpu": 1000},
}
PLAIN = (keys.NUDGED_AT, keys.PINNED_TO, keys.HOLD_NODE, keys.HOLD_DIGEST, keys.HOLD_ASIDE, keys.DO_NOT_DISRUPT)
# The API server stores only valid UTF-8.
texts = junk.map(lambda value: str(value).encode(errors="replace").decode())
annotations = st.one_of(
    *(st.tuples(st.just(key), spoiled(good).map(json.dumps)) for key, good in ANNOTATIONS.items()),
    st.tuples(st.sampled_from([*ANNOTATIONS, *PLAIN]), texts | st.none()),
)


@pytest.mark.parametrize(
    ("parse", "alphabet"),
    [
        (lambda text: parse_quantity("cpu", text), "0199.eE+-Kimu "),
        (parse_duration, "0199.nsumµh-"),
        (parse_selector, "ab=!, ()intno"),
    ],
    ids=["quantity", "duration", "selector"],
)
@settings(max_examples=500)
@given(data=st.data())
def test_text_is_read_or_refused_in_words(parse, alphabet, data):
    text = data.draw(st.text(alphabet, max_size=24) | junk.map(str))
    refusal = "is not a"
    try:
        assert parse(text) is not None
    except ValueError as error:
        refusal = str(error)
    assert "is not a" in refusal or "longer than" in refusal


@given(st.integers(0, 10**25), st.integers(0, 30), st.integers(-40, 40))
def test_a_quantity_is_exact_until_it_is_too_large(whole, places, exponent):
    digits = str(whole).zfill(places + 1)
    text = f"{digits[: len(digits) - places]}.{digits[len(digits) - places :]}e{exponent}"
    amount = parse_quantity("cpu", text)

    assert amount == min(ceil(Fraction(whole, 10**places) * Fraction(10) ** exponent * 1000), TOO_LARGE)
    assert parse_quantity("cpu", format_quantity("cpu", amount)) == amount


@pytest.mark.parametrize(
    ("text", "amount"),
    [("1e400", TOO_LARGE), ("1e" + "9" * 8, TOO_LARGE), ("9" * 10**6, TOO_LARGE), ("1e-9999", 1), ("0e9999", 0)],
    ids=range(5),
)
def test_quantities_beyond_any_integer(text, amount):
    assert parse_quantity("memory", text) == amount


@given(st.timedeltas(timedelta(), timedelta(days=365)))
def test_a_duration_is_read_as_it_was_written(duration):
    assert parse_duration(format_duration(duration)) == duration


def test_a_nanosecond_is_not_for_ever(stage):
    job = stage.move(stage.serving(), ttl="1ns")
    stage.advance(1)

    assert (stage[job].status.reason, "0.000001s" in stage[job].status.message) == ("Timeout", True)


def test_the_longest_grace_period(stage):
    old = stage.serving(terminationGracePeriodSeconds=2**63 - 1)
    job = stage.move(old, ttl="0")
    stage.store.terminate = stage.store.remove  # The stage's own clock cannot add it.
    stage.place(stage.reservation_of(job))
    stage.advance(10**6)
    assert stage[job].under_way

    stage.make_ready(stage.hand_over(stage.replace(old)))
    assert stage[job].status.phase == "Succeeded"


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"podRef": {"namespace": "a", "name": "pod/web"}}, "spec.podRef.name: 'pod/web' is not a name"),
        ({"podRef": {"namespace": "..", "name": "web"}}, "spec.podRef.namespace"),
        ({"reservationOptions": {"reservationRef": {"name": "reservation/r"}}}, "reservationRef.name"),
        ({"reservationOptions": {"template": {"metadata": {"name": "a%b"}}}}, "template.metadata.name"),
        ({"deleteOptions": {"gracePeriodSeconds": 2**63}}, "gracePeriodSeconds"),
        ({"deleteOptions": {"dryRun": 1}}, "a job cannot be a dry run"),
    ],
)
def test_a_job_that_could_never_work_is_refused(spec, words):
    (problem,) = check_job({"spec": {"podRef": {"namespace": "a", "name": "web"}} | spec})
    assert words in problem


@pytest.mark.slow
@settings(max_examples=300)
@given(annotations, st.sampled_from(["reservation", "seeker", "keeper", "placed keeper", "owner"]))
def test_a_spoiled_annotation_keeps_no_pod_gated(annotation, victim):
    stage = Cast()

    def spoil(name, *objects_):
        for each in objects_ if name == victim else ():
            stage.patch(each, metadata={"annotations": dict([annotation])})

    reservation = stage.add(make.reservation("room"))
    spoil("reservation", reservation)
    for step in ("seeker", "keeper"):
        spoil(step, *stage.holds())
        for hold in [hold for hold in stage.holds() if not hold.node and not hold.gated]:
            stage.bind(hold, "b")
        stage.stop_holds()
    spoil("placed keeper", *stage.holds())
    marks = dict([annotation]) if victim == "owner" and annotation[1] is not None else {}
    stage.add(make.pod("owner", labels={"app": "owner"}, annotations=marks, schedulingGates=[{"name": keys.GATE}]))
    stage.stop_holds()
    stage.advance(100)

    assert not [pod for pod in stage.snapshot.gated_pods() if not pod.demand]


@pytest.mark.parametrize("role", ["seeker", "keeper", "placed keeper"])
def test_a_hold_without_its_annotations_is_made_good(stage, role):
    reservation = stage.add(make.reservation("room"))
    for step in ("seeker", "keeper", "placed keeper"):
        (hold,) = stage.holds()
        if step == role:
            stage.patch(hold, metadata={"annotations": None})
        (hold,) = stage.holds()
        stage.bind(hold, "b")
        stage.stop_holds()

    assert (stage[reservation].status.phase, [hold.node for hold in stage.holds()]) == ("Available", ["b"])


def cache_with(kinds):
    cache = Cache(None, kinds)
    for watch in cache.watches.values():
        watch.connected = True
    secret = Secret(Metadata(keys.CERTIFICATE_SECRET, keys.SYSTEM_NAMESPACE), {CALLER_TOKEN: b"token"})
    lease = Lease(spec=LeaseSpec("leader", 10**6, FAR_FUTURE))
    for obj in (objects.node("a"), objects.available("room", "a"), secret, lease):
        cache.note(obj)
    return cache


KINDS = (*webhook._WATCHED, Pod, Node, Namespace, Reservation, PodMigrationJob, ReplicaSet, ConfigMap, Secret)
POD = objects.stored(
    make.pod(
        "owner",
        labels={"app": "owner"},
        annotations={key: json.dumps(ANNOTATIONS[key]) for key in (keys.AFFINITY, keys.EXACT_MATCH)},
        affinity=make.apart_from("owner"),
        ports=[80],
    ),
    creationTimestamp=TIME,
)
JOB = make.job(
    "j", POD, ttl="1m", deleteOptions={"gracePeriodSeconds": 1}, reservationOptions={"template": {"spec": {}}}
)
RESERVATION = make.reservation("room", labels={"a": "b"}, annotations={keys.RESTRICTED_OPTIONS: "{}"}, expires=TIME)


def review(obj, **fields):
    return {"request": {"uid": "1", "namespace": "default", "object": obj, **fields}}


BODIES = [
    ("/mutate", review(POD)),
    ("/probe", review(POD)),
    ("/validate", review(JOB, operation="UPDATE", oldObject=JOB)),
    ("/validate", review(RESERVATION, operation="UPDATE", oldObject=RESERVATION)),
    ("/evict/token", review({"deleteOptions": {"gracePeriodSeconds": 1}}, dryRun=True)),
    ("/filter", {"Pod": POD, "NodeNames": ["a"]}),
    ("/prioritize", {"Pod": POD, "NodeNames": ["a"]}),
    ("/preempt", {"Pod": POD, "NodeNameToMetaVictims": {"a": {"Pods": [{"UID": "x"}]}}}),
]


class NoApi:
    def retrying(self, _):
        return self

    def get(self, *_):
        return None


@pytest.fixture(scope="module")
def post():
    cache = cache_with(KINDS)
    apps = webhook.create_app(cache, NoApi(), Config()), extender.create_app(cache)
    for app in apps:
        app.config["PROPAGATE_EXCEPTIONS"] = True
    return lambda route, data: (
        apps[route in ("/filter", "/prioritize", "/preempt")].test_client().post(route, data=data)
    )


@pytest.mark.slow
@pytest.mark.parametrize(("route", "body"), BODIES, ids=[route for route, _ in BODIES])
def test_a_malformed_body_is_answered_or_gets_400(post, route, body):
    assert post(route, json.dumps(body)).status_code == 200

    @settings(max_examples=400)
    @given(spoiled(body).map(json.dumps) | st.binary(max_size=20))
    def check(data):
        reply = post(route, data)
        assert reply.status_code == 200 or (reply.status_code == 400 and reply.json["error"])

    check()
