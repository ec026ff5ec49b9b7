"""What a strategy is given and what it gives back, and how full nodes are by requests."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from fractions import Fraction

from berth.api import keys
from berth.api.core import Node
from berth.api.meta import Memo
from berth.api.pod import Pod
from berth.api.policy import Args, LowNodeUtilization, MetricsUtilization, Utilization
from berth.model.snapshot import Snapshot
from berth.move.verdict.request import MoveRequest
from berth.plan.forecast import Forecast
from berth.plan.measured import MeasuredUse
from berth.rebalance.gauge import Gauge, Percentages, usage
from berth.workloads.protections import importance

_QOS_ORDER = {"BestEffort": 0, "Burstable": 1, "Guaranteed": 2}
_ALWAYS = {"cpu": 100.0, "memory": 100.0, "pods": 100.0}


@dataclass(frozen=True)
class Proposal:
    pod: Pod
    reason: str
    nodes: Iterable[str] | None = None
    """The nodes that would be an improvement, best first, read only as far as needed. None stands for any other."""
    otherwise: str = "no node would be an improvement"
    """What to say if there are none."""
    balances: bool = False
    """The move changes what is best for the next pod, so it must go to the very node that was counted on."""
    optional: bool = False
    """Nothing is wrong where the pod is, so it must not go where another strategy would move it from."""
    restart: bool = False
    """Only a new pod is wanted, so its own node will do."""


@dataclass(frozen=True)
class Survey:
    forecast: Forecast
    """Shows each accepted proposal as carried out, by the time that the next is asked for."""
    nodes: Sequence[Node]
    """The nodes that the policy selects, and that are not known to be down."""
    now: datetime
    objection: Callable[[Pod], str]
    """Why a pod must stay, for a strategy that has to know beforehand."""
    request_for: Callable[[Pod], MoveRequest]
    is_harmless: Callable[[Pod], bool]
    data_on: Callable[[str], str]
    """The data for which a node must not be emptied; empty if it has none."""
    gauges: Mapping[MetricsUtilization, Gauge]
    use: MeasuredUse
    allow_gap: bool
    memo: Memo = field(default_factory=Memo, compare=False)
    """For what stays the same throughout a cycle, as the nodes do."""

    @property
    def snapshot(self) -> Snapshot:
        return self.forecast.world

    def harmless_first(self, pods: Iterable[Pod]) -> Iterator[Pod]:
        """Pods that move without an outage first, and otherwise in their order. Each is judged only when reached."""
        harmful = []
        for pod in pods:
            if self.is_harmless(pod):
                yield pod
            else:
                harmful.append(pod)
        yield from harmful

    def fewest_first(self, count: Callable[[str], int | None], levels: Iterable[int], pod: Pod) -> Iterator[str]:
        """The nodes, surveyed or not, whose count is among the `levels`: by count, and then the emptiest first."""
        for level in sorted(set(levels)):
            yield from (node.name for node in self.forecast.emptiest_first.for_pod(pod) if count(node.name) == level)

    def pods_on(self, node: Node, args: Args, only: Callable[[Pod], object] | None = None) -> list[Pod]:
        """The node's active pods in the strategy's scope. `only` saves sorting pods that are of no interest."""
        return in_scope((pod for pod in filter(only, self.snapshot.pods_on(node.name)) if pod.active), args)

    def pods(self, args: Args, only: Callable[[Pod], object] | None = None) -> list[Pod]:
        return [pod for node in self.nodes for pod in self.pods_on(node, args, only)]

    def node_of(self, pod: Pod) -> str:
        """The pod's node after the accepted moves."""
        return (self.snapshot.pods.get(pod.key) or pod).node

    def has_moved(self, pod: Pod) -> bool:
        current = self.snapshot.pods.get(pod.key)
        return current is None or current.node != pod.node


def in_scope(pods: Iterable[Pod], args: Args) -> list[Pod]:
    """The pods that the strategy's namespaces and selector admit, the least important first."""
    chosen = (p for p in pods if args.namespaces.admits(p.namespace) and args.label_selector.matches(p.labels))
    return sorted((pod for pod in chosen if not pod.hold_role and not pod.terminating), key=_dispensable_first)


def _dispensable_first(pod: Pod) -> tuple[object, ...]:
    priority, cost = importance(pod)
    return priority, _QOS_ORDER.get(pod.status.qos_class, 1), keys.PREFER_NO_EVICTION in pod.annotations, cost, pod.key


def owned_by(pod: Pod, kinds: Iterable[str]) -> bool:
    return not {owner.kind for owner in pod.metadata.owner_references}.isdisjoint(kinds)


def bounds(given: Percentages) -> Percentages:
    return _ALWAYS | dict(given)


def above(shares: Percentages, limits: Percentages) -> dict[str, float]:
    return {name: share for name, share in shares.items() if share > limits[name]}


def deviating(args: LowNodeUtilization, mean: Percentages) -> tuple[Percentages, Percentages]:
    """The low and target thresholds, where the policy gives them as deviations from the mean."""
    low = {name: max(mean[name] - below, 0) for name, below in args.thresholds.items()}
    return low, {name: mean[name] + beyond for name, beyond in args.target_thresholds.items()}


def too_few(args: Utilization, under_used: int) -> str:
    """Empty if so many under-used nodes are enough to act."""
    enough = under_used > args.number_of_nodes
    return "" if enough else f"{under_used} nodes are under-used, and it takes more than {args.number_of_nodes}"


def no_destination(args: LowNodeUtilization, under_used: int) -> str:
    return too_few(args, under_used) or "it would put every under-used node above its target"


class MeanUsage:
    """The nodes' mean usage. It shifts when a pod moves between nodes of different sizes, so it is a running sum."""

    def __init__(self, nodes: Iterable[Node], snapshot: Snapshot, resources: Collection[str]) -> None:
        self._snapshot = snapshot
        self._usages = {node.name: usage(node, snapshot, resources) for node in nodes}
        self._sums = {name: sum(Fraction(each[name]) for each in self._usages.values()) for name in resources}
        self._changes_seen = 0

    def after(self, changed_nodes: Sequence[str]) -> Percentages:
        """`changed_nodes` is a list that only grows."""
        for node in filter(None, map(self._snapshot.nodes.get, changed_nodes[self._changes_seen :])):
            if before := self._usages.get(node.name):
                now = self._usages[node.name] = usage(node, self._snapshot, self._sums)
                for name in self._sums:
                    self._sums[name] += Fraction(now[name]) - Fraction(before[name])
        self._changes_seen = len(changed_nodes)
        return {name: float(total) / len(self._usages) for name, total in self._sums.items()}
