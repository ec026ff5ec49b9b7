"""For `make bench`: the seconds from asking until a new pod is Ready, as a line of JSON for each pod."""

import json
import random
import time

import click

from berth.api import keys
from tests.e2e.scene import Scene
from tests.e2e.target import Target
from tests.support import make
from tests.support.read import eventually, node_of, ready, uid


def _until_a_new_pod_is_ready(scene, manifest):
    known, began = {uid(pod) for pod in scene.list("Pod")}, time.perf_counter()
    created = scene.create(manifest)
    while not any(
        ready(pod) and uid(pod) not in known
        for _, pod in scene.history.seen("Pod")
        if pod["metadata"]["namespace"] == scene.namespace
    ):
        assert time.perf_counter() < began + 60, scene.get(created)
        time.sleep(0.02)
    seconds = time.perf_counter() - began
    if manifest["kind"] == "Pod":
        scene.delete(created)
    eventually(lambda: len(scene.list("Pod")) == 1 and not scene.holds(), 60)
    scene.history.clear()
    return seconds


@click.command(context_settings={"ignore_unknown_options": True, "allow_extra_args": True})
@click.option("--kubeconfig", required=True)
@click.option("--image", required=True)
@click.option("--repeats", type=int, required=True)
def main(kubeconfig, image, repeats):
    target = Target(kubeconfig, image)
    target.install()
    scene = Scene(target, "berth-bench")
    scene.run(make.deployment("web", containers=scene.idler("web", cpu="10m")["spec"]["containers"]))
    phases = random.Random(0)
    for repeat in range(repeats):
        for way in ("plain", "planned", "unplanned"):
            (pod,) = scene.ready_pods("web", 1)
            other = next(node for node in target.nodes if node != node_of(pod))
            plan = {keys.PLANNED_NODE: other} if way == "planned" else {}
            job = make.job(f"{way}-{repeat}", pod, annotations=plan, mode="Surge")
            # A kubelet looks at its containers once a second, and the last pod went on that beat.
            time.sleep(phases.random())
            seconds = _until_a_new_pod_is_ready(scene, scene.idler("plain", cpu="10m") if way == "plain" else job)
            click.echo(json.dumps({"way": way, "seconds": seconds}))


if __name__ == "__main__":
    main()
