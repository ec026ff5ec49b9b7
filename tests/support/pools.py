"""A pool of nodes on a stage that plays itself, with DaemonSets, and a record of what happens to its pods."""

from collections import Counter

from berth.api import keys
from berth.api.workloads import DaemonSet
from berth.workloads.kinds import is_daemon_or_mirror
from tests.support import make
from tests.support.cast import Cast
from tests.support.playing import next_event

MAINTENANCE = {"daemonSet": {"namespace": "default", "name": "reboot"}}
CRASHING = {"initContainerStatuses": [{"name": "work", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]}
_MOST_EVENTS = 20_000


class Pool(Cast):
    def __init__(self, config=None, **cpus):
        """A node whose name starts with x, y or z is in the zone of that name."""
        super().__init__(config)
        for name in "ab":
            self.remove(self.node(name))
        self.names = list(cpus)
        self.broken = set()
        """The (app, node) whose pods do not get Ready."""
        self.cordons, self.worked_on, self.most_out = [], [], 0
        self.placements = Counter()
        """By app, how many pods it has got since the play began."""
        self.outages = Counter()
        self._known, self._down, self._closed = None, set(), set()
        for name, cpu in cpus.items():
            self.join(name, cpu)

    def join(self, name, cpu):
        node = self.add_node(name, cpu, {keys.ZONE: name[0]} if name[0] in "xyz" else {})
        self.patch(node, status={"conditions": [{"type": "Ready", "status": "True"}]})

    def node(self, name):
        return self.snapshot.nodes.get(name)

    def database(self, name, node, cpu=1, **fields):
        """It cannot surge, nor leave its zone if it has one."""
        zone = {"nodeSelector": {keys.ZONE: node[0]}} if node[0] in "xyz" else {}
        return self.serving(name, "StatefulSet", node=node, cpu=cpu, **zone | fields)

    def daemon_set(self, name, **fields):
        return self.add(make.workload("DaemonSet", name, None, cpu=0, **fields))

    def roll(self, *, maintenance=MAINTENANCE, **spec):
        """Starts a rolling drain of all the nodes."""
        if maintenance and not self.snapshot[DaemonSet].get("default/reboot"):
            self.daemon_set("reboot", nodeSelector={keys.MAINTENANCE: "drain"})
        self.play(seconds=1)
        work = {"maintenance": maintenance} if maintenance else {}
        self.drain = self.add(make.drain(*self.names, strategy="Rolling", ignoreDaemonSets=True, **work, **spec))
        assert not self.drain.problem, self.drain.problem
        return self

    @property
    def status(self):
        return self[self.drain].status

    @property
    def phases(self):
        return {state.name: state.phase for state in self.status.nodes}

    @property
    def labelled(self):
        return [node.name for node in self.snapshot.nodes if keys.MAINTENANCE in node.labels]

    @property
    def closed(self):
        return sorted(node.name for node in self.snapshot.nodes if node.spec.unschedulable)

    def resume(self):
        self.patch(self.drain, spec={"retries": self[self.drain].spec.retries + 1})

    def play(self, until=None, seconds=None, each_event=lambda: None):
        """By default, until the drain has ended."""
        began = self.now
        for _ in range(_MOST_EVENTS):
            self._watch()
            if (
                (self.now - began).total_seconds() >= seconds
                if seconds
                else until()
                if until
                else self[self.drain].ended
            ):
                return self
            each_event()
            self._play_daemon_sets() or next_event(self, lambda pod: (pod.labels["app"], pod.node) in self.broken)
            assert (self.now - began).total_seconds() < (seconds or 0) + 900, self.status
        raise AssertionError("the play does not end")

    def _play_daemon_sets(self):
        for daemon_set in self.snapshot[DaemonSet]:
            name, pods = daemon_set.name, {pod.node: pod for pod in self.snapshot.children(daemon_set.uid)}
            for node in self.snapshot.nodes:
                is_wanted = daemon_set.spec.template.spec.node_selector.items() <= node.labels.items()
                if not is_wanted and node.name in pods:
                    self.remove(pods[node.name])
                    return True
                if is_wanted and node.name not in pods:
                    self.worked_on += [node.name] * (name == "reboot")
                    owner = {
                        "apiVersion": "apps/v1",
                        "kind": "DaemonSet",
                        "name": name,
                        "uid": name,
                        "controller": True,
                    }
                    manifest = make.pod(f"{name}-{node.name}", 0, {"app": name}, nodeName=node.name)
                    return self.add(manifest, {"phase": "Pending"}, ownerReferences=[owner])
        return False

    def _watch(self):
        pods = [pod for pod in self.snapshot.pods if not pod.hold_role and not is_daemon_or_mirror(pod)]
        placed = {pod.uid: pod.labels.get("app") for pod in pods if pod.node}
        self._known = self._known if self._known is not None else dict(placed)
        self.placements.update(app for uid, app in placed.items() if uid not in self._known)
        self._known |= placed
        down = set(self._known.values()) - {pod.labels.get("app") for pod in pods if pod.ready}
        self.outages.update(down - self._down)
        self.cordons += sorted(set(self.closed) - self._closed)
        self._down, self._closed, self.most_out = down, set(self.closed), max(self.most_out, len(self.closed))
