"""The released packing and choice of victims, as thin calls to the planner."""

from collections.abc import Collection, Hashable, Sequence
from datetime import UTC, datetime
from itertools import islice

from msgspec.structs import replace

from berth.api.config import Config
from berth.api.core import Node
from berth.api.pod import Pod
from berth.rules.moves.search import Search
from berth.rules.placement.fit import footprint
from berth.rules.placement.restriction import Assuming
from berth.rules.planners import making_room
from berth.rules.planners.packing.effort import Effort
from berth.rules.planners.packing.gaps import NOWHERE, solve
from berth.rules.planners.packing.sizes import Sizes
from berth.rules.reservations.standin import StandIn
from berth.rules.snapshot import Snapshot

TooFull = dict[Hashable, set[str]]


def pack(
    pods: Sequence[Pod],
    snapshot: Snapshot,
    nodes: Collection[Node],
    sample: int | None = None,
    too_full: TooFull | None = None,
) -> list[tuple[Pod, str]]:
    """Each pod with its destination; empty unless all have room. `too_full` only ever saved time."""
    placed: list[Pod] = []
    pods = sorted(pods, key=lambda pod: sorted(pod.room.amounts.items()), reverse=True)
    for old in pods:
        search = Search(old, snapshot, assuming=Assuming(company=placed))
        sizes = Sizes(list(islice(search.among(nodes), sample)), snapshot)
        for gap, node in enumerate(sizes.nodes):
            sizes.free[gap] -= sizes.of(footprint(pod for pod in placed if pod.node == node.name))
        if (
            not sizes.nodes
            or (gap := solve(sizes.puzzle([sizes.shape_of(search.replacement)]), Effort(0)).gap_of[0]) == NOWHERE
        ):
            return []
        new = search.replacement
        placed.append(
            Pod(replace(new.metadata, uid=f"after {old.uid}"), replace(new.spec, node_name=sizes.nodes[gap].name))
        )
    return [(old, new.node) for old, new in zip(pods, placed, strict=True)]


def choose_victims(stand_in: StandIn, priority: int, snapshot: Snapshot, config: Config) -> list[tuple[Pod, str]]:
    return making_room.choose_victims(stand_in, priority, snapshot, config, datetime.now(UTC))
