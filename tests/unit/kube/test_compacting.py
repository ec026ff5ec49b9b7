"""The cache stores less than it is given, and the rules must not be able to tell."""

from datetime import timedelta

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from berth.api.pod import Pod
from berth.api.podspec import effective_room
from berth.kube.compacting import compact
from berth.model.snapshot import Snapshot
from berth.workloads.replacement import as_recreated
from tests.support import make
from tests.support.objects import NOW, owned, typed

WORDS = st.sampled_from(["a", "b", "c"])
CONDITIONS = st.fixed_dictionaries(
    {"type": WORDS, "status": st.sampled_from(["True", "False"])},
    optional={"reason": WORDS, "lastTransitionTime": st.integers(0, 9).map(lambda n: NOW + timedelta(seconds=n))},
)
PODS = st.builds(
    owned,
    name=WORDS,
    owner=WORDS,
    node=st.sampled_from(["", "x", "y"]),
    cpu=st.integers(0, 2),
    labels=st.dictionaries(WORDS, WORDS),
    ports=st.lists(st.integers(1, 2), unique=True),
    hostNetwork=st.booleans(),
    initContainers=st.lists(st.builds(make.container, st.fixed_dictionaries({"cpu": st.integers(1, 3)})), max_size=2),
    volumes=st.lists(WORDS, max_size=2).map(lambda claims: make.mounts(*claims)),
    status=st.fixed_dictionaries({"conditions": st.lists(CONDITIONS, max_size=3)}),
)


def stored(*objects):
    snapshot = Snapshot()
    for obj in objects:
        snapshot.put(compact(obj, snapshot))
    return snapshot


@given(st.lists(PODS, min_size=1, max_size=5))
def test_a_pod_keeps_its_own_values_whatever_came_before(pods):
    pod = pods[-1]
    kept = stored(*pods).pods.get(pod.key)

    assert (kept.metadata, kept.spec) == (pod.metadata, pod.spec)
    assert kept.status.dated_conditions() == pod.status.conditions
    assert compact(kept, Snapshot()).status.dated_conditions() == pod.status.conditions
    assert [p.room for p in (*pods, kept)] == [effective_room(p.spec, {}) for p in (*pods, pod)]


def test_siblings_share_their_parts_even_when_other_pods_came_between():
    def sibling(name, phase):
        status = {"phase": phase, "containerStatuses": [{"name": "app"}] if phase == "Running" else []}
        return owned(name, labels={"app": "web"}, status=status, volumes=[{"name": f"token-{name}", "projected": {}}])

    pods = stored(
        sibling("a", "Running"), sibling("b", "Pending"), owned(owner="x", cpu=2), sibling("b", "Running")
    ).pods
    a, b = pods.get("default/a"), pods.get("default/b")

    assert a.spec is b.spec
    assert a.labels is b.labels
    assert a.status.container_statuses is b.status.container_statuses


@pytest.mark.parametrize(
    ("source", "kept"),
    [
        ({"emptyDir": {}}, True),
        ({"hostPath": {}}, True),
        ({"persistentVolumeClaim": {"claimName": "data"}}, True),
        ({"ephemeral": {"volumeClaimTemplate": {"spec": {}}}}, True),
        ({"configMap": {"name": "settings"}}, False),
    ],
)
def test_only_volumes_without_state_are_dropped(source, kept):
    assert bool(compact(owned(volumes=[{"name": "v", **source}]), Snapshot()).spec.volumes) == kept


def test_a_controllers_template_still_gives_the_size_of_a_replacement():
    sidecar = make.container({"cpu": 1}, "sidecar", restartPolicy="Always")
    template = {"cpu": 2, "ports": [80], "initContainers": [sidecar], "overhead": {"cpu": 1}}
    objects = [typed(make.workload("ReplicaSet", "rs", **template)), owned(node="a")]

    room = as_recreated(objects[1], stored(*objects)).room

    assert room == as_recreated(objects[1], Snapshot(objects)).room
    assert str(room) == "cpu 4, host port 80/TCP"


def test_a_resize_in_the_status_changes_the_room_of_that_pod_alone():
    def resized(reason):
        status = {
            "containerStatuses": [{"name": "app", "allocatedResources": {"cpu": "1"}}],
            "conditions": [{"type": "PodResizePending", "status": "True", "reason": reason}],
        }
        return msgspec.convert(make.pod("p", cpu=2) | {"status": status}, Pod)

    assert [resized(reason).room["cpu"] for reason in ("Deferred", "Infeasible", "Deferred")] == [2000, 1000, 2000]


def test_a_large_annotation_is_not_remembered_beyond_its_pod():
    def kept(text):
        return stored(owned("other", annotations={"a": "other"}), owned(annotations={"a": text})).pods.get("default/p")

    assert [kept(text).annotations is kept(text).annotations for text in ("x", "x" * 1000)] == [True, False]


def test_a_first_pod_shares_its_labels_with_its_controller():
    replica_set = typed(make.workload("ReplicaSet", "rs", labels={"note": "x" * 600}))
    labels = dict(replica_set.spec.template.metadata.labels)

    snapshot = stored(replica_set, owned("other", owner="x"), owned(labels=labels))

    kept = snapshot.pods.get("default/p")
    assert kept.labels is snapshot.controller_of(kept).spec.template.metadata.labels


def test_parts_that_only_read_alike_are_not_taken_for_each_other():
    named = [{"name": "a"}]
    pod = owned(schedulingGates=named, resourceClaims=named)

    assert stored(owned("other", owner="x"), pod).pods.get(pod.key).spec == pod.spec
