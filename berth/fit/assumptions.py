"""The terms in which the question "does this pod fit there?" is asked and answered."""

from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, field

from berth.api.pod import Pod
from berth.api.resources import Room
from berth.api.selectors import NodeSelector


@dataclass(frozen=True)
class Assuming:
    """How the cluster will differ from the snapshot when the pod arrives."""

    gone: Set[str] = frozenset()
    """The UIDs of pods that will have left."""
    beside: Room = field(default_factory=Room)
    """Room on the node that is spoken for, though no pod takes it yet."""
    company: Sequence[Pod] = ()
    """Stand-ins for the future owners of other Reservations."""
    rivals_from: int | None = None
    """The lowest priority at which a nominated pod counts as present. As in the scheduler, the pod's own if None."""
    spread_like: Pod | None = None
    """The pod whose node rules decide which nodes count for topology spread, if not the one asked about."""
    overlapping: Pod | None = None
    """In a surge, the old pod. It is there when the new one arrives, without its template's hash, and then goes."""
    making_way: Set[str] = frozenset()
    """The UIDs of pods that other moves are taking away. They may still be there when this one arrives."""

    reservation: str = ""
    """The UID of the Reservation whose room the pod is to get."""
    starting: Set[str] = frozenset()
    """New nodes, whose CSI drivers will have registered and published their capacity."""

    def present(self, pods: Iterable[Pod]) -> Iterator[Pod]:
        """As they will be when the pod arrives."""
        old = self.overlapping.uid if self.overlapping else None
        return (pod.without_hash() if pod.uid == old else pod for pod in pods if pod.uid not in self.gone)


@dataclass(frozen=True)
class Restriction:
    """One rule, reduced to the nodes that it allows. So the same value can be checked, or given to a hold."""

    nodes: NodeSelector
    reason: str
    carried: bool = False
    """A hold carries the rule itself, and needs no translation into node affinity."""
