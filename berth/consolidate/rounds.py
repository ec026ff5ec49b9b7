"""A Consolidation's NodeDrains, one for each round."""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate

from berth.api import keys
from berth.api.consolidation import Consolidation
from berth.api.drain import DrainSpec, NodeDrain
from berth.api.meta import Json, Reference, to_json
from berth.model.snapshot import Snapshot
from berth.plan.wishes import ConsolidationPlan, planned_moves
from berth.reserve.holds import digest

_MOST_MOVES_AT_ONCE = 1000
_MOST_NODES_AT_ONCE = 200
_LONGEST_NAME = 200


def drains_of(consolidation: Consolidation, snapshot: Snapshot) -> list[NodeDrain]:
    ours = (drain for drain in snapshot.drains() if drain.labels.get(keys.CONSOLIDATION_UID) == consolidation.uid)
    return sorted(ours, key=lambda drain: (len(drain.name), drain.name))


def name_of_drain(consolidation: Consolidation, round_: int) -> str:
    return f"{consolidation.name[:_LONGEST_NAME].rstrip('.-')}-{digest(consolidation.uid.encode())[:5]}-{round_}"


def next_nodes(plan: ConsolidationPlan, most: int) -> list[str]:
    """Those that save the most for a move. A NodeDrain lists its moves, so a large plan takes several rounds."""
    moves = Counter(move.pod.node for move in plan.moves)
    nodes = sorted(plan.nodes, key=lambda node: moves[node] / (plan.prices.of([node]) or 1))
    nodes = nodes[: min(most, _MOST_NODES_AT_ONCE)]
    return nodes[: max(sum(total <= _MOST_MOVES_AT_ONCE for total in accumulate(map(moves.__getitem__, nodes))), 1)]


def drain_spec(consolidation: Consolidation, plan: ConsolidationPlan, nodes: Sequence[str]) -> DrainSpec:
    spec = consolidation.spec
    return DrainSpec(
        node_names=tuple(nodes),
        reason="Consolidation",
        max_nodes=len(nodes),
        ignore_daemon_sets=True,
        delete_empty_dir_data=spec.delete_empty_dir_data,
        give_up_after=spec.replan_after,
        keep_cordoned=spec.once is not None,
        uncordon_on_failure=True,
        moves=planned_moves([move for move in plan.moves if move.pod.node in nodes]),
        only_planned=True,
    )


def drain_manifest(consolidation: Consolidation, name: str, spec: DrainSpec) -> Json:
    """A standing Consolidation owns its drains, so its deletion uncordons the nodes that nobody would hand back."""
    labels = {keys.CREATED_BY: keys.CREATOR, keys.ORIGIN: keys.FROM_DRAIN, keys.CONSOLIDATION_UID: consolidation.uid}
    owner = Reference(keys.OWN_GROUP_VERSION, Consolidation.__name__, "", consolidation.name, consolidation.uid, True)
    owners = {} if consolidation.spec.once else {"ownerReferences": [to_json(owner)]}
    return {"metadata": {"name": name, "labels": labels, **owners}, "spec": to_json(spec)}
