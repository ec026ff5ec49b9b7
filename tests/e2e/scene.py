"""One test's view of the real cluster: pods that run, Services, and requests to them."""

import json
import subprocess
import sys
import threading
from collections import deque
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from berth.api.config import HoldConfig
from berth.api.resources import parse_amounts
from tests.support import make
from tests.support.history import History
from tests.support.read import eventually, labels, name, phase
from tests.support.view import View, path_of

_PROGRAMS = Path(__file__).parent / "programs"
_LONGEST_STREAM_SECONDS = 450


@dataclass(frozen=True)
class App:
    """A server of one replica."""

    name: str
    starting: float = 0
    lingering: float = 5
    """Seconds for which it serves after SIGTERM."""
    min_ready: int = 0
    sound_only_on: str = ""
    """On any other node it gets Ready, and then crashes."""


@dataclass
class Tally:
    outcomes: dict
    """For each Service, how many requests each pod answered, and how many failed in each way."""

    def failed(self, app):
        return sum(count for outcome, count in self.outcomes[app.name].items() if outcome.startswith("failed"))

    def answered_by(self, app):
        return {outcome for outcome in self.outcomes[app.name] if not outcome.startswith("failed")}


class Scene(View):
    def __init__(self, target, namespace):
        self.target = target
        self.nodes = target.nodes
        self.shell = target.shell
        super().__init__(target.client, target.kubeconfig, History(target.client, {"Pod": path_of("Pod")}), namespace)

    def server(self, app, kind="Deployment", **fields):
        manifest = make.workload(kind, app.name, spec={"minReadySeconds": app.min_ready}, **{"cpu": "10m", **fields})
        (container,) = manifest["spec"]["template"]["spec"]["containers"]
        container |= program("server", self.target.image, app.starting, app.lingering)
        node = {"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}
        container["env"] = [node, {"name": "SOUND_ONLY_ON", "value": app.sound_only_on}]
        container["readinessProbe"] = {"httpGet": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 5}
        return manifest

    def idler(self, name, **fields):
        manifest = make.pod(name, **fields)
        manifest["spec"]["containers"][0]["image"] = HoldConfig().image
        return manifest

    def serve(self, apps, node):
        """Starts them on the node, to which nothing ties them, each behind a Service."""
        with self.only_schedulable(node):
            for app in apps:
                spec = {"selector": {"app": app.name}, "ports": [{"port": 80, "targetPort": 8080}]}
                self.create({"kind": "Service", "metadata": {"name": app.name}, "spec": spec})
                self.create(self.server(app))
            return self.serving(apps)

    def serving(self, apps):
        """Their pods, once each has one and no other."""
        return [self.ready_pods(app.name, 1, timeout=90)[0] for app in apps]

    @contextmanager
    def only_schedulable(self, node):
        for other in set(self.nodes) - {node}:
            self.cordon(other)
        yield
        self.uncordon_all()

    def uncordon_all(self):
        for node in self.nodes:
            self.cordon(node, False)
        for node in self.nodes:
            self.until(make.node(node), lambda node: not node["spec"].get("taints"))

    def fill(self, node, leaving):
        """Takes all of the node's free CPU but so many millicores."""
        pods = self.request("GET", path_of("Pod"), fieldSelector=f"spec.nodeName={node}")["items"]
        containers = [c for pod in pods if phase(pod) in ("Pending", "Running") for c in pod["spec"]["containers"]]
        used = sum(_millicores(container["resources"].get("requests", {})) for container in containers)
        free = _millicores(self.get(make.node(node))["status"]["allocatable"]) - used
        assert free >= leaving, f"{node} has only {free}m of CPU free"
        self.run(self.idler(f"ballast-{self.nodes.index(node)}", cpu=f"{free - leaving}m", on=node))

    @contextmanager
    def traffic(self, apps, avoiding=None, rate=20):
        """Requests to each Service, from before the block until each app has settled after it.

        They come from a pod on another node than the one to avoid, or else from this machine.
        """
        addresses = {name(service): service["spec"]["clusterIP"] for service in self.list("Service")}
        services = [f"{app.name}={addresses[app.name]}" for app in apps]
        client, tally = program("client", self.target.image, rate, rate * _LONGEST_STREAM_SECONDS, *services), Tally({})

        def latest(beyond, answered_by=()):
            line = last_line()
            report = json.loads(line) if line.startswith(b"{") else {"settled": 0}
            heard = all(name(pod) in report["outcomes"][labels(pod)["app"]] for pod in answered_by)
            return report if report["settled"] > beyond and heard else None

        with self._in_a_pod(client, avoiding) if avoiding else _on_this_machine(client) as last_line:
            eventually(lambda: latest(rate), 60, last_line)
            yield tally
            pods, end = self.serving(apps), latest(0)["sent"] + rate
            tally.outcomes = eventually(lambda: latest(end, pods), explain=lambda: latest(0))["outcomes"]

    @contextmanager
    def _in_a_pod(self, container, avoiding):
        node = next(node for node in self.nodes if node != avoiding)
        manifest = make.pod("client", cpu="200m", on=node, restartPolicy="Never")
        manifest["spec"]["containers"][0] |= container
        client = self.run(manifest)
        yield lambda: self.client.request("GET", f"{self.path(client)}/log", query={"tailLines": 1})
        self.delete(client)
        self.until_gone(client)

    def refused_by_kubelets(self):
        """Every pod that a kubelet has failed with a reason of its own, such as OutOfcpu."""
        return {
            name(pod): pod["status"]["reason"] for _, pod in self.history.events("Pod") if "reason" in pod["status"]
        }

    def own_pods(self, part):
        return self.list("Pod", "berth-system", labelSelector=f"app.kubernetes.io/component={part}")

    def clear(self):
        self.history.close()
        self.shell("kubectl delete nodedrains --all || true")
        self.uncordon_all()
        for obj in self._created:
            self.delete(obj)
        self.request("DELETE", f"{path_of('Namespace')}/{self.namespace}")
        eventually(lambda: not self.list("Pod") and not self.holds(), 60, lambda: list(map(name, self.list("Pod"))))


def program(source_name, image, *arguments):
    """A container's image and command. The image must have a Python, as Berth's own does."""
    source = (_PROGRAMS / f"{source_name}.py").read_text()
    return {"image": image, "command": ["python", "-c", source, *map(str, arguments)]}


@contextmanager
def _on_this_machine(container):
    lines = deque([b""], maxlen=1)
    with subprocess.Popen([sys.executable, *container["command"][1:]], stdout=subprocess.PIPE) as client:
        reader = threading.Thread(target=lambda: [lines.append(line) for line in client.stdout])
        reader.start()
        try:
            yield lambda: lines[0]
        finally:
            client.terminate()
            reader.join()


def _millicores(amounts):
    return parse_amounts(amounts).get("cpu", 0)
