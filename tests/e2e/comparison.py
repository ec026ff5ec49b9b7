"""For `make bench`: failed requests under each way of moving pods, as a line of JSON for each run."""

import json
import secrets

import click

from tests.e2e.scene import App, Scene
from tests.e2e.target import Target

_RATE = 40
_APPS = {
    "Exits at once on SIGTERM": App("abrupt", lingering=0),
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
    target.remove()


if __name__ == "__main__":
    main()
