"""Finding room for several pods at once."""

from collections.abc import Collection, Hashable, Sequence

from msgspec.structs import replace

from berth.api.core import Node
from berth.api.pod import Pod
from berth.rules.placement.fit import Misfits, footprint, shortage, used_on
from berth.rules.placement.restriction import Assuming
from berth.rules.snapshot import Snapshot
from berth.rules.workloads.replacement import as_recreated, replacement_of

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
        new = replacement_of(as_recreated(old, snapshot))
        room, why_not = new.room, Misfits(new, snapshot, Assuming(gone={old.uid}, company=placed))
        gaps, full = [], set() if too_full is None else too_full.setdefault(room.key, set())
        for node in (node for node in nodes if node.name != old.node and node.name not in full):
            planned = footprint(other for other in placed if other.node == node.name)
            if shortage(room, node, used := used_on(node.name, snapshot)):
                full.add(node.name)
            elif not why_not(node, planned):
                free = node.allocatable - used - planned
                gaps.append((sum(free[name] / amount for name, amount in room.amounts.items()), node.name))
            if len(gaps) == sample:
                break
        if not gaps:
            return []
        placed.append(Pod(replace(new.metadata, uid=f"after {old.uid}"), replace(new.spec, node_name=min(gaps)[1])))
    return [(old, new.node) for old, new in zip(pods, placed, strict=True)]
