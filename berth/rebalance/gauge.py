"""How loaded nodes are by measured use, in percent, and how loaded the moves so far will leave them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta

from berth.api import keys
from berth.api.config import RebalanceConfig
from berth.api.core import Node
from berth.api.job import PodMigrationJob
from berth.api.pod import Pod
from berth.api.policy import METRIC_RESOURCE
from berth.api.times import EPOCH, FAR_FUTURE, format_second
from berth.fit.checks import footprint, used_on
from berth.model.lookups import Figures, Reading
from berth.model.snapshot import Snapshot
from berth.workloads.pods import workload_of

_MISSING, _STALE, _SETTLING, _NEW = "no figures", "stale figures", "figures from before a move", "too few samples"


Percentages = Mapping[str, float]


class Gauge:
    def __init__(
        self, figures: Figures, measured: Snapshot, world: Snapshot, now: datetime, config: RebalanceConfig
    ) -> None:
        """`measured` is the cluster that the figures describe. `world` also shows each accepted move."""
        self.figures = figures
        self._measured, self._world, self._now, self._config = measured, world, now, config
        self._disturbed: dict[str, datetime] = {}
        self._last_moves: dict[str, PodMigrationJob] = {}
        for job in sorted((job for job in measured.jobs if job.under_way or job.has_disturbed), key=_end_of):
            self._disturbed |= dict.fromkeys((job.move.source_node, job.status.node_name), _end_of(job))
            if job.labels.get(keys.ORIGIN) == keys.FROM_REBALANCE and job.status.completion_time:
                self._last_moves[job.move.workload.uid] = job

    def doubt_about(self, node: Node) -> str:
        """Why the node's figures cannot be trusted, so that no pod moves from or to it; empty if they can."""
        readings = self.figures.nodes.get(node.name, ())
        if not readings:
            return _MISSING
        if readings[-1].time < self._now - self._config.load.max_age:
            return _STALE
        if len(readings) < self.figures.samples:
            return _NEW
        return _SETTLING if readings[0].since < self._disturbed.get(node.name, EPOCH) else ""

    def doubts(self, nodes: Iterable[Node]) -> str:
        counts = Counter(filter(None, map(self.doubt_about, nodes)))
        return ", ".join(f"{count} with {doubt}" for doubt, count in sorted(counts.items()))

    def least(self, node: Node, resources: Sequence[str]) -> Percentages:
        """The node's lowest load over all readings, so that a spike does not count."""
        return {name: min(each) for name, each in self._shares(node, resources).items()}

    def most(self, node: Node, resources: Sequence[str], joining: Pod | None = None) -> Percentages:
        more = self.share_of(joining, node) if joining else {}
        return {name: max(each) + more.get(name, 0) for name, each in self._shares(node, resources, joining).items()}

    def knows(self, pod: Pod) -> bool:
        return self.figures.pods is None or pod.key in self.figures.pods

    def share_of(self, pod: Pod, node: Node) -> Percentages:
        """The pod's use, in percent of a node that it is on or might go to."""
        if self.figures.pods is None:
            return {METRIC_RESOURCE: self._guess(pod, node)}
        use = self.figures.pods.get(pod.key, pod.room.amounts)
        return {name: 100 * use.get(name, 0) / (node.allocatable[name] or 1) for name in ("cpu", "memory")}

    def resting(self, pod: Pod) -> str:
        """Why the pod's workload is in its cooldown. That is taken from the jobs, so a restart forgets nothing."""
        job = self._last_moves.get(workload_of(pod, self._measured).uid)
        until = _end_of(job) + self._config.cooldown if job else EPOCH
        if job and self._now < until:
            return f"job {job.name} has moved its workload, which is left alone until {format_second(until)}"
        return ""

    def _shares(self, node: Node, resources: Sequence[str], joining: Pod | None = None) -> dict[str, list[float]]:
        """A percentage for each reading. What is not measured, such as the number of pods, goes by requests."""
        readings, change = self.figures.nodes[node.name], self._change_on(node)
        requested = usage(node, self._world, resources, joining)
        return {
            name: [_percent(each, name, node) + change[name] for each in readings if name in each.use]
            or [requested[name]]
            for name in resources
        }

    def _change_on(self, node: Node) -> dict[str, float]:
        before, after = ({pod.key: pod for pod in each.pods_on(node.name)} for each in (self._measured, self._world))
        change = dict.fromkeys(("cpu", "memory", METRIC_RESOURCE), 0.0)
        for key in before.keys() ^ after.keys():
            if not (pod := after.get(key) or before[key]).hold_role:
                for name, share in self.share_of(pod, node).items():
                    change[name] += share if key in after else -share
        return change

    def _guess(self, pod: Pod, node: Node) -> float:
        """The pod's part of its node's load: an equal part, or by CPU requests if more. Scaled to `node` by CPUs."""
        home = self._measured.nodes.get((self._measured.pods.get(pod.key) or pod).node) or node
        neighbours = [other for other in self._measured.pods_on(home.name) if not other.hold_role]
        part = max(1 / max(len(neighbours), 1), pod.room["cpu"] / (sum(other.room["cpu"] for other in neighbours) or 1))
        load = max((each.use[METRIC_RESOURCE] for each in self.figures.nodes.get(home.name, ())), default=1)
        return 100 * load * part * (home.allocatable["cpu"] or 1) / (node.allocatable["cpu"] or 1)


def _percent(reading: Reading, resource: str, node: Node) -> float:
    return 100 * reading.use[resource] / (1 if resource == METRIC_RESOURCE else node.allocatable[resource] or 1)


def _end_of(job: PodMigrationJob) -> datetime:
    """A second is added, since the recorded time is rounded down."""
    return job.status.completion_time + timedelta(seconds=1) if job.status.completion_time else FAR_FUTURE


def usage(node: Node, snapshot: Snapshot, resources: Iterable[str], joining: Pod | None = None) -> Percentages:
    """Held room counts as used."""
    used = used_on(node.name, snapshot) + footprint([joining]) if joining else used_on(node.name, snapshot)
    return {name: 100 * used[name] / node.allocatable[name] if node.allocatable[name] else 0 for name in resources}
