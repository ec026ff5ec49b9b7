"""A surge takes the old pod out of its Services before it evicts it."""

import pytest

from berth.api import keys
from berth.api.eviction import EvictionResult
from berth.api.schemas.config import read_config
from berth.kube.errors import ClusterError
from tests.support import make
from tests.support.cast import Cast
from tests.support.profiles import forecast

WEB = {"app": "web"}


def network_policy(selector):
    spec = {"podSelector": {"matchLabels": selector}}
    return {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "net"}, "spec": spec}


def surged(stage, old=None):
    """Up to a replacement that is Ready."""
    old = old or stage.serving(labels={"tier": "front"})
    job = stage.with_room(old, mode="Surge")
    stage.orphan(old)
    return old, stage.make_ready(stage.hand_over(stage.replace(old))), job


def test_it_waits_for_the_endpoint_slices_and_then_for_the_delay(stage):
    stage.add(make.service("web", WEB))
    listing = make.endpoints("web", "web-0")
    listing["metadata"]["labels"][keys.MANAGED_BY] = keys.ENDPOINT_SLICE_CONTROLLER
    listing["endpoints"][0]["targetRef"]["uid"] = "web-0"
    part = stage.add(listing)
    old, _, job = surged(stage)
    stage.advance(60)
    assert (stage[old].labels, stage.evictions) == ({"tier": "front"}, [])
    assert "EndpointSlice web" in stage[job].status.message

    stage.remove(part)
    stage.advance(20)
    assert 65 <= stage.evictions[0] <= 75
    stage.remove(old)
    assert (stage[job].status.phase, stage[job].move.seconds_down) == ("Succeeded", 0)


@pytest.mark.parametrize(
    ("delay", "services", "evicted_at"), [("5s", 1, 5), ("40s", 1, 40), ("0s", 1, 0), ("5s", 0, 0)]
)
def test_the_delay(delay, services, evicted_at):
    stage = Cast(read_config({"migration": {"deregistrationDelay": delay}}))
    for _ in range(services):
        stage.add(make.service("web", WEB))
    old, _, _ = surged(stage)
    stage.advance(60)
    assert (stage.evictions, "app" in stage[old].labels) == ([evicted_at], not evicted_at)


def local(service, key):
    return service | {"spec": service["spec"] | {key: "Local"}}


@pytest.mark.parametrize(
    ("objects", "left", "said"),
    [
        ([make.service("a", WEB), make.service("b", {"tier": "front"})], set(), ""),
        ([make.service("a", WEB | {"tier": "front"}), network_policy(WEB)], {"app"}, ""),
        ([make.service("a", WEB), network_policy({})], {"tier"}, ""),
        ([make.service("a", WEB), network_policy(WEB)], {"app", "tier"}, "NetworkPolicy default/net selects it by app"),
        ([local(make.service("a", WEB), "externalTrafficPolicy")], {"app", "tier"}, "traffic policy is Local"),
        (
            [make.service("a", WEB), local(make.service("b", WEB), "internalTrafficPolicy")],
            {"app", "tier"},
            "Service b",
        ),
    ],
)
def test_which_labels_go_and_what_is_said(stage, objects, left, said):
    old = stage.serving(labels={"tier": "front"})
    for manifest in objects:
        stage.add(manifest)
    foreseen = forecast(stage)["web-0"].unchecked
    _, _, job = surged(stage, old)
    stage.advance(5)
    assert (set(stage[old].labels), len(stage.evictions)) == (left, 1)
    for text in (foreseen, stage[job].condition("ReplacementChecked").message):
        assert (said in text, "requests fail" in text) == (True, bool(said))


@pytest.mark.parametrize("refusal", [EvictionResult.BLOCKED_BY_BUDGET, EvictionResult.THROTTLED])
def test_no_label_goes_while_the_eviction_would_be_refused(stage, refusal):
    stage.add(make.service("web", WEB))
    stage.eviction = refusal
    old, _, job = surged(stage)
    stage.advance(60)
    assert ("app" in stage[old].labels, stage[job].status.reason) == (True, "FailedEvict")
    stage.eviction = EvictionResult.EVICTED
    stage.advance(20)
    assert stage[old].terminating


@pytest.mark.parametrize(
    "trouble",
    [
        lambda stage, new, job, budget: stage.patch(new, status={"conditions": []}),
        lambda stage, new, job, budget: stage.remove(new),
        lambda stage, new, job, budget: stage.patch(job, spec={"paused": True}),
        lambda stage, new, job, budget: stage.remove(stage[job]),
        lambda stage, new, job, budget: stage.patch(budget, status={"currentHealthy": 1, "disruptionsAllowed": 0}),
        lambda stage, new, job, budget: stage.add(network_policy(WEB)),
    ],
    ids=["unready", "gone", "paused", "job deleted", "budget closed", "new NetworkPolicy"],
)
def test_the_labels_come_back(stage, trouble):
    stage.add(make.service("web", WEB))
    budget = stage.budget("web", 3, 2)
    old, new, job = surged(stage)
    assert "app" not in stage[old].labels
    trouble(stage, new, job, budget)
    assert (stage[old].labels.get("app"), stage[old].withheld) == ("web", {})


def test_a_record_that_somebody_removes_is_restored_with_the_labels(stage):
    stage.add(make.service("web", WEB))
    old, new, _ = surged(stage)
    stage.patch(old, metadata={"annotations": {keys.RELEASED: None}})
    stage.remove(new)
    assert stage.adopt(old).labels == old.labels


def test_two_surges_do_not_count_on_one_disruption(stage):
    stage.add(make.service("web", WEB))
    stage.serving(replicas=4, cpu="100m")
    olds, budget = list(stage.snapshot.pods)[:2], stage.budget("web", 4, 4)
    news = []
    for old in olds:
        stage.with_room(old, f"move-{old.name}", mode="Surge"), stage.orphan(old)
        news.append(stage.hand_over(stage.replace(old)))
    for new in news:
        stage.make_ready(new)
    stage.patch(budget, status={"currentHealthy": 5, "disruptionsAllowed": 1})
    assert sorted(bool(stage[old].withheld) for old in olds) == [False, True]


def test_if_admission_insists_on_the_labels_it_warns_and_evicts(stage, monkeypatch):
    def refusing(target, changes, patch=stage.store.patch, **options):
        if "app" in changes.get("metadata", {}).get("labels", {}):
            raise ClusterError("the label app is required")
        return patch(target, changes, **options)

    monkeypatch.setattr(stage.store, "patch", refusing)
    stage.add(make.service("web", WEB))
    surged(stage)
    stage.advance(60)
    assert (stage.evictions, [reason for _, reason in stage.events].count("FailedDeregister")) == ([10], 1)
