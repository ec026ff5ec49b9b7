from berth.api.pod import Pod
from berth.reserve.gates import gate_patch
from tests.support import make


def test_a_pod_is_gated_for_a_spare_place_only_once_that_has_room(stage):
    old = stage.serving()
    stage.add(make.headroom(replicas=1))
    new = Pod(old.metadata, stage.replace(old, gated=False).spec)
    assert gate_patch(new, stage.snapshot) == []
    stage.place(*stage.snapshot.reservations)
    assert "schedulingGates" in str(gate_patch(new, stage.snapshot))
