"""Finding room for several pods at once."""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from berth.api.core import Node
from berth.api.pod import Pod
from berth.rules.fit import Misfits, footprint, used_on
from berth.rules.moves.template import as_recreated, replacement_of
from berth.rules.restriction import Assuming
from berth.rules.snapshot import Snapshot


def pack(
    pods: Sequence[Pod], snapshot: Snapshot, nodes: Collection[Node], sample: int | None = None
) -> list[tuple[Pod, str]]:
    """The largest first, each into the tightest gap and charged before the next. Empty unless all have room.

    With a `sample`, only the first so many gaps are compared.
    """
    placed: list[Pod] = []
    pods = sorted(pods, key=lambda pod: sorted(pod.room.amounts.items()), reverse=True)
    for old in pods:
        new = replacement_of(as_recreated(old, snapshot))
        why_not = Misfits(new, snapshot, Assuming(gone={old.uid}, company=placed))
        gaps = []
        for node in nodes:
            planned = footprint(other for other in placed if other.node == node.name)
            if node.name != old.node and not why_not(node, planned):
                free = node.allocatable - used_on(node.name, snapshot) - planned
                gaps.append((sum(free[name] / amount for name, amount in new.room.amounts.items()), node.name))
            if len(gaps) == sample:
                break
        if not gaps:
            return []
        placed.append(Pod(replace(new.metadata, uid=f"after {old.uid}"), replace(new.spec, node_name=min(gaps)[1])))
    return [(old, new.node) for old, new in zip(pods, placed, strict=True)]
