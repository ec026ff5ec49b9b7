"""The chart's whole life with real Helm, in the settings that other people's clusters need."""

import json

from sandbox.binaries import helm
from tests.e2e.scene import App, Scene
from tests.support import make
from tests.support.manual import ROOT, commands_in
from tests.support.read import AFFINITY, eventually, gated, labels, name, node_of, uid

GATE = "example.com/warm"
OPENSHIFTS_USER = 1000660000
UPGRADE = "helm upgrade berth manifests/chart -n berth-system --reuse-values -f - --wait"
BOTH_FAMILIES = "import socket; [socket.create_connection((h, p)) for h in ('::1', '127.0.0.1') for p in (8080, 8443)]"


def test_install_upgrade_in_mid_move_roll_back_and_uninstall(target, request):
    if target.installed:
        target.remove()
    scene, app, node = Scene(target, "berth-e2e-chart"), App("web"), target.nodes[0]
    request.addfinalizer(
        lambda: target.shell(
            "kubectl delete namespace berth-e2e-chart berth-system berth-holds --ignore-not-found; "
            + commands_in("how-to/uninstall.md", "sh", "## With Helm").splitlines()[-1]
        )
    )

    def run(script):
        return scene.shell(
            f'cd {ROOT}; PATH="{helm().parent}:$PATH" REPOSITORY=${{IMAGE%:*}} TAG=${{IMAGE##*:}}\n{script}'
        )

    def warm(pod):
        condition = {"status": {"conditions": [{"type": GATE, "status": "True"}]}}
        scene.request("PATCH", f"{scene.path(pod)}/status", condition, "application/strategic-merge-patch+json")

    def surge(old):
        """It stays in mid-move until its replacement is warmed."""
        job = scene.create(make.job(name(old), old, mode="Surge"))
        return job, eventually(
            lambda: next((p for p in scene.pods("web") if uid(p) != uid(old) and node_of(p)), None), 60
        )

    def replacing_the_processes(command):
        before = [*scene.own_pods("controllers"), *scene.own_pods("webhook")]
        run(command)
        eventually(lambda: not any(map(scene.get, before)), 120)

    def team_of_a_new_hold():
        reservation = scene.reserve(make.reservation("room", cpu="10m"))
        teams = {labels(hold).get("team") for hold in scene.holds(reservation)}
        scene.delete(reservation)
        return teams

    install, doctor = commands_in("how-to/install-with-helm.md").rsplit("\n", 2)[:2]
    assert "keeps the six CRDs" in run(f"{install} --set podSecurityContext.runAsUser={OPENSHIFTS_USER}")
    run(doctor)
    run(f'kubectl -n berth-system exec deployment/berth-webhook -- python -c "{BOTH_FAMILIES}"')
    with scene.only_schedulable(node):
        scene.create(
            make.service("web", {"app": "web"})
            | {"spec": {"selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": 8080}]}}
        )
        scene.create(scene.server(app, readinessGates=[{"conditionType": GATE}]))
        warm(old := eventually(lambda: next(filter(node_of, scene.pods("web")), None)))
        scene.serving([app])

    with scene.traffic([app], avoiding=node) as tally:
        job, new = surge(old)
        values = {
            "config": {"holds": {"labels": {"team": "platform"}}},
            "webhook": {"hostNetwork": True, "port": 10260, "healthPort": 10261},
        }
        replacing_the_processes(f"echo '{json.dumps(values)}' | {UPGRADE}")
        warm(new)
        scene.until_phase(job, "Succeeded", 60)
        assert all(pod["spec"]["hostNetwork"] for pod in scene.own_pods("webhook"))
        assert team_of_a_new_hold() == {"platform"}

        surge(new)  # Which needs the webhook, on the host network.
        replacing_the_processes("helm rollback berth -n berth-system --wait")
        assert team_of_a_new_hold() == {None}

        waiting = scene.create(scene.idler("waiting", cpu="10m", annotations={AFFINITY: "{}"}))
        assert gated(waiting)
        assert "[CustomResourceDefinition] nodedrains.berth.dev" in run("helm uninstall berth -n berth-system")

    assert (tally.failed(app), scene.fewest_ready("web")) == (0, 1), tally
    assert (list(map(name, scene.serving([app]))), scene.marks_of_berth()) == ([name(new)], [AFFINITY])
    scene.until_phase(waiting, "Running")
    assert scene.get(job)
    assert "berth" not in run("kubectl get clusterroles,clusterrolebindings,validatingwebhookconfigurations -o name")
