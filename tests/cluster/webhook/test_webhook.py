"""Which pods the webhook gates, as the real API server sees it."""

import json
import subprocess

import pytest

from tests.support import make
from tests.support.read import AFFINITY, GATE, annotations, eventually, gated, gates, ready

OWNER = {"app": "owner"}


@pytest.fixture
def admitted(cluster):
    """Admits pods as dry runs, once the webhook knows a Reservation for the owners."""
    cluster.create(make.reservation("room"))

    def admit(pod, namespace=None):
        return cluster.create(pod, namespace, dryRun="All")

    eventually(lambda: gated(admit(make.pod("p", labels=OWNER))))
    return admit


def test_an_owner_gets_the_gate_and_its_candidates_once(admitted):
    first = admitted(
        make.pod("p", labels=OWNER, annotations={"mine": "kept"}, schedulingGates=[{"name": "example.com/theirs"}])
    )
    again = admitted(
        make.pod("p", labels=OWNER, annotations=annotations(first), schedulingGates=first["spec"]["schedulingGates"])
    )

    for pod in (first, again):
        assert gates(pod) == ["example.com/theirs", GATE]
        assert annotations(pod) == {"mine": "kept", "berth.dev/reservation-candidates": '["room"]'}


def test_pods_that_no_reservation_concerns_are_untouched(cluster, admitted):
    opted_out = cluster.add_namespace(f"{cluster.namespace}-out", {"berth.dev/ignore": "true"})
    untouched = {
        "a stranger": admitted(make.pod("p", labels={"app": "other"})),
        "with a node": admitted(make.pod("p", labels=OWNER, nodeName="a")),
        "a mirror": admitted(
            make.pod("p", labels=OWNER, nodeName="a", annotations={"kubernetes.io/config.mirror": "x"})
        ),
        "needing nothing reserved": admitted(make.pod("p", labels=OWNER, requests={"memory": "1Gi"})),
        "ignoring": admitted(make.pod("p", labels=OWNER | {"scheduling.koordinator.sh/reservation-ignored": "true"})),
        "opted out": admitted(make.pod("p", labels=OWNER), opted_out),
    }
    for case, pod in untouched.items():
        assert not gates(pod), case
        assert not [key for key in annotations(pod) if key.startswith("berth.dev/")], case


def test_the_webhook_is_never_called_for_system_or_opted_out_namespaces(cluster, admitted):
    opted_out = cluster.add_namespace(f"{cluster.namespace}-out", {"berth.dev/ignore": "true"})
    restricted = {
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [
            make.container(securityContext={"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}})
        ],
    }

    def calls():
        return cluster.metric("berth_call_duration_seconds_count", "webhook", route="/mutate")

    before = calls()
    for namespace in ("kube-system", "berth-system", "berth-holds", opted_out):
        admitted(make.pod("p", labels=OWNER, **restricted), namespace)
    assert calls() == before
    admitted(make.pod("p"))
    assert calls() == before + 1


@pytest.mark.parametrize("text", ["{not json", '{"reservationSelector": 5}', '{"nmae": "room"}'])
def test_a_malformed_annotation_warns_and_never_blocks(cluster, text):
    cluster.add_nodes(a=1)
    pod = make.pod("p", annotations={AFFINITY: text})
    command = cluster.sandbox.plane.kubectl_command("create", "-n", cluster.namespace, "-f", "-")

    done = subprocess.run(command, input=json.dumps(pod), capture_output=True, text=True, check=True)

    assert f"Warning: annotation {AFFINITY} is ignored" in done.stderr
    cluster.until(pod, ready)


def test_without_a_leader_nothing_is_gated(cluster, admitted):
    with cluster.down("controllers"):
        early = cluster.create(make.pod("early", cpu=0, schedulingGates=[{"name": GATE}]))
        eventually(lambda: not gated(admitted(make.pod("p", labels=OWNER))))
    eventually(lambda: gated(admitted(make.pod("p", labels=OWNER))))
    cluster.until(early, lambda pod: not gated(pod))
