"""What a fit check assumes about the cluster, and the node restrictions that it derives."""

from collections.abc import Iterable, Iterator, Sequence, Set

from msgspec import Struct, field

from berth.api.pod import Pod
from berth.api.resources import Room
from berth.api.selectors import NodeSelector

EVERY_PRIORITY = -(2**31)


class Assuming(Struct, frozen=True):
    """How the cluster will differ from the snapshot when the pod arrives."""

    gone: Set[str] = frozenset()
    """The UIDs of pods that will have left."""
    beside: Room = field(default_factory=Room)
    """Room on the node that is reserved, though no pod uses it yet."""
    future_pods: Sequence[Pod] = ()
    """Pods that count for affinity and spread though they do not exist yet: other Reservations' future owners."""
    min_nominee_priority: int | None = None
    """The lowest priority at which a nominated pod counts as present. As in the scheduler, the pod's own if None."""
    spread_like: Pod | None = None
    """The pod whose node rules decide which nodes count for topology spread, if not the one asked about."""
    overlapping: Pod | None = None
    """The old pod in a surge. It is still there, with these labels, when the new pod arrives."""
    maybe_gone: Set[str] = frozenset()
    """The UIDs of pods that other moves are removing. They may or may not be gone when this pod arrives."""
    reservation: str = ""
    """The UID of the Reservation whose room the pod is to get."""
    starting: Set[str] = frozenset()
    """The names of new nodes, whose CSI drivers are assumed to register and publish their capacity in time."""

    def present(self, pods: Iterable[Pod]) -> Iterator[Pod]:
        """The pods as they will be when the new pod arrives."""
        old = self.overlapping
        return (old if old and pod.uid == old.uid else pod for pod in pods if pod.uid not in self.gone)


class Restriction(Struct, frozen=True):
    """A scheduling rule as a node selector, which can be both checked and copied into a hold's node affinity."""

    nodes: NodeSelector
    reason: str
    carried: bool = False
    """Whether a hold gets the original rule, and so does not need it as node affinity."""
