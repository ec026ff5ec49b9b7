"""Finding room for several pods at once."""

from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from itertools import islice

from msgspec.structs import replace

from berth.api.core import Node
from berth.api.pod import Pod
from berth.api.room import Room
from berth.rules.moves.search import Search
from berth.rules.placement.fit import footprint, shortage, used_on
from berth.rules.placement.restriction import Assuming
from berth.rules.snapshot import Snapshot

TooFull = dict[Hashable, set[str]]
"""By the key of a size of pod, the nodes that have no room for it."""


def pack(
    pods: Sequence[Pod],
    snapshot: Snapshot,
    nodes: Collection[Node],
    sample: int | None = None,
    too_full: TooFull | None = None,
) -> list[tuple[Pod, str]]:
    """The largest first, each into the tightest gap and charged before the next. Empty unless all have room.

    With a `sample`, only the first so many gaps are compared. While nodes only fill up, a caller may pass the
    same `too_full` each time, so that no node is found too full for one size of pod twice.
    """
    placed: list[Pod] = []
    pods = sorted(pods, key=lambda pod: sorted(pod.room.amounts.items()), reverse=True)
    for old in pods:
        search = Search(old, snapshot, assuming=Assuming(company=placed))
        new, room = search.replacement, search.replacement.room
        full = set() if too_full is None else too_full.setdefault(room.key, set())
        gaps = islice(search.among(_not_too_full(nodes, room, full, snapshot)), sample)
        if not (measured := [(_spare(node, room, placed, snapshot), node.name) for node in gaps]):
            return []
        spec = replace(new.spec, node_name=min(measured)[1])
        placed.append(Pod(replace(new.metadata, uid=f"after {old.uid}"), spec))
    return [(old, new.node) for old, new in zip(pods, placed, strict=True)]


def _not_too_full(nodes: Iterable[Node], room: Room, full: set[str], snapshot: Snapshot) -> Iterator[Node]:
    for node in (node for node in nodes if node.name not in full):
        if shortage(room, node, used_on(node.name, snapshot)):
            full.add(node.name)
        else:
            yield node


def _spare(node: Node, room: Room, placed: Iterable[Pod], snapshot: Snapshot) -> float:
    """The node's free room, in pods of this size."""
    free = node.allocatable - used_on(node.name, snapshot) - footprint(pod for pod in placed if pod.node == node.name)
    return sum(free[name] / amount for name, amount in room.amounts.items())
