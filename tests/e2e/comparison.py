"""For `make bench`: failed requests under each way of moving pods, as a line of JSON for each run."""

import json
import secrets

import click

from tests.e2e.scene import App, Scene
from tests.e2e.target import Target
from tests.support.read import node_of

_RATE = 40
_ROUNDS = 20
_ABRUPT = App("abrupt", lingering=0)
_APPS = {
    "Exits at once on SIGTERM": _ABRUPT,
    "Serves for 3 s more": App("graceful", lingering=3),
    "That, and takes 8 s to start": App("slow", starting=8, lingering=3),
}
_WAYS = {
    "`kubectl drain`": "kubectl drain {node} --ignore-daemonsets",
    "`berth drain`": "berth drain {node} --ignore-daemonsets",
    "Its own rollout": "kubectl cordon {node}; kubectl -n {namespace} rollout restart deployment\n"
    "kubectl -n {namespace} rollout status deployment",
}


@click.command(context_settings={"ignore_unknown_options": True, "allow_extra_args": True})
@click.option("--kubeconfig", required=True)
@click.option("--image", required=True)
@click.option("--repeats", type=int, required=True)
def main(kubeconfig, image, repeats):
    target, apps = Target(kubeconfig, image), list(_APPS.values())
    node = target.nodes[0]
    target.shell(f"kubectl cordon {node}")  # Berth's own pods stay out of it, so that every run moves the same.
    target.install()
    for way, script in list(_WAYS.items()) * repeats:
        scene = Scene(target, f"berth-bench-{secrets.token_hex(3)}")
        scene.uncordon_all()
        scene.serve(apps, node)
        with scene.traffic(apps, avoiding=node, rate=_RATE) as tally:
            scene.shell(script.format(node=node, namespace=scene.namespace))
        for title, app in _APPS.items():
            click.echo(json.dumps({"application": title, "way": way, "failed": tally.failed(app)}))
        scene.clear()
    for way, script in _WAYS.items():
        failed = _over_and_over(target, script.replace("--ignore-daemonsets", "--pod-selector=app=abrupt"))
        click.echo(
            json.dumps({"application": f"Exits at once; the sum of {_ROUNDS} in a row", "way": way, "failed": failed})
        )
    target.remove()


def _over_and_over(target, script):
    """One stream of requests, while the pod is driven off whichever node it is on. No other pod is moved."""
    scene, apps = Scene(target, f"berth-bench-{secrets.token_hex(3)}"), [_ABRUPT]
    (pod,) = scene.serve(apps, target.nodes[0])
    with scene.traffic(apps, avoiding=node_of(pod), rate=_RATE) as tally:
        for _ in range(_ROUNDS):
            scene.shell(script.format(node=node_of(pod), namespace=scene.namespace))
            (pod,) = scene.serving(apps)
            scene.uncordon_all()
    assert len(tally.answered_by(_ABRUPT)) >= _ROUNDS
    scene.clear()
    return tally.failed(_ABRUPT)


if __name__ == "__main__":
    main()
