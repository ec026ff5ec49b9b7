"""A simulated day of rising and falling load, under a standing Consolidation and under a rule in Karpenter's manner.

The scheduler, the autoscaler and that rule are simulated, and a move takes no time. Berth's decisions are its own.
"""

import math
import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import count

import msgspec
from msgspec.structs import replace

from benchmarks.figures import Figure
from benchmarks.run import Run
from benchmarks.traces import Row, objects_of
from berth.api.config import Config
from berth.api.consolidation import Consolidation, ConsolidationSpec, ConsolidationStatus
from berth.api.core import Node
from berth.api.job import JobStatus, MoveStatus, PodMigrationJob
from berth.api.meta import Metadata, object_key
from berth.api.pod import Pod
from berth.api.workloads import Deployment, ReplicaSet
from berth.consolidate import churn
from berth.consolidate.assessment import Assessment, assess
from berth.kube.kinds import decode
from berth.model.snapshot import Snapshot
from berth.move.verdict.judge import Verdict
from berth.plan.consolidation import plan_consolidation
from berth.plan.packing import Effort
from berth.plan.wishes import ConsolidationPlan, Wishes
from berth.workloads.pods import workload_of

_START, _STEP, _STEPS = datetime(2030, 1, 1, tzinfo=UTC), timedelta(minutes=3), 480
_SEEDS = 3
_NODE_SIZES, _CORE_HOUR = (8000, 16000), 0.05
_DISCOUNTS = {"a day with discounted nodes": (0, 0, 0.35, 0.65), "a day with one price for a core": (0,)}
_KINDS = {kind.__name__: kind for kind in (Node, Pod, Deployment, ReplicaSet)}


@dataclass
class _Machine:
    millicores: int
    price: float
    created: datetime
    pods: dict[str, int]
    """Each pod's millicores. A pod's name starts with that of its service."""

    @property
    def free(self) -> int:
        return self.millicores - sum(self.pods.values())


class _Day:
    """Services follow a daily curve with noise. Nodes are added for Pending pods, and removed once they are empty."""

    def __init__(self, seed: int, discounts: tuple[float, ...]) -> None:
        self._load, self._market, self._discounts = random.Random(seed), random.Random(seed), discounts
        peaks = [*[1] * 15, *(self._load.randint(4, 24) for _ in range(25))]
        self._services = {f"s{n}": (peak, self._load.choice((250, 500, 1000, 2000))) for n, peak in enumerate(peaks)}
        self._noise, self._serials = dict.fromkeys(self._services, 0.0), count()
        self.nodes: dict[str, _Machine] = {}
        self.now = _START
        self.cost, self.moves, self.outages = 0.0, 0, 0

    def run(self) -> "_Day":
        for step in range(_STEPS):
            self.now = _START + step * _STEP
            self._scale(0.65 - 0.35 * math.cos(2 * math.pi * step / _STEPS))
            self.consolidate()
            self.nodes = {name: node for name, node in self.nodes.items() if node.pods}
            self.cost += sum(node.price for node in self.nodes.values()) * _STEP / timedelta(hours=1)
        return self

    def consolidate(self) -> None:
        raise NotImplementedError

    def _scale(self, level: float) -> None:
        for service, (peak, size) in self._services.items():
            self._noise[service] = 0.9 * self._noise[service] + self._load.gauss(0, 0.04)
            wanted = max(round(peak * (level + self._noise[service])), 1) if peak > 1 else 1
            placed = [(pod, node) for node in self.nodes.values() for pod in node.pods if _service_of(pod) == service]
            for pod, node in sorted(placed, key=lambda each: each[0])[wanted:]:  # The newest go first.
                del node.pods[pod]
            for _ in range(wanted - len(placed)):
                self._schedule(f"{service}-{next(self._serials):06}", size)

    def _schedule(self, pod: str, size: int) -> None:
        fitting = [node for node in self.nodes.values() if node.free >= size]
        if not fitting:
            millicores = self._market.choice(_NODE_SIZES)
            price = millicores / 1000 * _CORE_HOUR * (1 - self._market.choice(self._discounts))
            fitting = [
                self.nodes.setdefault(f"n{next(self._serials):06}", _Machine(millicores, round(price, 4), self.now, {}))
            ]
        max(fitting, key=lambda node: node.free / node.millicores).pods[pod] = size

    def move(self, pod: str, source: str, destination: str) -> None:
        self.nodes[destination].pods[pod] = self.nodes[source].pods.pop(pod)
        self.moves += 1


def _service_of(pod: str) -> str:
    return pod.partition("-")[0]


