"""Room is handed over while real kubelets stop the holds and admit the pods."""

import pytest

from tests.e2e.scene import App
from tests.support import make
from tests.support.read import name, node_of, uid, unschedulable

MOVES = 20
# The pod's successor is made only once this is removed, so a rival that is made before then is the older.
LINGER = "e2e.berth.dev/linger"


@pytest.mark.parametrize(
    "needs",
    [{"cpu": "500m"}, pytest.param({"cpu": "10m", "ports": [18080]}, marks=pytest.mark.not_brief)],
    ids=["exact-fit", "host-port"],
)
def test_a_statefulsets_pod_gets_its_room_ahead_of_older_pods(scene, needs, pytestconfig):
    db, nodes = App("db", lingering=0), scene.nodes[:2]
    for node in nodes if "ports" not in needs else ():
        scene.fill(node, leaving=500)
    (pod,) = scene.run(scene.server(db, "StatefulSet", affinity=make.only_on(make.HOST, *nodes), **needs))

    for move in range(MOVES // 5 if pytestconfig.option.brief else MOVES):
        (destination,) = set(nodes) - {node_of(pod)}
        scene.patch(pod, {"metadata": {"finalizers": [LINGER]}})
        job = scene.create(make.job(f"{scene.namespace}-{move}", pod, mode="ReservationFirst"))
        scene.until_phase(scene.reservation_of(job), "Available")
        rivals = [scene.create(scene.idler(f"rival-{move}-{n}", on=destination, **needs)) for n in range(2)]
        for rival in rivals:
            scene.until(rival, unschedulable)
        scene.patch(pod, {"metadata": {"finalizers": None}})
        scene.until_gone(pod)

        old, (pod,) = pod, scene.serving([db])
        assert (name(pod), node_of(pod)) == ("db-0", destination), f"move {move}"
        assert uid(pod) != uid(old)
        assert not any(node_of(seen) for rival in rivals for seen in scene.history.of(rival))
        scene.until_phase(job, "Succeeded")
        for rival in rivals:
            scene.delete(rival)

    assert not scene.refused_by_kubelets()
    # Only the room kept the rivals out: one like them runs in what the pod has left.
    scene.run(scene.idler("rival", on=node_of(old), **needs))
