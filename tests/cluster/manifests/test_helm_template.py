"""`helm template | kubectl apply -f -`, on a cluster that has nothing of Berth's."""

from contextlib import ExitStack

from sandbox.binaries import control_plane
from sandbox.controlplane import ControlPlane
from sandbox.processes import Supervisor
from tests.support.chart import rendered


def test_it_installs_berth_and_does_not_uninstall_it(own_sandbox, tmp_path, kubernetes):
    for folder in ("state", "logs", "pids"):
        (tmp_path / folder).mkdir()
    objects = rendered("--namespace=berth-system", on_a_cluster=False)
    with ExitStack() as stack:
        stack.callback((processes := Supervisor(tmp_path)).stop_all)
        (plane := ControlPlane(tmp_path, control_plane(kubernetes), processes)).start_api()

        plane.kubectl("apply", "-f", "-", documents=list(objects.values()))

        there = plane.kubectl("get", "deployments,jobs,clusterroles,serviceaccounts", "-A", "-o", "name").split()
    assert {"deployment.apps/berth-controllers", "deployment.apps/berth-webhook"} <= set(there)
    assert [each for each in there if "uninstall" in each] == []