class _LikeKarpenter(_Day):
    """At once, it deletes the nodes with the fewest pods whose pods fit elsewhere, up to a tenth of all. It evicts."""

    def consolidate(self) -> None:
        for _ in range(math.ceil(len(self.nodes) / 10)):
            in_turn = sorted(self.nodes, key=lambda name: len(self.nodes[name].pods))
            plans = ((name, self._homes_for(name)) for name in in_turn if self.nodes[name].pods)
            if (found := next(((name, homes) for name, homes in plans if homes), None)) is None:
                return
            name, homes = found
            replicas = Counter(_service_of(pod) for node in self.nodes.values() for pod in node.pods)
            self.outages += sum(n == replicas[each] for each, n in Counter(map(_service_of, homes)).items())
            for pod, home in homes.items():
                self.move(pod, name, home)

    def _homes_for(self, name: str) -> dict[str, str]:
        free = {other: node.free for other, node in self.nodes.items() if other != name and node.pods}
        homes = {}
        for pod, size in sorted(self.nodes[name].pods.items(), key=lambda each: -each[1]):
            if (home := next((other for other, room in free.items() if room >= size), None)) is None:
                return {}
            homes[pod], free[home] = home, free[home] - size
        return homes


class _WithBerth(_Day):
    """A Consolidation with its defaults, but for `maxNodes: 2`."""

    def __init__(self, seed: int, discounts: tuple[float, ...]) -> None:
        super().__init__(seed, discounts)
        self._status, self._last, self._jobs = ConsolidationStatus(), Assessment(), list[PodMigrationJob]()

    def consolidate(self) -> None:
        snapshot, now = self._snapshot(), self.now
        nodes = (Node(Metadata(creation_timestamp=node.created)) for node in self.nodes.values())
        status = replace(
            self._status, record=churn.minding_new_nodes(self._status.record, nodes, now, handed_back=False)
        )
        verdicts: dict[str, Verdict] = {}

        def plan(wishes: Wishes, _: bool) -> ConsolidationPlan:
            found = plan_consolidation(snapshot, wishes, now, Config(), Effort(0.3))
            verdicts.update((move.pod.name, move.verdict) for move in found.moves)
            return found

        standing = Consolidation(Metadata("day"), ConsolidationSpec(max_nodes=2), status)
        self._last = assess(standing, self._last, snapshot, now, plan)
        if drain := self._last.drain:
            for move in drain.moves:
                pod = snapshot.pods.get(object_key(move.namespace, move.pod)) or Pod()
                self.move(pod.name, _row_name(pod.node), _row_name(move.destination))
                self.outages += verdicts[pod.name].gap
                ended = JobStatus(move=MoveStatus(workload=workload_of(pod, snapshot)), completion_time=now)
                self._jobs.append(PodMigrationJob(Metadata(f"move-{self.moves}"), status=ended))
            record = replace(status.record, freed_time=now)
            status = replace(status, freed=status.freed + len(drain.node_names), record=record)
        self._status = status

    def _snapshot(self) -> Snapshot:
        def amounts(millicores: int) -> Row:
            return {"cpu_milli": str(millicores), "memory_mib": str(millicores), "gpu": "0", "model": "", "models": ""}

        nodes = [
            {"node": name, "price": str(node.price)} | amounts(node.millicores)
            for name, node in self.nodes.items()
            if node.pods
        ]
        pods = [
            {"pod": pod, "owner": _service_of(pod), "node": name} | amounts(size)
            for name, node in self.nodes.items()
            for pod, size in node.pods.items()
        ]
        objects = (decode(_KINDS[msgspec.json.decode(each)["kind"]], each) for each in objects_of(nodes, pods))
        return Snapshot((*objects, *self._jobs))


def _row_name(node: str) -> str:
    return node.rpartition("-")[0]


def measure(_: Run) -> Iterator[Figure]:
    baseline = "in Karpenter's manner"
    for name, discounts in _DISCOUNTS.items():
        ours, theirs = (
            [kind(seed, discounts).run() for seed in range(_SEEDS)] for kind in (_WithBerth, _LikeKarpenter)
        )
        yield Figure(
            f"The cost of {name}", "", [day.cost for day in ours], baseline, [day.cost for day in theirs], at_most=1
        )
        yield Figure("Its moves", "", [day.moves for day in ours], baseline, [day.moves for day in theirs], at_most=0.5)
        outages = [day.outages for day in ours], baseline, [day.outages for day in theirs]
        yield Figure("Its outages", "", *outages, at_most=0, compared=False)
