"""The extender from its manifests, and the scheduler from the shipped file."""

import pytest

from tests.support import make
from tests.support.read import eventually, name, node_of, unschedulable

ROUNDS = 5


def winner_of_a_handover(scene, node):
    room = {"cpu": "500m", "on": node}
    reservation = scene.reserve(make.reservation(scene.namespace, cpu=room["cpu"], pod={"on": node}))
    stranger = scene.create(scene.idler("stranger", priorityClassName=scene.namespace, **room))
    scene.until(stranger, unschedulable)
    owner = scene.create(scene.idler("owner", labels={"app": "owner"}, **room))

    (winner,) = eventually(lambda: [pod for pod in map(scene.get, (stranger, owner)) if node_of(pod)])

    scene.until_phase(winner, "Running")
    for obj in (reservation, stranger if name(winner) == "owner" else owner, winner):
        scene.delete(obj)
        scene.until_gone(obj)
    eventually(lambda: not scene.holds())
    return name(winner)


@pytest.mark.not_brief
def test_a_stranger_of_higher_priority_gets_the_room_only_without_the_extender(scene, target):
    if not target.configure_scheduler:
        pytest.skip("the extender is NOT tested: give --configure-scheduler")
    node = scene.nodes[0]
    # It does not preempt, or it would take the owner's place afterwards, as Kubernetes allows.
    scene.create(make.priority_class(scene.namespace, 1000, preempts=False))
    target.install("--extender")
    scene.fill(node, leaving=500)
    assert "stranger" in (winner_of_a_handover(scene, node) for _ in range(ROUNDS))

    try:
        target.connect_extender()
        assert [winner_of_a_handover(scene, node) for _ in range(ROUNDS)] == ["owner"] * ROUNDS
    finally:
        target.disconnect_extender()
    assert not scene.refused_by_kubelets()
