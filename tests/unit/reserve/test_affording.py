"""Whatever a tenant writes, the room that is held for them stays within their quota."""

import random

import pytest
from msgspec.structs import replace

from berth.api.workloads import Deployment
from berth.model.lookups import TemplatePreview
from tests.support import make


def cap(stage, hard, **spec):
    return stage.add(make.quota("cap", hard, **spec), {"hard": hard})


def edit(stage, name="web", cpu=1, **spec):
    workload = stage.snapshot[Deployment].get(f"default/{name}")
    spec["template"] = make.template(cpu, {"app": name})
    stage.patch(workload, metadata={"generation": workload.metadata.generation + 1}, spec=spec)


def sizes(stage):
    return sorted(place.room["cpu"] for place in stage.snapshot.reservations)


def of_class(name):
    return {"scopeSelector": {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": [name]}]}}


@pytest.mark.parametrize(
    ("hard", "spec", "count"),
    [
        ({"requests.cpu": "3"}, {}, 2),
        ({"cpu": "3500m"}, {}, 2),
        ({"limits.cpu": "1"}, {}, 0),
        ({"pods": "2"}, {}, 1),
        ({"count/pods": "4"}, {}, 3),
        ({"requests.memory": "0", "services": "0"}, {}, 5),
        ({"cpu": "2"}, {"scopes": ["NotTerminating"]}, 1),
        ({"cpu": "2"}, {"scopes": ["Terminating"]}, 5),
        ({"cpu": "2"}, of_class("usual"), 2),
        ({"cpu": "2"}, of_class("other"), 5),
    ],
)
def test_pods_and_places_together_fit_in_each_quota(stage, hard, spec, count):
    stage.add(make.priority_class("usual", 0) | {"globalDefault": True})
    stage.serving(containers=[{"name": "app", "resources": {"requests": {"cpu": "1"}, "limits": {"cpu": "1"}}}])
    cap(stage, hard, **spec)
    headroom = stage.add(make.headroom(replicas=5))
    assert (len(sizes(stage)), "exceeded quota: cap" in headroom.status.message) == (count, count < 5)


def held_one(stage, cpu):
    pod = stage.serving()
    quota, headroom = cap(stage, {"cpu": cpu}), stage.add(make.headroom(replicas=1))
    stage.place(*stage.snapshot.reservations)
    return pod, quota, headroom


def test_a_template_beyond_the_quota_gets_no_place_and_the_old_one_stays(stage):
    _, quota, headroom = held_one(stage, "2")
    edit(stage, cpu=3)
    assert (sizes(stage), stage[headroom].status.conditions[0].reason) == ([1000], "QuotaExceeded")
    stage.patch(quota, status={"hard": {"cpu": "4"}})
    assert sizes(stage) == [1000, 3000]


def test_a_place_goes_when_other_pods_use_the_quota_up_but_not_for_the_pod_that_takes_it(stage):
    pod, *_ = held_one(stage, "2")
    other = stage.add(make.pod("other", nodeName="a"))
    assert sizes(stage) == []
    stage.stop_holds()
    stage.remove(other)
    stage.place(*stage.snapshot.reservations)
    assert (stage.hand_over(stage.replace(pod)).node, sizes(stage)) == ("b", [])


def test_no_place_is_sought_for_a_pod_that_admission_refuses(stage):
    *_, headroom = held_one(stage, "9")
    stage.snapshot.put(
        replace(stage.snapshot[TemplatePreview].get(headroom.key), refusal="maximum cpu usage per Pod is 500m")
    )
    status = stage.patch(headroom, spec={"replicas": 3}).status
    assert (sizes(stage), status.conditions[0].reason, "maximum cpu" in status.message) == ([1000], "PodRefused", True)


@pytest.mark.parametrize("seed", range(15))
def test_no_edit_of_several_workloads_holds_more_than_the_quota(stage, seed):
    dice, names = random.Random(seed), ("web", "api")
    stage.add_node("large", 1000)
    cap(stage, {"requests.cpu": "12"})
    for name in names:
        stage.serving(name)
        stage.add(make.headroom(name, percentage=100))
    for step in range(8):
        edit(stage, dice.choice(names), dice.choice([1, 2, 3, 31]), replicas=dice.choice([1, 2, 50]))
        if dice.random() < 0.4:
            stage.add(make.pod(f"bare-{step}", nodeName="large"))
        while place := next((place for place in stage.snapshot.reservations if not place.node), None):
            stage.stop_holds()
            stage.place(place, "large")
        assert 0 < sum(sizes(stage)) <= 12_000 - sum(pod.room["cpu"] for pod in stage.snapshot.placed_in("default"))
